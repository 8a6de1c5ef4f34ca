//! The route that shows the sources and schedules, and their part in health.

use std::sync::Arc;

use axum::{Json, extract::State};
use futures_util::future::join_all;

use super::{
    health::{troubles, with_timeout},
    types::{Component, ScheduleReply, SourceReply, SourcesReply},
};
use crate::{
    config::Schedule,
    host::Host,
    model::{now_ms, text},
    sources::kafka::KafkaSource,
};

/// A schedule is reported as overdue once its time is this long past.
const OVERDUE_AFTER_MS: i64 = 60_000;

/// Shows each Kafka source with its lag, and each schedule with its next time.
#[utoipa::path(
    get,
    path = "/api/sources",
    operation_id = "sources",
    responses((status = OK, body = SourcesReply))
)]
pub async fn list(State(host): State<Arc<Host>>) -> Json<SourcesReply> {
    Json(describe_all(&host).await)
}

/// Returns the health of the sources and schedules, or `None` if none is configured.
pub async fn health(host: &Host) -> Option<Component> {
    let SourcesReply { sources, schedules } = describe_all(host).await;
    let mut problems = Vec::new();
    let mut facts = Vec::new();
    for source in &sources {
        let name = &source.name;
        problems.extend(source.problems.iter().map(|one| format!("{name}: {one}")));
        facts.extend(source.lag.map(|lag| format!("{name} has a lag of {lag}")));
    }
    for schedule in &schedules {
        let name = &schedule.name;
        problems.extend(
            schedule
                .problems
                .iter()
                .map(|one| format!("schedule {name}: {one}")),
        );
    }
    if !schedules.is_empty() {
        let count = text::count(schedules.len() as u64, "schedule is", "schedules are");
        facts.push(format!("{count} on time"));
    }
    if !problems.is_empty() {
        return Some(Component::degraded(problems.join("; "), troubles::SOURCES));
    }
    (!facts.is_empty()).then(|| Component::healthy(facts.join("; ")))
}

async fn describe_all(host: &Host) -> SourcesReply {
    let config = host.config.get();
    let schedules = config.schedules.iter();
    SourcesReply {
        sources: host
            .sources
            .all()
            .iter()
            .map(|one| describe_source(one))
            .collect(),
        schedules: join_all(schedules.map(|one| describe_schedule(host, one))).await,
    }
}

fn describe_source(source: &KafkaSource) -> SourceReply {
    let config = &source.config;
    let status = source.status();
    SourceReply {
        name: config.name.clone(),
        kind: <&str>::from(config.kind).to_owned(),
        topics: config.topics.clone(),
        group: config.group.clone(),
        queue: config.queue.clone(),
        lag: status.lag(),
        partitions: status.partitions.unwrap_or_default(),
        assigned_here: status.assigned,
        problems: status.problems,
    }
}

async fn describe_schedule(host: &Host, schedule: &Schedule) -> ScheduleReply {
    let mut problems = Vec::from_iter(host.schedules.error(schedule));
    let now = now_ms();
    let next_at = match with_timeout(host.schedules.covered_until(schedule)).await {
        Ok(covered_until) => schedule.next_after(covered_until.unwrap_or(now)),
        Err(_) => {
            problems.push("its state cannot be read from the store".to_owned());
            None
        }
    };
    if let Some(time) = next_at.filter(|time| *time < now - OVERDUE_AFTER_MS) {
        problems.push(format!("the message for {} is overdue", text::time(time)));
    }
    ScheduleReply {
        name: schedule.name.clone(),
        cron: schedule.cron_text.clone(),
        time_zone: schedule.time_zone_name().to_owned(),
        queue: schedule.queue.clone(),
        next_at: next_at.map(text::time),
        problems,
    }
}
