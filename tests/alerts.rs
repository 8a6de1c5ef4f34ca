//! Tests of alert mail, as Mailpit receives it.

use crate::support::*;

struct Mail {
    subject: String,
    text: String,
}

/// Builds a rig that mails its alerts to an address of its own, and checks for alerts often.
async fn rig(overlay: &str) -> Rig {
    let mut rig = Rig::new(&format!(
        "mail = {{ smtp_url = '${{SMTP}}', from = 'wharfage@example.com' }}\n\
         alerts.to = ['${{Q}}@example.com']\n\
         {overlay}"
    ))
    .await;
    rig.env.extend([
        ("SMTP", required_env("WHARFAGE_TEST_SMTP_URL")),
        ("DLQ_ALERT_INTERVAL_MS", "100".into()),
    ]);
    rig
}

/// Waits until at least `count` mails have arrived, and returns all of them, oldest first.
async fn wait_for_mails(rig: &Rig, count: usize) -> Vec<Mail> {
    let text = |mail: &Value, name: &str| mail[name].as_str().unwrap().replace("\r\n", "\n");
    mails_to(&rig.queue, count)
        .await
        .iter()
        .map(|mail| Mail {
            subject: text(mail, "Subject"),
            text: text(mail, "Text"),
        })
        .collect()
}

async fn wait_for_subjects(rig: &Rig, count: usize) -> Vec<String> {
    wait_for_mails(rig, count)
        .await
        .into_iter()
        .map(|mail| mail.subject)
        .collect()
}

