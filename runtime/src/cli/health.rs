//! `wharfage health` shows the components of a running host.

use anyhow::{Result, ensure};

use super::{
    client::{Client, Reply},
    output,
};
use crate::{admin::types::HealthReply, alerts::level::Status};

/// Prints each component, and fails if the host is unhealthy.
pub async fn health(client: &Client) -> Result<()> {
    let reply: Reply<HealthReply> = client.get(&["health"]).await?;
    client.print(&reply, print_components)?;
    ensure!(
        reply.body.overall != Status::Unhealthy,
        "the host is unhealthy"
    );
    Ok(())
}

fn print_components(health: &HealthReply) -> Result<()> {
    let mut rows = Vec::new();
    let mut advice = Vec::new();
    for (name, component) in health.components.by_name() {
        let status = match component.status {
            Status::Healthy => "healthy",
            Status::Degraded => "degraded",
            Status::Unhealthy => "unhealthy",
        };
        if let (Some(impact), Some(next_step)) = (component.impact, component.advice) {
            advice.push(format!("\n{name}: {impact}\n  What to do: {next_step}"));
        }
        rows.push([name, status.to_owned(), component.message]);
    }
    output::table(["COMPONENT", "STATUS", "MESSAGE"], rows)?;
    advice.into_iter().try_for_each(output::line)
}
