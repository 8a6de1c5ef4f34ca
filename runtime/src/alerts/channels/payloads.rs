//! The JSON that each kind of channel is sent.

use serde_json::{Value, json};

use crate::{
    alerts::alert::{Alert, AlertState},
    config::{AlertSeverity, Config, Secret},
    model::{now_ms, text},
};

/// Slack refuses a longer header or section. It counts characters, so bytes are within its limits.
const MAX_SLACK_HEADER_BYTES: usize = 150;
const MAX_SLACK_SECTION_BYTES: usize = 3000;
const MAX_PAGERDUTY_SUMMARY_BYTES: usize = 1024;

/// Returns Wharfage's own payload, which docs/alerts.md describes.
pub fn webhook(config: &Config, alert: &Alert, state: AlertState) -> Value {
    json!({
        "version": 1,
        "key": alert.key,
        "status": state,
        "kind": alert.kind,
        "severity": alert.severity,
        "source": config.alerts.subject_tag,
        "title": alert.title,
        "text": alert.text(state),
        "queue": alert.queue,
        "route": alert.route,
        "partner": alert.partner,
        "count": alert.count,
        "since": alert.since.map(text::time),
        "at": text::time(now_ms()),
        "url": alert.link,
    })
}

/// Returns a message for an incoming webhook. Text from messages goes only into blocks of plain
/// text and into the escaped notification, so it can neither mention anyone nor make a link.
pub fn slack(config: &Config, alert: &Alert, state: AlertState) -> Value {
    let subject = text::shorten(&alert.subject(config, state), MAX_SLACK_HEADER_BYTES);
    let details = text::shorten(&alert.text(state), MAX_SLACK_SECTION_BYTES);
    let link = format!("<{}|Open the dashboard>", escape_for_slack(&alert.link));
    let link = json!({"type": "mrkdwn", "text": link, "verbatim": true});
    let plain = |text: &str| json!({"type": "plain_text", "text": text, "emoji": false});
    let mut blocks = vec![
        json!({"type": "header", "text": plain(&subject)}),
        json!({"type": "section", "text": plain(&details)}),
    ];
    if alert.link.len() < MAX_SLACK_SECTION_BYTES / 2 {
        blocks.push(json!({"type": "section", "text": link}));
    }
    json!({"text": escape_for_slack(&subject), "blocks": blocks})
}

fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// Returns an event for the Events API v2.
pub fn pagerduty(config: &Config, routing_key: &Secret, alert: &Alert, state: AlertState) -> Value {
    let routing_key = routing_key.expose();
    if state == AlertState::Resolved {
        return json!({"routing_key": routing_key, "event_action": "resolve", "dedup_key": alert.key});
    }
    let severity = match alert.severity {
        AlertSeverity::Notice => "info",
        AlertSeverity::Warning => "warning",
        AlertSeverity::Critical => "critical",
    };
    json!({
        "routing_key": routing_key,
        "event_action": "trigger",
        "dedup_key": alert.key,
        "client": "Wharfage",
        "client_url": alert.link,
        "payload": {
            "summary": text::shorten(&alert.subject(config, state), MAX_PAGERDUTY_SUMMARY_BYTES),
            "source": config.alerts.subject_tag,
            "severity": severity,
            "timestamp": text::time(now_ms()),
            "component": alert.queue.as_deref().unwrap_or("broker"),
            "class": alert.kind,
            "custom_details": {
                "details": alert.text(state),
                "route": alert.route,
                "partner": alert.partner,
                "count": alert.count,
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn text_from_a_message_mentions_nobody_and_stays_within_each_services_limits() {
        let config = config("queues.q = {}");
        let hostile = format!("<!channel> & \n{}", "ż".repeat(5000));
        let alert = Alert {
            title: hostile.clone(),
            details: vec![hostile],
            ..Alert::test(&config)
        };
        let length = |text: &Value| text.as_str().unwrap().chars().count();

        let message = slack(&config, &alert, AlertState::Firing);
        let event = pagerduty(
            &config,
            &Secret::new("k".into()),
            &alert,
            AlertState::Firing,
        );

        let notification = message["text"].as_str().unwrap();
        assert!(notification.starts_with("[Wharfage][NOTICE] &lt;!channel&gt; &amp; \\nżż"));
        for (block, limit) in [(0, 150), (1, 3000)] {
            let text = &message["blocks"][block]["text"];
            assert_eq!(text["type"], "plain_text");
            assert!(length(&text["text"]) <= limit);
        }
        assert!(length(&event["payload"]["summary"]) <= 1024);
    }
}
