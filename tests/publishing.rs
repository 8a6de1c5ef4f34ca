//! Tests of publishing over HTTP, and of schedules.

use std::collections::BTreeSet;

use crate::support::*;

/// Posts a message to the rig's queue. Returns the status, and the reply's id or message.
async fn post(rig: &Rig, host: &Host, token: &str, query: &str, body: &str) -> String {
    let url = format!("{}/api/queues/{}/messages?{query}", host.url, rig.queue);
    let request = http().post(url).bearer_auth(token).body(body.to_owned());
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let reply: Value = response.json().await.unwrap();
    let text = reply.get("messageId").unwrap_or(&reply["message"]);
    format!("{status} {}", text.as_str().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_becomes_a_message_and_is_answered_only_after_the_confirm() {
    let overlay = "queues.q.kind = 'classic'
        queues.q.arguments = { x-max-length = 1, x-overflow = 'reject-publish' }
        limits.api_request = '1KiB'";
    let mut rig = Rig::new(overlay).await;
    let host = rig.start_without_worker().await;
    let body = gzip(&b"{}"[..]);

    let query = "messageId=m1&type=Order&header.EventType=a%20b%0D%0A";
    let response = http()
        .post(format!("{}/api/queues/q/messages?{query}", host.url))
        .bearer_auth(ADMIN)
        .header("content-type", "application/json")
        .header("content-encoding", "gzip")
        .body(body.clone());
    let reply: Value = response.send().await.unwrap().json().await.unwrap();
    assert_eq!(
        reply,
        json!({"success": true, "queue": rig.queue, "messageId": "m1"})
    );

    let long_id = format!("messageId={}", "i".repeat(256));
    for (token, query, body, expected) in [
        (
            ADMIN,
            "",
            "{}",
            "503 the message was not confirmed: the queue turned it away",
        ),
        (VIEWER, "", "{}", "403 guest is a viewer"),
        (ADMIN, "", "", "400 the request has no body"),
        (
            ADMIN,
            "",
            &" ".repeat(1025),
            "413 the request is over 1 KiB",
        ),
        (ADMIN, "id=1", "{}", "400 the query has \"id\""),
        (
            ADMIN,
            "header.a=1&header.a=2",
            "{}",
            "400 the query has header.a twice",
        ),
        (
            ADMIN,
            &long_id,
            "{}",
            "400 messageId may have at most 255 bytes",
        ),
    ] {
        assert_has(post(&rig, &host, token, query, body).await, expected);
    }

    let message = rig.amqp.take_one(&rig.queue).await;
    assert_eq!(message.body, body);
    assert_eq!(message.header("EventType"), "a b\r\n");
    let properties = &message.properties;
    let texts = [
        properties.message_id(),
        properties.kind(),
        properties.content_encoding(),
    ];
    assert_eq!(
        texts.map(|text| text.as_ref().unwrap().as_str()),
        ["m1", "Order", "gzip"]
    );
    assert_eq!(*properties.delivery_mode(), Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_publishes_only_as_itself_where_it_may_and_never_with_the_hosts_headers() {
    let rig = Rig::new("queues.q.publishers = ['RIVAL']").await;
    let host = rig.start().await;
    let task = |partner: Value| json!({"type": "TEST", "partner": partner, "report": rig.out});
    let own = task("ACME".into()).to_string();
    assert_has(
        post(&rig, &host, ACME, "", &own).await,
        "403 partner ACME is not in queues.q",
    );

    rig.configure("queues.q.publishers = ['ACME']");
    host.wait_for("reloaded", 1).await;
    for (query, body, expected) in [
        (
            "",
            task("RIVAL".into()).to_string(),
            "403 this token may publish only as partner ACME",
        ),
        ("", task(Value::Null).to_string(), "has nothing at /partner"),
        (
            "",
            r#"{"partner": "ACME", "partner": "RIVAL"}"#.to_owned(),
            "has \"RIVAL\"",
        ),
        ("", "{".to_owned(), "400 the body is not valid JSON"),
        (
            "header.X-Retries=0",
            own.clone(),
            "403 header.X-Retries cannot be set",
        ),
        ("header.x-wharfage-task-id=1", own.clone(), "403"),
        ("header.x-partner-code=RIVAL", own.clone(), "403"),
        ("header.x-kafka-key=1", own.clone(), "403"),
        ("header.BCC=other", own.clone(), "403"),
    ] {
        assert_has(post(&rig, &host, ACME, query, &body).await, expected);
    }
    assert_has(post(&rig, &host, ACME, "", &own).await, "200");
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["partner"], "ACME");

    rig.configure("queues.q = { publishers = '*', partner_from = 'header:x-partner-code' }");
    host.wait_for("reloaded", 2).await;
    let claiming = task("RIVAL".into()).to_string();
    assert_has(
        post(&rig, &host, ACME, "header.x-partner-code=RIVAL", &claiming).await,
        "403",
    );
    assert_has(post(&rig, &host, ACME, "", &claiming).await, "200");
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["partner"], "ACME");
    assert_eq!(host.wait_for("done", 2).await.len(), 2);

    rig.configure("queues.q = { publishers = '*', unmatched.forward = '${Q}.out' }");
    host.wait_for("reloaded", 3).await;
    let unrouted = r#"{"type": "OTHER", "partner": "ACME"}"#;
    assert_has(
        post(&rig, &host, ACME, "", unrouted).await,
        "403 no route takes the message",
    );
}

fn schedule(name: &str, cron: &str, more: &str) -> String {
    format!(
        "[[schedules]]
        name = '{name}'
        cron = '{cron}'
        queue = 'q'
        body = {{ type = 'TICK', name = '{name}' }}
        {more}\n"
    )
}

fn scheduled_second(message: &Received) -> i64 {
    let time = message.header("x-scheduled-for");
    time.as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_second()
}

#[tokio::test(flavor = "multi_thread")]
async fn three_replicas_publish_each_time_once_and_an_outage_of_the_broker_skips_none() {
    let every_second = schedule("tick", "* * * * * *", "headers.origin = 'clock'");
    let overlay =
        format!("store.url = '${{STORE}}'\nroutes = []\nqueues.q.consume = false\n{every_second}");
    let mut rig = Rig::new(&overlay).await;
    let broker = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    rig.env.push(("STORE", new_postgres_store().await));
    rig.env.push(("AMQP_URL", broker.url.clone()));
    let (host, _second, _third) = tokio::join!(rig.start(), rig.start(), rig.start());

    let before = rig.amqp.take(&rig.queue, 4).await;
    let seconds: Vec<_> = before.iter().map(scheduled_second).collect();
    assert_eq!(gaps(&seconds), [1, 1, 1]);
    assert_eq!(before[0].json(), json!({"type": "TICK", "name": "tick"}));
    assert_eq!(before[0].header("origin"), "clock");

    broker.set_up(false);
    host.wait_until_degraded_by("sources", "schedule tick: its message was not confirmed")
        .await;
    broker.set_up(true);
    let back_at = now_ms() / 1000;
    let is_last = |message: &Received| scheduled_second(message) >= back_at;
    let after = rig.amqp.take_until(&rig.queue, 100, is_last).await;

    // A message whose confirm was cut off comes twice.
    let after: BTreeSet<_> = after.iter().map(scheduled_second).collect();
    assert_eq!(after, (seconds[3] + 1..=back_at).collect());
    host.wait_for_health("sources", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn times_that_passed_while_every_host_was_down_are_made_up_for_as_configured() {
    // The times are half an hour from now, so none of them comes during the test.
    let cron = format!("{} * * * *", (now_ms() / 60_000 + 30) % 60);
    let schedules = [
        ("all", "missed = 'all'"),
        ("latest", ""),
        ("skip", "missed = 'skip'"),
    ];
    let schedules = schedules
        .map(|(name, missed)| schedule(name, &cron, missed))
        .concat();
    let mut rig = Rig::new(&format!(
        "routes = []\nqueues.q.consume = false\n{schedules}"
    ))
    .await;
    let store = Database::Sqlite(rig.path("state/wharfage.db"));
    let marks = "wharfage_marks WHERE name LIKE 'schedule:%'";
    let mut host = rig.start().await;
    host.wait_for_health("store", "healthy").await;
    wait_until("the marks", async || {
        store.rows(&format!("SELECT at FROM {marks}")).await.len() == 3
    })
    .await;
    host.stop().await;
    assert_eq!(
        rig.amqp.depth(&rig.queue).await,
        Some(0),
        "a new schedule has missed nothing"
    );

    let three_hours_back = "UPDATE wharfage_marks SET at = at - 3 * 3600000";
    store.rows(three_hours_back).await;
    let host = rig.start_for_commands().await;
    host.wait_for("skipping missed times", 2).await;
    host.wait_for_health("sources", "healthy").await;

    assert_eq!(rig.amqp.depth(&rig.queue).await, Some(4));
    let messages = rig.amqp.take(&rig.queue, 4).await;
    let hours_ago = |message: &Received| (now_ms() / 1000 - scheduled_second(message)) / 3600;
    let describe =
        |message: &Received| format!("{} {}", message.header("x-schedule"), hours_ago(message));
    let mut found: Vec<_> = messages.iter().map(describe).collect();
    found.sort();
    assert_eq!(
        found,
        [r#""all" 0"#, r#""all" 1"#, r#""all" 2"#, r#""latest" 0"#]
    );
    assert_has(rig.ok("sources"), &cron);
}
