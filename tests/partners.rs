//! Tests of the reference plugins that talk to other systems, in their shipped configurations.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_waits_out_a_429_and_sends_one_key_on_every_attempt() {
    let web = MockHttpServer::start().await;
    web.answer("/jobs", 429, &[("retry-after", "1")], "");
    web.answer("/jobs", 500, &[], "key-1 is tired");
    web.answer("/jobs", 201, &[], "{}");
    let retry = "queues.partner_tasks.retry = { delays = ['200ms'], max_attempts = 2 }";
    let mut rig = Rig::shipped("config/partner-api.toml", "partner_tasks", retry).await;
    rig.env.extend([
        ("PARTNER_API", web.url.clone()),
        ("PARTNER_API_KEY", "key-1".into()),
    ]);
    let host = rig.start().await;

    // These numbers would change if the plugin parsed them and wrote them again.
    let job = r#"{"area": 1.10, "id": 12345678901234567890123}"#;
    rig.amqp
        .publish(
            &rig.queue,
            [format!(
                r#"{{"type": "UPLOAD_PARTNER_JOB", "jobId": 1, "job": {job}}}"#
            )],
        )
        .await;

    let done = host.wait_for("done", 1).await.remove(0);
    let asked = web.requests();
    assert_eq!(asked.len(), 3);
    // The 500 spent an attempt, and the 429 did not.
    assert_eq!(done["attempt"], 2);
    assert!(
        asked[1].at - asked[0].at >= 1000,
        "it waited as it was told to"
    );
    for request in asked {
        assert_eq!(request.body, job);
        assert_eq!(request.headers["idempotency-key"], "1-4d7c6245c4d07613");
    }
    // The partner's error is logged, but without the API key that it repeats.
    assert_has(host.log(), "is tired");
    assert!(!host.log().contains("key-1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_downloaded_log_shows_that_stage_on_its_tracker() {
    let web = MockHttpServer::start().await;
    web.answer(
        "/logs/L1",
        200,
        &[],
        "HFDTE050126\r\nB1000005224000N01656000EA0010000120\r\n",
    );
    // With no grant to publish, the task fails after its download, and stays at that stage.
    let mut rig = Rig::shipped(
        "config/partner-api.toml",
        "partner_tasks",
        "plugins.partner-log.allow.publish = []",
    )
    .await;
    rig.env.push(("PARTNER_API", web.url.clone()));
    let host = rig.start().await;

    let task = json!({
        "customerId": 1,
        "partnerCode": "A",
        "aircraftId": 1,
        "logFileName": "a.igc",
        "logId": "L1",
        "type": "PROCESS_PARTNER_LOG",
    });
    rig.send([task]).await;

    assert_has(rig.amqp.take_one(&rig.dlq).await.reason(), "allow.publish");
    let tracker = host.api("GET /api/trackers", Value::Null).await["trackers"][0].take();
    assert_eq!(tracker["stage"], "downloaded");
    assert_eq!(tracker["annotations"]["fixes"], "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notification_is_a_mail_or_a_webhook() {
    let web = MockHttpServer::start().await;
    web.answer("/hook", 200, &[], "");
    let mut rig = Rig::shipped("config/notification.toml", "notifications", "").await;
    rig.env.push(("OPS_WEBHOOK", format!("{}/hook", web.url)));
    let host = rig.start().await;

    let task_type = "SEND_NOTIFICATION";
    let to = format!("{}@example.com", rig.tag());
    rig.send([
        json!({"type": task_type, "to": to, "subject": "Żółw", "text": "Hi"}),
        json!({"type": task_type, "webhook": "ops", "text": "Hi"}),
    ])
    .await;

    host.wait_for("done", 2).await;
    assert_eq!(mails_to(rig.tag(), 1).await[0]["Subject"], "Żółw");
    assert_eq!(web.requests()[0].body, r#"{"text":"Hi"}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payment_is_retried_after_5s_30s_and_5m_and_then_parked_for_good() {
    let web = MockHttpServer::start().await;
    web.answer("/payments", 500, &[], "");
    let mut rig = Rig::shipped("config/payments.toml", "payments", "").await;
    rig.env.push(("PAYMENTS_API", web.url.clone()));
    // This returns the wait that follows an attempt, or the next step if there is no wait.
    let next = |attempt| {
        let ran = rig.run(
            &format!("plugin run --json --attempt {attempt}"),
            r#"{"paymentId": 1}"#,
        );
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        report["wait"]
            .as_str()
            .or(report["next"].as_str())
            .unwrap()
            .to_owned()
    };
    assert_eq!([1, 2, 3, 4].map(next), ["5s", "30s", "5m", "dead-letter"]);
    assert_eq!(rig.json("topology probe")["probes"][0]["retries"], 3);

    let host = rig.start().await;
    // This header makes the run the last attempt, so the test need not wait for the delays.
    let last_attempt = BasicProperties::default().with_headers(table(json!({"x-retries": 3})));
    rig.amqp
        .publish_to("", &rig.queue, br#"{"paymentId": 1}"#, last_attempt)
        .await;
    let parked = rig.named("payments.parked");
    assert_eq!(
        rig.amqp.take_one(&parked).await.properties.expiration(),
        &None
    );
    assert_eq!(
        web.requests().last().unwrap().headers["idempotency-key"],
        "1"
    );
    let dlq = host.health().await["components"]["dlq"].take();
    assert_eq!(dlq["queueName"], parked);
    assert_eq!(dlq.get("retentionDays"), Some(&Value::Null));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_partners_notifications_with_one_id_have_different_idempotency_keys() {
    let web = MockHttpServer::start().await;
    web.answer("/ops", 200, &[], "");
    let overlay = "queues.notifications.partner_from = '/partner'";
    let mut rig = Rig::shipped("config/notification.toml", "notifications", overlay).await;
    rig.env.push(("OPS_WEBHOOK", format!("{}/ops", web.url)));
    for partner in ["A", "B"] {
        let task = json!({
            "type": "SEND_NOTIFICATION",
            "id": 1001,
            "partner": partner,
            "webhook": "ops",
            "text": "Hello",
        });
        assert!(rig.run("plugin run", task.to_string()).ok);
    }
    let keys: Vec<_> = web
        .requests()
        .iter()
        .map(|asked| asked.headers["idempotency-key"].clone())
        .collect();
    assert_eq!(keys, ["A%3A1001", "B%3A1001"]);
}
