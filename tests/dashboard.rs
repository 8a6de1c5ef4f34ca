//! The dashboard in Chromium. The steps are in browser/.

use crate::support::*;

const MARKUP: &str = r#"<img src=x onerror="document.title='hacked'"><b id="injected">bold</b>"#;

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_signs_in_finds_a_letter_retries_it_does_a_dry_run_and_purges() {
    let rig = Rig::new("queues.other = { name = '${Q}.other', consume = false }").await;
    let host = rig.start().await;
    let needle = json!({"type": "TEST", "id": "needle", "partner": MARKUP, "note": MARKUP, "report": rig.out, "fail": {"reason": format!("timeout {MARKUP}"), "unless": "mended"}});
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
    rig.write("files/mended", "");

    browse(
        "dashboard.js",
        [&host.url, &rig.queue, ADMIN, VIEWER, MARKUP],
    )
    .await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "needle");
    assert_eq!(
        (rig.amqp.depth(&rig.dlq).await, rig.archive_files().len()),
        (Some(0), 2)
    );
    let audit = host.api("GET /api/audit", Value::Null).await["entries"].take();
    assert_eq!(
        json!([each(&audit, "/action"), each(&audit, "/count")]),
        json!([["purge", "archive", "retry"], [58, 2, 1]])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_releases_a_fix_redrives_and_edits_and_an_operator_pauses() {
    let rig = Rig::new("plugins.test.owner = 'ACME'").await;
    let host = rig.start().await;
    rig.send((0..12).map(
        |n| json!({"partner": "ACME", "fail": {"reason": format!("cannot parse {n} {MARKUP}"), "versions": [0]}}),
    ))
    .await;
    rig.send(
        ["ACME", "RIVAL"].map(|partner| json!({"partner": partner, "fail": {"reason": "invalid"}})),
    )
    .await;
    host.wait_for("dead-lettered", 14).await;
    rig.write("fix.wasm", test_plugin(1));

    browse(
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
    let mut actions = each(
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

async fn browse<const N: usize>(script: &str, arguments: [&str; N]) {
    let mut browser = tokio::process::Command::new("node");
    browser
        .arg(root().join("tests/browser").join(script))
        .args(arguments);
    let output = browser
        .env("WHARFAGE_CHROMIUM", from_script("WHARFAGE_CHROMIUM"))
        .output()
        .await
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