/// Puts `count` letters of one category into the dead-letter queue.
async fn plant_letters(rig: &Rig, count: usize, category: &str) {
    rig.put_dead_letters((0..count).map(|n| (json!(n), json!({"x-error-category": category}))))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_warning_and_one_critical_are_not_repeated_by_a_restart_and_a_recovery_follows() {
    let mut rig = rig(
        "queues.partner_tasks = { name = '${Q}.p', consume = false }\n\
         admin.public_url = 'https://wharfage.example/'",
    )
    .await;
    rig.dlq = format!("{}.p_failed", rig.queue);
    let mut host = rig.start_without_worker().await;
    // The 20th letter reaches the warning threshold, and the 50th reaches the critical threshold.
    plant_letters(&rig, 15, "transient").await;
    plant_letters(&rig, 4, "validation").await;
    plant_letters(&rig, 1, "validation").await;
    wait_for_mails(&rig, 1).await;
    plant_letters(&rig, 29, "processing").await;
    plant_letters(&rig, 1, "processing").await;

    let sent = wait_for_mails(&rig, 2).await;
    host.stop().await;
    let _host = rig.start_without_worker().await;
    // The host sends a digest after it has checked the queue's depth. Once this letter's digest has
    // arrived, any repeat of the earlier alerts would have been sent too.
    plant_letters(&rig, 1, "unknown").await;
    wait_for_mails(&rig, 3).await;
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
    assert_eq!(wait_for_subjects(&rig, 4).await, expected);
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
        assert_has(&sent[0].text, words);
    }
    for words in [
        "processing: 30 (60%)",
        "transient: 15 (30%)",
        "validation: 5 (10%)",
    ] {
        assert_has(&sent[1].text, words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_send_does_not_count_and_two_replicas_send_once() {
    let mut rig = rig(&format!("store.url = '{}'", new_postgres_store().await)).await;
    let proxy = Proxy::to(&required_env("WHARFAGE_TEST_SMTP_URL")).await;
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
    plant_letters(&rig, 2, "processing").await;
    assert_has(
        hosts[0].wait_for_health("mail", "degraded").await,
        "the last mail failed",
    );
    assert_has(rig.fails("alerts test"), "the test mail was not sent");

    proxy.set_up(true);
    wait_for_mails(&rig, 1).await;
    plant_letters(&rig, 1, "processing").await;
    wait_for_mails(&rig, 2).await;
    for host in &mut hosts {
        host.stop().await;
    }

    assert_has(rig.ok("alerts test"), "the server answered: 250");
    assert_eq!(
        wait_for_subjects(&rig, 3).await,
        [
            "[Wharfage][WARNING] DLQ Alert: 2 failed q",
            "[Wharfage][CRITICAL] DLQ Alert: 3 failed q",
            "[Wharfage][TEST] Alerts can reach you"
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notifying_routes_first_letter_is_mailed_at_once_and_its_text_stays_text() {
    let route = "
        [[routes]]
        name = 'vip'
        queue = 'q'
        task_type = '*'
        handler = 'test'
        notify_on_dead_letter = true
    ";
    let mut rig = rig(route).await;
    // With a day between periodic checks, only the route's own notice can send a mail.
    rig.env.push(("DLQ_ALERT_INTERVAL_MS", "86400000".into()));
    let mut host = rig.start().await;
    rig.send([
        json!({"type": "A\r\nBcc: x@example.com", "fail": {"reason": "invalid\nStatus: fine"}}),
    ])
    .await;

    let Mail { subject, text } = wait_for_mails(&rig, 1).await.remove(0);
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
    assert_has(&text, r"A\r\nBcc: x@example.com, validation");
    assert_has(&text, r"invalid\nStatus: fine");
    assert_eq!(
        wait_for_mails(&rig, 1).await.len(),
        1,
        "the second waits for the throttle"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_new_letter_of_a_watched_category_is_in_one_digest() {
    let mut rig = rig("alerts.throttle = '300ms'").await;
    rig.ok("topology apply");
    for (count, category) in [(2, "infrastructure"), (1, "unknown"), (4, "validation")] {
        plant_letters(&rig, count, category).await;
    }
    let _host = rig.start_without_worker().await;
    wait_for_mails(&rig, 1).await;

    rig.put_dead_letters([(json!("later"), json!({"x-error-category": "unknown"}))])
        .await;

    let digest_subject = |what: &str, categories: &str| {
        format!("[Wharfage][NOTICE] {what} in {} ({categories})", rig.dlq)
    };
    assert_eq!(
        wait_for_subjects(&rig, 2).await,
        [
            digest_subject("3 new dead letters", "infrastructure, unknown"),
            digest_subject("1 new dead letter", "unknown")
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alert_goes_out_while_the_store_is_down() {
    let mut rig = rig("alerts.warning = 1").await;
    // A plain file in place of the state folder keeps the store from opening.
    rig.write("state", "");
    let _host = rig.start_without_worker().await;
    plant_letters(&rig, 1, "processing").await;

    assert_has(
        &wait_for_mails(&rig, 1).await[0].text,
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
    plant_letters(&rig, 1, "processing").await;
    let disabled_host = rig.start_without_worker().await;
    rig.env.push(("DLQ_ALERT_ENABLED", "true".into()));
    let logging_host = rig.start_without_worker().await;

    assert_has(
        logging_host.wait_for("mail is logged, not sent", 1).await[0]["subject"].to_string(),
        "WARNING",
    );
    assert_eq!(
        disabled_host.wait_for_health("mail", "healthy").await,
        "alerts are off"
    );
    assert_eq!(disabled_host.events("alert").len(), 0);
    assert_has(rig.fails("alerts test"), "NO_EMAIL_MODE");
    assert!(wait_for_mails(&rig, 0).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_mailbox_does_not_keep_an_alert_from_the_others() {
    let mut rig = rig("").await;
    let config = std::fs::read_to_string(rig.path("wharfage.toml")).unwrap();
    // The tests' mail server refuses the first address with a 550.
    rig.configure_from(
        &config,
        "alerts.to = ['closed=@example.com', '${Q}@example.com']",
    );
    let host = rig.start_without_worker().await;

    plant_letters(&rig, 20, "transient").await;

    assert_has(&wait_for_subjects(&rig, 1).await[0], "WARNING");
    assert_has(host.wait_for_health("mail", "degraded").await, "550");
    assert_has(rig.ok("health"), "550");
    plant_letters(&rig, 30, "transient").await;
    host.wait_for_health("dlq", "unhealthy").await;
    assert_has(rig.fails("health"), "unhealthy");
}
