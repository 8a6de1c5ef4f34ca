//! Alert mail, as Mailpit receives it.

use crate::support::*;

/// A rig whose mail goes to an address of its own, and is checked for often.
async fn rig(overlay: &str) -> Rig {
    let mut rig = Rig::new(&format!("mail = {{ smtp_url = '${{SMTP}}', from = 'wharfage@example.com' }}\nalerts.to = ['${{Q}}@example.com']\n{overlay}")).await;
    rig.env.extend([
        ("SMTP", from_script("WHARFAGE_TEST_SMTP_URL")),
        ("DLQ_ALERT_INTERVAL_MS", "100".into()),
    ]);
    rig
}

/// Waits for `count` mails, and returns the subject and text of all that there are, oldest first.
async fn mails(rig: &Rig, count: usize) -> Vec<(String, String)> {
    let text = |mail: &Value, name: &str| mail[name].as_str().unwrap().replace("\r\n", "\n");
    mails_to(&rig.queue, count)
        .await
        .iter()
        .map(|mail| (text(mail, "Subject"), text(mail, "Text")))
        .collect()
}

async fn subjects(rig: &Rig, count: usize) -> Vec<String> {
    mails(rig, count)
        .await
        .into_iter()
        .map(|(subject, _)| subject)
        .collect()
}

