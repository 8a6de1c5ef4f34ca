//! Tests of alert channels. A mock server stands in for the webhook, Slack and PagerDuty.

use crate::support::*;

const ROUTING_KEY: &str = "e93facc04764012d7bfb002500d5d1a6";

/// Returns the JSON of each request to `path`, oldest first.
fn posts(server: &MockHttpServer, path: &str) -> Vec<Value> {
    let requests = server.requests().into_iter();
    let to_path = requests.filter(|request| request.call == format!("POST {path}"));
    to_path
        .map(|request| serde_json::from_str(&request.body).unwrap())
        .collect()
}

async fn wait_for_posts(server: &MockHttpServer, path: &str, count: usize) -> Vec<Value> {
    wait_for_count(path, count, async || posts(server, path).len()).await;
    posts(server, path)
}

/// Says what a webhook has been told, such as `firing warning breaker ACME`.
fn outline(posts: &[Value]) -> Vec<String> {
    let words = |post: &Value| {
        let fields = ["status", "severity", "kind", "partner"];
        let words: Vec<_> = fields
            .iter()
            .filter_map(|name| post[name].as_str())
            .collect();
        words.join(" ")
    };
    posts.iter().map(words).collect()
}

async fn server_with(paths: &[&str]) -> MockHttpServer {
    let server = MockHttpServer::start().await;
    for path in paths {
        server.answer_from_now(path, 202);
    }
    server
}

/// Builds a rig that looks for problems often, and whose `${HOOKS}` is the server's address.
async fn rig(server: &MockHttpServer, overlay: &str) -> Rig {
    let mut rig = Rig::new(overlay).await;
    rig.env.extend([
        ("HOOKS", server.url.clone()),
        ("DLQ_ALERT_INTERVAL_MS", "300".into()),
    ]);
    rig
}

