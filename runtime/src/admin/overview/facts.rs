//! What the store knows of one queue, or of one partner's part in it.

use std::sync::Arc;

use crate::{
    admin::{ApiError, types::QueueContents},
    config::Queue,
    host::Host,
    model::{HOUR_MS, MINUTE_MS, TaskState, WaitReason, now_ms},
    queues::monitor::{FAILURES, SUCCESSES},
    storage::store::{
        CountFilter, Counts, Filter, Group, HeldTasks, JobState, KeyFilter, LineFilter, Page,
        Redrive, Store, StoreError, SubjectFilter, TaskFilter, TrackerFilter, WaitingGroup,
    },
    telemetry::{metrics::DeliveryOutcome, recent},
};

/// The latest reason is looked up for this many of the largest groups of waiting tasks.
const MAX_GROUPS_WITH_REASON: usize = 20;
const ONE: Page = Page::first(1);

pub struct QueueFacts {
    /// Each group of waiting tasks, with the reason of its latest task.
    pub waiting: Vec<(WaitingGroup, Option<String>)>,
    pub held: Vec<HeldTasks>,
    /// The catalogue's count of the letters.
    pub letters: u64,
    pub largest_group: Option<Group>,
    pub oldest_letter_at: Option<i64>,
    /// The latest redrive, if it has ended within the last hour.
    pub ended_redrive: Option<(Redrive, Counts)>,
    pub succeeded: u64,
    pub failed: u64,
    /// This is known only for a partner.
    pub has_had_traffic: bool,
    pub has: QueueContents,
}

impl QueueFacts {
    pub async fn read(
        host: &Host,
        queue: &Arc<Queue>,
        partner: Option<&str>,
    ) -> Result<Self, ApiError> {
        let store = &host.store;
        let name = &queue.name;
        let now = now_ms();
        let letters = Filter {
            partner: partner.map(str::to_owned),
            ..Filter::all(name)
        };
        let last_hour = CountFilter {
            queue: name,
            since: now - HOUR_MS,
            until: now,
            partner,
            route: None,
            by: None,
        };
        let minutes = store.counts(&last_hour, u32::MAX).await?;
        let total = |outcomes: &[DeliveryOutcome]| {
            let counts = minutes.iter().map(|minute| minute.counts);
            let of_minute =
                counts.flat_map(|all| outcomes.iter().map(move |one| all[*one as usize]));
            of_minute.sum()
        };
        let any = SubjectFilter::default();
        let jobs = store.redrives(name, partner, None, &any).await?;
        let oldest = store.outlines(&letters, ONE).await?.pop();
        let mut facts = Self {
            waiting: waiting_groups(store, name, partner).await?,
            held: store.held_tasks(name, partner).await?,
            letters: store.count_letters(&letters).await? as u64,
            largest_group: store.groups(&letters, ONE, now).await?.pop(),
            oldest_letter_at: oldest.map(|letter| letter.failed_at),
            ended_redrive: ended_redrive(store, jobs.first()).await?,
            succeeded: total(&SUCCESSES),
            failed: total(&FAILURES),
            has_had_traffic: !minutes.is_empty(),
            has: QueueContents::default(),
        };
        if let Some(partner) = partner {
            facts.has = QueueContents {
                letters: facts.letters > 0,
                redrives: !jobs.is_empty(),
                ..contents(store, queue, partner).await?
            };
            facts.has_had_traffic =
                facts.has_had_traffic || store.has_counts(name, partner).await?;
        }
        Ok(facts)
    }

    /// Returns `None` if the queue keeps no history to count in.
    pub fn count_waiting(&self, queue: &Queue, state: TaskState) -> Option<u64> {
        let groups = self.waiting.iter().map(|(group, _)| group);
        let in_state = groups.filter(|group| group.reason.state() == state);
        queue
            .has_history()
            .then(|| in_state.map(|group| group.count).sum())
    }
}

async fn waiting_groups(
    store: &Store,
    queue: &str,
    partner: Option<&str>,
) -> Result<Vec<(WaitingGroup, Option<String>)>, StoreError> {
    let overdue_at = now_ms() - MINUTE_MS;
    let mut groups = Vec::new();
    for group in store.waiting_tasks(queue, partner, overdue_at).await? {
        let mut reason = None;
        if group.reason != WaitReason::NotDue && groups.len() < MAX_GROUPS_WITH_REASON {
            let filter = TaskFilter {
                wait_reason: Some(group.reason),
                partner: Some(group.partner.clone().unwrap_or_default()),
                ..TaskFilter::default()
            };
            let latest = store.tasks(queue, &filter, ONE).await?.pop();
            reason = latest.and_then(|task| task.reason);
        }
        groups.push((group, reason));
    }
    Ok(groups)
}

async fn ended_redrive(
    store: &Store,
    latest: Option<&Redrive>,
) -> Result<Option<(Redrive, Counts)>, StoreError> {
    match latest {
        Some(job) if job.state != JobState::Running && job.due_at > now_ms() - HOUR_MS => {
            Ok(Some((job.clone(), store.count_redriven(&job.id, 0).await?)))
        }
        _ => Ok(None),
    }
}

/// Finds out whether a partner has any task, tracker, blocked key or log line on the queue.
async fn contents(store: &Store, queue: &Queue, name: &str) -> Result<QueueContents, StoreError> {
    let partner = Some(name.to_owned());
    let tasks = TaskFilter {
        partner: partner.clone(),
        ..TaskFilter::default()
    };
    let trackers = TrackerFilter {
        queue: Some(queue.name.clone()),
        partner: partner.clone(),
        ..TrackerFilter::default()
    };
    let keys = KeyFilter {
        partner: partner.clone(),
        ..KeyFilter::default()
    };
    let lines = LineFilter {
        queue: Some(queue.name.clone()),
        partner: partner.clone(),
        ..LineFilter::default()
    };
    let in_memory = recent::lines(|line| line.partner == partner && line.queue == queue.name);
    Ok(QueueContents {
        tasks: !store.tasks(&queue.name, &tasks, ONE).await?.is_empty(),
        trackers: !store.trackers(&trackers, ONE).await?.is_empty(),
        keys: queue.order_by.is_some() && store.blocked_keys(&queue.name, &keys, ONE).await?.1 > 0,
        logs: !in_memory.is_empty() || store.count_kept_lines(&lines, 1).await? > 0,
        ..QueueContents::all(false)
    })
}
