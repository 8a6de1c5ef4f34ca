//! The route that says what is wrong, over all queues.
//!
//! `facts.rs` reads what the store knows of a queue, and `problems.rs` puts each problem into words.

mod facts;
mod problems;

use std::{cmp::Reverse, sync::Arc, time::Duration};

use axum::{Extension, Json, extract::State};
use facts::QueueFacts;
use futures_util::future::{OptionFuture, join_all};
use tokio::time::{Instant, timeout_at};

use super::{
    ApiError,
    flow::Holds,
    health,
    plugins::visible_plugins,
    types::{Caller, HealthReply, OverviewReply, Problem, QueueContents, QueueOverview},
};
use crate::{
    config::{Config, Queue},
    host::Host,
    model::{TaskState, now_ms, text},
};

const MAX_PROBLEMS: usize = 100;
/// After this long, the reply makes do without the store.
const STORE_TIMEOUT: Duration = Duration::from_millis(2500);

/// Lists what is wrong, with the worst first, and gives each queue's figures. The answer is 200
/// whatever is down.
#[utoipa::path(get, path = "/api/overview", responses((status = OK, body = OverviewReply)))]
pub async fn overview(
    State(host): State<Arc<Host>>,
    Extension(caller): Extension<Caller>,
) -> Json<OverviewReply> {
    let config = host.config.get();
    let partner = caller.partner.as_deref();
    let deadline = Instant::now() + STORE_TIMEOUT;
    let read_store = async {
        let (holds, _) = tokio::join!(
            Holds::read(&host),
            timeout_at(deadline, write_pending(&host))
        );
        let of_queue = |queue| until(deadline, QueueFacts::read(&host, queue, partner));
        let (facts, versions) = tokio::join!(
            join_all(config.queues.iter().map(of_queue)),
            until(deadline, failing_versions(&host, &caller, &holds)),
        );
        (holds, facts, versions)
    };
    let read_health = OptionFuture::from(partner.is_none().then(|| health::check(&host)));
    let (health, (holds, facts, versions)) = tokio::join!(read_health, read_store);

    let mut warning = holds.store_error.clone();
    let mut problems = versions.unwrap_or_else(|error| {
        warning = Some(error);
        Vec::new()
    });
    problems.extend(health.iter().flat_map(problems::of_components));
    let mut queues = Vec::new();
    let mut outage_starts = Vec::new();
    for (queue, facts) in config.queues.iter().zip(facts) {
        let facts = facts.map_err(|error| warning = Some(error)).ok();
        let holds = holds.visible_on(&config, queue, partner);
        let mut overview = figures(&host, queue, health.as_ref(), facts.as_ref());
        if partner.is_some() {
            overview.has.holds = !holds.pauses.is_empty() || !holds.breakers.is_empty();
            if !concerns_partner(&config, queue, partner, &overview, facts.as_ref()) {
                continue;
            }
        }
        let about = problems::QueueProblems {
            config: &config,
            queue,
            caller: &caller,
            facts: facts.as_ref(),
        };
        problems.extend(about.list(&holds, host.monitor.latest(queue), overview.letters));
        queues.push(overview);
        outage_starts.extend(host.monitor.unreadable_since(queue));
    }
    if partner.is_some() {
        let since = outage_starts.into_iter().min();
        problems.extend(since.map(problems::outage_for_partner));
    }

    problems.sort_by_key(|problem| {
        (
            Reverse(problem.severity),
            problem.kind,
            Reverse(problem.count),
        )
    });
    let more_problems = problems.len().saturating_sub(MAX_PROBLEMS);
    problems.truncate(MAX_PROBLEMS);
    let warning = warning.map(|error| match partner {
        Some(_) => {
            "the host cannot read its records, so some problems may not be listed".to_owned()
        }
        None => format!("the store does not answer, so some problems may not be listed: {error}"),
    });
    Json(OverviewReply {
        timestamp: text::time(now_ms()),
        problems,
        more_problems,
        queues,
        warning,
    })
}

async fn write_pending(host: &Host) {
    let history = &host.history;
    tokio::join!(
        history.flush(),
        history.write_counts(),
        history.write_version_runs()
    );
}

async fn until<T>(
    deadline: Instant,
    read: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, String> {
    match timeout_at(deadline, read).await {
        Ok(result) => result.map_err(|error| error.message),
        Err(_) => Err(format!(
            "no answer within {}",
            text::duration(STORE_TIMEOUT)
        )),
    }
}

/// Returns a problem for each serving version that fails most of its runs.
async fn failing_versions(
    host: &Host,
    caller: &Caller,
    holds: &Holds,
) -> Result<Vec<Problem>, ApiError> {
    let Some(releases) = host.releases.get() else {
        return Ok(Vec::new());
    };
    let mut recent = host.store.recent_runs(now_ms()).await?;
    recent.retain(|_, runs| problems::is_worth_reporting(runs));
    let mut problems = Vec::new();
    for plugin in visible_plugins(host, caller) {
        if !recent.keys().any(|(name, _)| *name == plugin.name) {
            continue;
        }
        let release = releases.release(&plugin.name).await?;
        if problems::is_explained_by_breaker(&host.config.get(), holds, &plugin, &release) {
            continue;
        }
        let digest = release.digest_of(&release.active).to_owned();
        if let Some(runs) = recent.get(&(plugin.name.clone(), digest)) {
            let name = releases.name_of(&plugin, &release.active).await;
            problems.push(problems::failing_version(&plugin, &release, &name, runs));
        }
    }
    Ok(problems)
}

/// `health` is `None` for a partner, who is told nothing that the broker has counted.
fn figures(
    host: &Host,
    queue: &Queue,
    health: Option<&HealthReply>,
    facts: Option<&QueueFacts>,
) -> QueueOverview {
    let waiting = |state: TaskState| facts?.count_waiting(queue, state);
    let letters = match health {
        Some(health) => health.letters_of(&queue.name).map(u64::from),
        None => facts.map(|facts| facts.letters),
    };
    let is_broker_up = health.is_some() && letters.is_some();
    let depth = host.monitor.latest(queue).filter(|_| is_broker_up);
    let traffic = facts.filter(|_| queue.consume);
    QueueOverview {
        name: queue.name.clone(),
        ready: depth.map(|depth| depth.ready),
        consumers: depth.map(|depth| depth.consumers),
        letters,
        retrying: waiting(TaskState::Retrying),
        held: waiting(TaskState::Held),
        scheduled: waiting(TaskState::Scheduled),
        succeeded: traffic.map(|facts| facts.succeeded),
        failed: traffic.map(|facts| facts.failed),
        has: facts.map(|facts| facts.has).unwrap_or_default(),
    }
}

/// A queue concerns a partner that has had tasks on it, or whose plugin it routes to. A pause of the
/// whole queue is no reason.
fn concerns_partner(
    config: &Config,
    queue: &Queue,
    partner: Option<&str>,
    overview: &QueueOverview,
    facts: Option<&QueueFacts>,
) -> bool {
    let mut plugins = config.routes_of(queue).map(|route| &route.handler.plugin);
    let lists = QueueContents {
        holds: false,
        ..overview.has
    };
    plugins.any(|plugin| plugin.owner.as_deref() == partner)
        || match facts {
            Some(facts) => facts.has_had_traffic || lists != QueueContents::all(false),
            None => queue.partner_from.is_some(),
        }
}
