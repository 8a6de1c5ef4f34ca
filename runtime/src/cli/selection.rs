//! The flags that choose dead letters.

#[derive(clap::Args, serde::Serialize)]
#[serde(rename_all = "camelCase")]
#[command(next_help_heading = "Which letters")]
pub struct Selection {
    /// A failure group, as `dlq groups` shows it
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Text to find in the reason, headers or body
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[arg(long)]
    category: Option<String>,
    #[arg(long)]
    severity: Option<String>,
    #[arg(long)]
    task_type: Option<String>,
    #[arg(long)]
    partner: Option<String>,
    #[arg(long)]
    route: Option<String>,
    /// The plugin that failed them
    #[arg(long = "plugin", id = "failed_by", value_name = "NAME")]
    plugin: Option<String>,
    #[arg(long)]
    code: Option<String>,
    /// A time, a date, or how long ago, such as 2h
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
}

impl Selection {
    /// What to call the letters of `reply`, so that neither a misspelt filter nor an unread queue passes for an empty queue.
    pub fn letters(&self, reply: &serde_json::Value) -> &'static str {
        if reply["warning"].is_string() {
            return "dead letters in the catalogue, which may be out of date";
        }
        let is_whole =
            super::client::entries(&serde_json::json!(self)).all(|(_, value)| value.is_null());
        if is_whole {
            "dead letters"
        } else {
            "dead letters that match"
        }
    }
}

/// `20` or `20%`.
pub fn percent(text: &str) -> Result<u32, String> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|share| *share <= 100)
        .ok_or("write a whole percentage, such as 10%".into())
}