async fn plant(rig: &Rig, count: usize, category: &str) {
    rig.plant((0..count).map(|n| (json!(n), json!({"x-error-category": category}))))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_warning_and_one_critical_are_not_repeated_by_a_restart_and_a_recovery_follows() {
    let mut rig = rig(
        "queues.partner_tasks = { name = '${Q}.p', consume = false }\nadmin.public_url = 'https://wharfage.example/'",
    )
    .await;
    rig.dlq = format!("{}.p_failed", rig.queue);
    let mut host = rig.start_without_worker().await;
    plant(&rig, 15, "transient").await;
    plant(&rig, 4, "validation").await;
    plant(&rig, 1, "validation").await;
    mails(&rig, 1).await;
    plant(&rig, 29, "processing").await;
    plant(&rig, 1, "processing").await;

    let sent = mails(&rig, 2).await;
    host.stop().await;
    let _host = rig.start_without_worker().await;
    // A digest comes after the depth check of its round, so by then a repeat would have been sent.
    plant(&rig, 1, "unknown").await;
    mails(&rig, 3).await;
    rig.ok("dlq purge partner_tasks --yes");

    let expected = [
        "[Wharfage][WARNING] DLQ Alert: 20 failed partner tasks",
        "[Wharfage][CRITICAL] DLQ Alert: 50 failed partner tasks",
        &format!(
            "[Wharfage][NOTICE] 1 new dead letter in {} (unknown)",
            rig.dlq
        ),
        "[Wharfage][RECOVERED] DLQ Recovered: 0 failed partner tasks",
    ];
    assert_eq!(subjects(&rig, 4).await, expected);
    let link = format!("https://wharfage.example/#queue={}.p\n", rig.queue);
    for words in [
        "transient: 15 (75%)",
        "validation: 5 (25%)",
        "warning from 20, critical from 50",
        "What to do",
        &link,
        "365d",
        "dlq_archives",
        "Max attempts: 5",
        "DLQ_ALERT_ENABLED=false",
    ] {
        assert_has(&sent[0].1, words);
    }
    for words in [
        "processing: 30 (60%)",
        "transient: 15 (30%)",
        "validation: 5 (10%)",
    ] {
        assert_has(&sent[1].1, words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_send_does_not_count_and_two_replicas_send_once() {
    let mut rig = rig(&format!("store.url = '{}'", new_postgres_store().await)).await;
    let proxy = Proxy::to(&from_script("WHARFAGE_TEST_SMTP_URL")).await;
    proxy.set_up(false);
    rig.env.extend([
        ("SMTP", proxy.url.clone()),
        ("DLQ_ALERT_THRESHOLD", "2".into()),
        ("DLQ_ALERT_CRITICAL", "3".into()),
    ]);
    let mut hosts = [
        rig.start_without_worker().await,
        rig.start_without_worker().await,
    ];
    plant(&rig, 2, "processing").await;
    assert_has(
        hosts[0].wait_for_health("mail", "degraded").await,
        "the last mail failed",
    );
    assert_has(rig.fails("alerts test"), "the test mail was not sent");

    proxy.set_up(true);
    mails(&rig, 1).await;
    plant(&rig, 1, "processing").await;
    mails(&rig, 2).await;
    for host in &mut hosts {
        host.stop().await;
    }

    assert_has(rig.ok("alerts test"), "the server answered: 250");
    assert_eq!(
        subjects(&rig, 3).await,
        [
            "[Wharfage][WARNING] DLQ Alert: 2 failed q",
            "[Wharfage][CRITICAL] DLQ Alert: 3 failed q",
            "[Wharfage][TEST] Alerts can reach you"
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notifying_routes_first_letter_is_mailed_at_once_and_its_text_stays_text() {
    let mut rig = rig(
        "routes = [{ name = 'vip', queue = 'q', task_type = '*', handler = 'test', notify_on_dead_letter = true }]",
    )
    .await;
    rig.env.push(("DLQ_ALERT_INTERVAL_MS", "86400000".into()));
    let mut host = rig.start().await;
    rig.send([
        json!({"type": "A\r\nBcc: x@example.com", "fail": {"reason": "invalid\nStatus: fine"}}),
    ])
    .await;

    let (subject, text) = mails(&rig, 1).await.remove(0);
    rig.send([json!({"fail": {"reason": "invalid"}})]).await;
    host.wait_for("dead-lettered", 2).await;
    host.stop().await;

    assert_eq!(
        subject,
        format!(
            "[Wharfage][NOTICE] 1 new dead letter in {} from route vip",
            rig.dlq
        )
    );
    assert!(
        text.contains(r"A\r\nBcc: x@example.com, validation")
            && text.contains(r"invalid\nStatus: fine"),
        "{text}"
    );
    assert_eq!(
        mails(&rig, 1).await.len(),
        1,
        "the second waits for the throttle"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_new_letter_of_a_watched_category_is_in_one_digest() {
    let mut rig = rig("alerts.throttle = '300ms'").await;
    rig.ok("topology apply");
    for (count, category) in [(2, "infrastructure"), (1, "unknown"), (4, "validation")] {
        plant(&rig, count, category).await;
    }
    let _host = rig.start_without_worker().await;
    mails(&rig, 1).await;

    rig.plant([(json!("later"), json!({"x-error-category": "unknown"}))])
        .await;

    let of = |what: &str, categories: &str| {
        format!("[Wharfage][NOTICE] {what} in {} ({categories})", rig.dlq)
    };
    assert_eq!(
        subjects(&rig, 2).await,
        [
            of("3 new dead letters", "infrastructure, unknown"),
            of("1 new dead letter", "unknown")
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alert_goes_out_while_the_store_is_down() {
    let mut rig = rig("alerts.warning = 1").await;
    rig.write("state", "");
    let _host = rig.start_without_worker().await;
    plant(&rig, 1, "processing").await;

    assert_has(
        &mails(&rig, 1).await[0].1,
        "The breakdown by category is not available",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn no_email_mode_only_logs_and_alerts_can_be_turned_off() {
    let mut rig = rig("alerts.warning = 1").await;
    rig.env.extend([
        ("NO_EMAIL_MODE", "true".into()),
        ("DLQ_ALERT_ENABLED", "false".into()),
    ]);
    rig.ok("topology apply");
    plant(&rig, 1, "processing").await;
    let off = rig.start_without_worker().await;
    rig.env.push(("DLQ_ALERT_ENABLED", "true".into()));
    let logging = rig.start_without_worker().await;

    assert_has(
        logging.wait_for("mail is logged, not sent", 1).await[0]["subject"].to_string(),
        "WARNING",
    );
    assert_eq!(
        (
            off.wait_for_health("mail", "healthy").await,
            off.events("alert").len()
        ),
        ("alerts are off".into(), 0)
    );
    assert_has(rig.fails("alerts test"), "NO_EMAIL_MODE");
    assert!(mails(&rig, 0).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_mailbox_does_not_keep_an_alert_from_the_others() {
    let mut rig = rig("").await;
    let config = std::fs::read_to_string(rig.path("wharfage.toml")).unwrap();
    rig.configure_from(
        &config,
        "alerts.to = ['closed=@example.com', '${Q}@example.com']",
    );
    let host = rig.start_without_worker().await;

    plant(&rig, 20, "transient").await;

    assert_has(&subjects(&rig, 1).await[0], "WARNING");
    assert_has(host.wait_for_health("mail", "degraded").await, "550");
    assert_has(rig.ok("health"), "550");
    plant(&rig, 30, "transient").await;
    host.wait_for_health("dlq", "unhealthy").await;
    assert_has(rig.fails("health"), "unhealthy");
}
