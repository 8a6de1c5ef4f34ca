//! `wharfage health`, through the API.

use anyhow::{Result, ensure};

use super::{
    client::{Client, cell, entries},
    output,
};

pub async fn health(client: &Client) -> Result<()> {
    let answer = client.get(&["health"], &[]).await?;
    client.print(&answer, |health| {
        let rows = entries(&health["components"])
            .map(|(name, one)| [name.clone(), cell(&one["status"]), cell(&one["message"])]);
        output::table(["COMPONENT", "STATUS", "MESSAGE"], rows)
    })?;
    ensure!(
        answer.json["overall"] != "unhealthy",
        "the host is unhealthy"
    );
    Ok(())
}
