//! Tests of the dashboard in Chromium. Each test prepares the queues, runs a script from
//! tests/browser, and then checks what the script changed.

use crate::support::*;

/// The dashboard must show this HTML as text, wherever a message carries it.
const MARKUP: &str = r#"<img src=x onerror="document.title='hacked'"><b id="injected">bold</b>"#;

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_signs_in_finds_a_letter_retries_it_does_a_dry_run_and_purges() {
    let rig = Rig::new("queues.other = { name = '${Q}.other', consume = false }").await;
    let host = rig.start().await;
    // The browser script searches for this letter and retries it.
    let needle = json!({
        "type": "TEST",
        "id": "needle",
        "partner": MARKUP,
        "note": MARKUP,
        "report": rig.out,
        "fail": {"reason": format!("timeout {MARKUP}"), "unless": "mended"},
    });
    // This number is too large for a `Value`, so it goes in as text.
    let body = needle
        .to_string()
        .replacen('{', r#"{"big": 12345678901234567890123, "#, 1);
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            body.as_bytes(),
            BasicProperties::default().with_headers(table(json!({MARKUP: MARKUP}))),
        )
        .await;
    rig.send(
        (0..60)
            .map(|n| json!({"fail": {"reason": if n < 40 { "invalid" } else { "cannot parse" }}})),
    )
    .await;
    host.wait_for("dead-lettered", 61).await;
    // With this file in place, the retried task succeeds.
    rig.write("files/mended", "");

    run_browser_script(
        "dashboard.js",
        [&host.url, &rig.queue, ADMIN, VIEWER, MARKUP],
    )
    .await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "needle");
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
    assert_eq!(rig.archive_files().len(), 2);
    let audit = host.api("GET /api/audit", Value::Null).await["entries"].take();
    assert_eq!(pluck(&audit, "/action"), ["purge", "archive", "retry"]);
    assert_eq!(pluck(&audit, "/count"), [58, 2, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_releases_a_fix_redrives_and_edits_and_an_operator_pauses() {
    let rig = Rig::new("plugins.test.owner = 'ACME'").await;
    let host = rig.start().await;
    // These tasks fail only in version 0 of the plugin, so version 1 is their fix.
    rig.send((0..12).map(|n| {
        json!({
            "partner": "ACME",
            "fail": {"reason": format!("cannot parse {n} {MARKUP}"), "versions": [0]},
        })
    }))
    .await;
    rig.send(
        ["ACME", "RIVAL"].map(|partner| json!({"partner": partner, "fail": {"reason": "invalid"}})),
    )
    .await;
    host.wait_for("dead-lettered", 14).await;
    rig.write("fix.wasm", test_plugin(1));

    run_browser_script(
        "partner.js",
        [
            &host.url,
            ADMIN,
            ACME,
            rig.path("fix.wasm").to_str().unwrap(),
        ],
    )
    .await;

    host.wait_for("done", 13).await;
    let mut actions = pluck(
        &host.api("GET /api/audit", Value::Null).await["entries"],
        "/action",
    );
    actions.reverse();
    assert_eq!(
        actions,
        [
            "push",
            "trial",
            "promote",
            "startRedrive",
            "endRedrive",
            "edit",
            "pause",
            "resume",
            "rollback"
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_sees_a_sources_lag_and_releases_a_blocked_key() {
    let kafka = Kafka::start(1);
    let overlay = "queues.q = { order_by = '/key', retry.delays = ['1h'] }
        schedules = [
            { name = 'n', cron = '0 0 1 1 *', time_zone = 'Europe/Warsaw', queue = 'full', body = 1 },
        ]
        [queues.full]
        name = '${Q}.full'
        kind = 'classic'
        consume = false
        arguments = { x-max-length = 1, x-overflow = 'reject-publish' }\n";
    let rig = Rig::new(&format!("{overlay}{}", kafka.source("full"))).await;
    kafka
        .producer
        .send((0..4).map(|n| KafkaRecord::new(n, n)))
        .await;
    let host = rig.start().await;
    rig.send([json!({"key": MARKUP, "fail": {"reason": "timeout"}})])
        .await;
    host.wait_for("retrying", 1).await;

    let arguments = [&host.url, ADMIN, &rig.named("full"), &rig.queue, MARKUP];
    run_browser_script("sources.js", arguments).await;

    rig.send([json!({"key": MARKUP})]).await;
    host.wait_for("done", 1).await;
}

/// Runs a script from tests/browser, which must succeed.
async fn run_browser_script<const N: usize>(script: &str, arguments: [&str; N]) {
    let mut browser = tokio::process::Command::new("node");
    browser
        .arg(root().join("tests/browser").join(script))
        .args(arguments);
    let output = browser
        .env("WHARFAGE_CHROMIUM", required_env("WHARFAGE_CHROMIUM"))
        .output()
        .await
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