async fn plant_letters(rig: &Rig, count: usize, partner: &str) {
    let headers = json!({
        "x-error-category": "validation",
        "x-error-reason": format!("<!channel> {partner} sent nonsense"),
    });
    let letter = |n| (json!({"partner": partner, "n": n}), headers.clone());
    rig.put_dead_letters((0..count).map(letter)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_service_gets_its_own_payload_and_an_alert_is_resolved_after_a_restart() {
    let server = server_with(&["/hook", "/slack", "/pagerduty"]).await;
    let overlay = format!(
        "queues.q.alerts = {{ warning = 2 }}
        admin.public_url = 'https://wharfage.example'
        alerts.channels = [
            {{ kind = 'webhook', url = '${{HOOKS}}/hook', token = 'hook-token' }},
            {{ kind = 'slack', url = '${{HOOKS}}/slack' }},
            {{ kind = 'pagerduty', url = '${{HOOKS}}/pagerduty', routing_key = '{ROUTING_KEY}' }},
        ]"
    );
    let mut rig = rig(&server, &overlay).await;
    let mut host = rig.start_without_worker().await;
    plant_letters(&rig, 2, "ACME").await;
    for path in ["/hook", "/slack", "/pagerduty"] {
        wait_for_posts(&server, path, 1).await;
    }
    assert_eq!(host.health().await["components"]["dlq"]["threshold"], 2);
    host.stop().await;
    let _host = rig.start_without_worker().await;
    rig.ok("dlq purge q --yes");

    let title = format!("2 or more dead letters on {}", rig.queue);
    let link = format!("https://wharfage.example/#queue={}&tab=groups", rig.queue);
    let hook = wait_for_posts(&server, "/hook", 2).await;
    let expected = [
        "firing warning dead-letters",
        "resolved warning dead-letters",
    ];
    assert_eq!(outline(&hook), expected);
    assert_eq!(hook[0]["key"], hook[1]["key"]);
    assert_eq!(hook[0]["title"], title);
    assert_eq!(hook[0]["url"], link);
    assert_eq!(hook[0]["count"], 2);
    for request in server.requests() {
        assert_eq!(request.headers["content-type"], "application/json");
        let token = request.headers.get("authorization");
        let expected = (request.call == "POST /hook").then_some("Bearer hook-token");
        assert_eq!(token.map(|value| value.to_str().unwrap()), expected);
    }

    let slack = wait_for_posts(&server, "/slack", 2).await;
    assert_eq!(slack[0]["text"], format!("[Wharfage][WARNING] {title}"));
    assert_eq!(slack[1]["text"], format!("[Wharfage][RESOLVED] {title}"));
    let blocks = &slack[0]["blocks"];
    assert_eq!(pluck(blocks, "/type"), ["header", "section", "section"]);
    assert_eq!(
        pluck(blocks, "/text/type"),
        ["plain_text", "plain_text", "mrkdwn"]
    );
    let escaped = link.replace('&', "&amp;");
    assert_eq!(
        blocks[2]["text"]["text"],
        format!("<{escaped}|Open the dashboard>")
    );

    let events = wait_for_posts(&server, "/pagerduty", 2).await;
    assert_eq!(events[0]["routing_key"], ROUTING_KEY);
    assert_eq!(events[0]["event_action"], "trigger");
    let payload = &events[0]["payload"];
    assert_eq!(payload["summary"], format!("[Wharfage][WARNING] {title}"));
    assert_eq!(payload["severity"], "warning");
    assert_eq!(payload["source"], "Wharfage");
    let dedup_key = events[0]["dedup_key"].as_str().unwrap();
    let resolve =
        json!({"routing_key": ROUTING_KEY, "event_action": "resolve", "dedup_key": dedup_key});
    assert_eq!(events[1], resolve);
}

on_both_engines!(a_channel_gets_only_its_own_alerts_and_two_replicas_send_each_once);

async fn a_channel_gets_only_its_own_alerts_and_two_replicas_send_each_once(engine: Engine) {
    let server = server_with(&["/all", "/critical", "/acme", "/other"]).await;
    let mut rig = rig(
        &server,
        "store.url = '${STORE}'
        queues.q.alerts = { warning = 3, critical = 6 }
        queues.other = { name = '${Q}.other', consume = false }
        routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', breaker.failures = 1 }]
        alerts.channels = [
            { kind = 'webhook', url = '${HOOKS}/all' },
            { kind = 'webhook', url = '${HOOKS}/critical', severity = 'critical' },
            { kind = 'webhook', url = '${HOOKS}/acme', partners = ['ACME'] },
            { kind = 'webhook', url = '${HOOKS}/other', queues = ['other'] },
        ]",
    )
    .await;
    let store = Database::new(engine, &rig).await;
    rig.env.push(("STORE", store.url()));
    let _hosts = [rig.start().await, rig.start().await];

    plant_letters(&rig, 3, "RIVAL").await;
    wait_for_posts(&server, "/all", 1).await;
    plant_letters(&rig, 3, "ACME").await;
    wait_for_posts(&server, "/all", 2).await;
    wait_for_posts(&server, "/acme", 1).await;
    for (partner, count) in [("RIVAL", 3), ("ACME", 4)] {
        let fail = json!({"reason": "timeout", "retry_after_ms": 3_600_000});
        rig.send([json!({"partner": partner, "fail": fail})]).await;
        wait_for_posts(&server, "/all", count).await;
    }

    let acme = wait_for_posts(&server, "/acme", 2).await;
    let expected = [
        "firing warning dead-letters ACME",
        "firing warning breaker ACME",
    ];
    assert_eq!(outline(&acme), expected);
    assert_has(acme[0]["text"].as_str().unwrap(), "ACME sent nonsense");
    assert!(!json!(acme).to_string().contains("RIVAL"), "{acme:?}");
    let critical = wait_for_posts(&server, "/critical", 1).await;
    assert_eq!(outline(&critical), ["firing critical dead-letters"]);
    let expected = [
        "firing warning dead-letters",
        "firing critical dead-letters",
        "firing warning breaker RIVAL",
        "firing warning breaker ACME",
    ];
    assert_eq!(outline(&posts(&server, "/all")), expected);
    assert_eq!(posts(&server, "/other"), [] as [Value; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_broker_is_reported_by_mail_and_channel_even_if_the_store_and_the_channel_are_lost_too()
 {
    let server = MockHttpServer::start().await;
    server.answer_from_now("/secret-path", 503);
    let broker = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    let store = Proxy::to(&new_postgres_store().await).await;
    let mut rig = rig(
        &server,
        "store.url = '${STORE}'
        mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
        [alerts]
        to = ['${Q}@example.com']
        broker_outage = '1s'
        channels = [{ kind = 'webhook', name = 'ops', url = '${HOOKS}/secret-path' }]",
    )
    .await;
    rig.env.extend([
        ("AMQP_URL", broker.url.clone()),
        ("STORE", store.url.clone()),
        ("SMTP", required_env("WHARFAGE_TEST_SMTP_URL")),
    ]);
    let host = rig.start().await;

    broker.set_up(false);
    store.set_up(false);
    mails_to(&rig.queue, 1).await;
    let failure = host.wait_for_health("channels", "degraded").await;
    assert_eq!(
        failure,
        "an alert did not reach ops: it answered 503 Service Unavailable"
    );
    broker.set_up(true);
    store.set_up(true);
    let mails = json!(mails_to(&rig.queue, 2).await);
    server.answer_from_now("/secret-path", 200);

    let expected = [
        "[Wharfage][CRITICAL] The broker is unreachable",
        "[Wharfage][RESOLVED] The broker is unreachable",
    ];
    assert_eq!(pluck(&mails, "/Subject"), expected);
    let mut told = eventually("the channel to hear the end", async || {
        let told = outline(&posts(&server, "/secret-path"));
        told.last()?.starts_with("resolved").then_some(told)
    })
    .await;
    told.dedup();
    assert_eq!(told, ["firing critical broker", "resolved critical broker"]);
    host.wait_for_health("channels", "healthy").await;
    assert!(!host.log().contains("secret-path"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_queue_is_reported_until_its_messages_move() {
    let server = server_with(&["/hook"]).await;
    let mut rig = rig(
        &server,
        "queues.nightly = { name = '${Q}.nightly', consume = false, alerts.stall = 'forever' }
        alerts = { stall = '1s', channels = [{ kind = 'webhook', url = '${HOOKS}/hook' }] }",
    )
    .await;
    rig.ok("topology apply");
    rig.send([json!({}), json!({})]).await;
    rig.amqp.publish(&rig.named("nightly"), ["{}"]).await;
    let host = rig.start_without_worker().await;

    let stalled = format!(
        "{} has stalled with 2 messages: it has no consumer",
        rig.queue
    );
    assert_eq!(host.wait_for_health("flow", "degraded").await, stalled);
    let overview = host.api("GET /api/overview", Value::Null).await;
    assert_eq!(pluck(&overview["problems"], "/kind"), ["stalled"]);
    assert_eq!(overview["problems"][0]["size"], "2 waiting messages");
    wait_for_posts(&server, "/hook", 1).await;
    rig.amqp.take(&rig.queue, 2).await;

    let told = wait_for_posts(&server, "/hook", 2).await;
    assert_eq!(
        outline(&told),
        ["firing critical stalled", "resolved critical stalled"]
    );
    host.wait_for_health("flow", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn webhooks_at_one_address_each_send_their_own_token() {
    let server = server_with(&["/hook"]).await;
    let mut rig = rig(
        &server,
        "alerts.warning = 1
        alerts.channels = [
            { kind = 'webhook', url = '${HOOKS}/hook', token = 'ACME', partners = ['ACME'] },
            { kind = 'webhook', url = '${HOOKS}/hook', token = 'RIVAL', partners = ['RIVAL'] },
        ]",
    )
    .await;
    let host = rig.start_without_worker().await;
    plant_letters(&rig, 1, "ACME").await;
    plant_letters(&rig, 1, "RIVAL").await;
    host.api(&rig.dlq_call("GET messages"), Value::Null).await;

    let posts = wait_for_posts(&server, "/hook", 2).await;

    for (post, request) in posts.iter().zip(server.requests()) {
        let expected = format!("Bearer {}", post["partner"].as_str().unwrap());
        assert_eq!(request.headers["authorization"], expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_test_command_tries_every_channel_and_names_each_that_fails() {
    let server = server_with(&["/pagerduty"]).await;
    server.answer("/slack", 404, &[], "no_service");
    let overlay = format!(
        "alerts.channels = [
            {{ kind = 'slack', url = '${{HOOKS}}/slack' }},
            {{ kind = 'pagerduty', url = '${{HOOKS}}/pagerduty', routing_key = '{ROUTING_KEY}' }},
        ]"
    );
    let rig = rig(&server, &overlay).await;

    let output = rig.run("alerts test", "");

    assert!(!output.ok);
    assert_has(output.stdout, "sent to pagerduty 2; it answered 202");
    assert_has(
        output.stderr,
        "slack 1 was not reached: it answered 404 Not Found: no_service",
    );
    let events = json!(posts(&server, "/pagerduty"));
    assert_eq!(pluck(&events, "/event_action"), ["trigger", "resolve"]);
    assert_has(
        rig.fails("alerts test --channel ops"),
        "no channel is named \"ops\"",
    );
}
