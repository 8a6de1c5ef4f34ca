//! Tests of the HTTP API's tokens, errors, health and metrics.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_guarded_route_refuses_a_missing_or_wrong_token_and_each_changing_one_a_viewers() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    rig.put_dead_letters([(json!(1), json!({}))]).await;
    let document = host.api("GET /api/openapi.json", Value::Null).await;
    let mut open = Vec::new();
    let mut guarded = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let call = format!("{} {path}", method.to_uppercase());
            // In OpenAPI, an empty security requirement means that a route needs no token.
            if operation["security"] == json!([{}]) {
                open.push(call);
            } else {
                guarded.push(call);
            }
        }
    }
    guarded.push("GET /api/openapi.json".to_owned());
    assert_eq!(
        open,
        [
            "GET /api/health",
            "GET /api/sign-in",
            "POST /api/sign-in/begin",
            "POST /api/sign-in/finish",
            "GET /live",
            "GET /metrics",
            "GET /ready",
            "GET /serving"
        ]
    );
    assert_eq!(guarded.len(), 56);
    for token in ["admin-toke", "admin-token2"] {
        assert_eq!(host.status_for(token).await, 401, "{token}");
    }

    for call in guarded {
        let call = call
            .replace("{queue}", &rig.queue)
            .replace("{id}", "x")
            .replace("{plugin}", "test")
            .replace("archive/file", "archive/file?file=x.json");
        let status = async |token| host.request(&call, token, json!({"confirm": true})).await.0;
        for token in [None, Some("")] {
            assert_eq!(status(token).await, 401, "{call} with {token:?}");
        }
        // This many wrong tokens pass the limit, after which the status is 429.
        assert!([401, 429].contains(&status(Some("wrong")).await), "{call}");
        let viewer_status = status(Some(VIEWER)).await;
        if call == "POST /api/sign-out" {
            assert_eq!(viewer_status, 200);
        } else if !call.starts_with("GET") {
            assert_eq!(viewer_status, 403, "{call}");
        } else if call.ends_with("/test/configuration") {
            // The configuration is known before any plugin is loaded.
            assert_eq!(viewer_status, 200);
        } else if call.contains("/api/plugins") {
            // This host has loaded no plugin.
            assert_eq!(viewer_status, 503, "{call}");
        } else {
            assert!(
                [200, 404].contains(&viewer_status),
                "{call}: {viewer_status}"
            );
        }
    }
    for path in [
        "/api/health",
        "/live",
        "/metrics",
        "/ready",
        "/",
        "/dlq-monitor.html",
        "/dashboard/main.js",
    ] {
        assert_eq!(host.get(path).await.0, 200, "{path}");
    }
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(1));

    // Every schema that the document refers to is defined in it.
    let text = document.to_string();
    for reference in text.split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(
            document["components"]["schemas"].get(name).is_some(),
            "{name} is not defined"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_gets_a_code_and_its_cause_and_changes_nothing() {
    let mut rig = Rig::new("limits.api_request = '1KiB'").await;
    let host = rig.start_without_worker().await;
    rig.put_dead_letters([(json!(1), json!({}))]).await;
    for (call, body, status_and_code, cause) in [
        (
            format!("GET /api/dlq/{}/stats", rig.dlq),
            Value::Null,
            "404 unknown_queue",
            "only t",
        ),
        (
            "GET /api/nothing".into(),
            Value::Null,
            "404 not_found",
            "/api/nothing",
        ),
        (
            rig.dlq_call("GET messages/abc"),
            Value::Null,
            "404 unknown_letter",
            "abc",
        ),
        (
            rig.dlq_call("GET purge"),
            Value::Null,
            "405 wrong_method",
            "GET",
        ),
        (
            rig.dlq_call("GET messages?limit=-1"),
            Value::Null,
            "400 invalid_request",
            "limit",
        ),
        (
            rig.dlq_call("GET messages?since=yesterday"),
            Value::Null,
            "400 invalid_request",
            "\"yesterday\" is not a time",
        ),
        (
            rig.dlq_call("POST retryAll?maxMessages=0"),
            Value::Null,
            "400 invalid_request",
            "JSON body",
        ),
        (
            rig.dlq_call("POST retryAll"),
            json!({"max": 0}),
            "400 invalid_request",
            "unknown field `max`",
        ),
        (
            rig.dlq_call("POST process"),
            json!({"dryRun": "yes"}),
            "400 invalid_request",
            "dryRun",
        ),
        (
            rig.dlq_call("POST retryByPosition"),
            json!({"startPosition": 1, "endPosition": 0}),
            "400 invalid_request",
            "before startPosition",
        ),
        (
            rig.dlq_call("POST retry"),
            json!({"ids": ["x".repeat(2000)]}),
            "413 too_large",
            "limits.api_request",
        ),
        (
            rig.dlq_call("DELETE purge"),
            json!([true]),
            "400 invalid_request",
            "JSON object",
        ),
        (
            rig.dlq_call("DELETE purge"),
            json!({"confirm": false}),
            "400 not_confirmed",
            "confirm",
        ),
    ] {
        let refusal = host.api_error(&call, body).await;
        assert!(
            refusal.starts_with(status_and_code) && refusal.contains(cause),
            "{call}: {refusal}"
        );
    }
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_tokens_the_first_start_writes_one_that_only_its_owner_can_read() {
    let mut rig = Rig::new("admin.tokens = []").await;
    let mut host = rig.start_without_worker().await;
    let file = rig.path("state/admin.token");
    let token = std::fs::read_to_string(&file).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(token.trim().len(), 48);
    assert_has(host.log(), "state/admin.token");
    assert!(!host.log().contains(token.trim()));
    host.stop().await;
    assert_has(rig.fails("dlq stats"), "cannot reach the host");

    let _host = rig.start_without_worker().await;

    // The second start keeps the token, and a command finds it in the file.
    assert_eq!(std::fs::read_to_string(&file).unwrap(), token);
    assert_eq!(rig.ok("dlq list q"), "no dead letters\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn health_counts_the_letters_that_another_replicas_scan_holds_before_they_are_catalogued() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    // The test holds the queue's lock, as another replica would, so the host cannot scan the queue.
    let channel = rig.amqp.channel.clone();
    let exclusive = lapin::options::QueueDeclareOptions::exclusive();
    channel
        .queue_declare(
            format!("{}.lock", rig.dlq).into(),
            exclusive,
            Default::default(),
        )
        .await
        .unwrap();
    rig.put_dead_letters((0..50).map(|n| (json!(n), json!({}))))
        .await;
    let host = rig.start_without_worker().await;
    host.wait_for_health("dlq", "unhealthy").await;

    // The broker leaves unacknowledged letters out of the queue's depth.
    let _scan = channel
        .basic_consume(
            (&*rig.dlq).into(),
            "".into(),
            Default::default(),
            Default::default(),
        )
        .await;
    rig.amqp.wait_for_depth(&rig.dlq, 0).await;

    let count = async || host.health().await["components"]["dlq"]["messageCount"].as_u64();
    assert_eq!(eventually("the depth", count).await, 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn health_follows_the_thresholds_and_a_full_queue_fails_no_probe() {
    let rig =
        Rig::new("queues.calm = { name = '${Q}.calm', consume = false, retention = 'forever' }")
            .await;
    let host = rig.start().await;
    let mut planted = 0;
    for (letters, status) in [
        (19, "healthy"),
        (20, "degraded"),
        (49, "degraded"),
        (50, "unhealthy"),
    ] {
        rig.put_dead_letters((planted..letters).map(|n| (json!(n), json!({}))))
            .await;
        planted = letters;

        let health = eventually("a reading", async || {
            Some(host.health().await)
                .filter(|health| health["components"]["dlq"]["messageCount"] == letters)
        })
        .await;

        let dlq = &health["components"]["dlq"];
        assert_eq!(health["overall"], status, "{health}");
        assert_eq!(dlq["status"], status, "{health}");
        assert_eq!(dlq["threshold"], 20);
        assert_eq!(dlq["critical"], 50);
        assert_eq!(dlq["consumerEnabled"], false);
        assert_eq!(dlq["retentionDays"], 365);
        assert_eq!(dlq["queueName"], rig.dlq);
        // The queue that keeps its letters for ever reports null.
        let mut retention_days = pluck(&dlq["queues"], "/retentionDays");
        retention_days.sort_by_key(Value::is_null);
        assert_eq!(retention_days, [json!(365), Value::Null]);
    }
    assert_eq!(host.get("/live").await.0, 200);
    assert_eq!(host.get("/ready").await.0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_broker_down_health_says_so_and_the_catalogue_is_still_listed() {
    let mut rig = Rig::new("").await;
    let proxy = Proxy::to(&rig.env[0].1).await;
    rig.env[0].1 = proxy.url.clone();
    let host = rig.start_without_worker().await;
    rig.put_dead_letters([(json!(1), json!({}))]).await;
    assert_eq!(rig.json("dlq list q")["total"], 1);

    proxy.set_up(false);

    host.wait_for_health("broker", "unhealthy").await;
    let list = rig.json("dlq list q");
    assert_eq!(list["total"], 1, "{list}");
    assert!(list["warning"].is_string(), "{list}");
    assert!(list["asOf"].is_string(), "{list}");
    assert_has(
        host.api_error(&rig.dlq_call("POST retryAll"), Value::Null)
            .await,
        "503 broker_unavailable",
    );
    proxy.set_up(true);
    host.wait_for_health("broker", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn health_does_not_wait_for_a_broker_that_never_answers() {
    let mut rig = Rig::new("").await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    rig.env[0].1 = format!(
        "amqp://{}?connection_timeout=3600000",
        silent.local_addr().unwrap()
    );
    let host = Host::spawn(rig.command("run --only api")).await;

    assert_eq!(
        host.wait_for_health("broker", "unhealthy").await,
        "no answer within 700ms"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_what_happened_under_labels_that_no_message_can_choose() {
    let rig = Rig::new("").await;
    let host = Host::spawn(rig.command("run --only worker")).await;
    host.wait_until_ready().await;
    // This message claims to be 100 seconds old, which the lag histogram must show.
    let properties = BasicProperties::default().with_timestamp(now_ms() as u64 / 1000 - 100);
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            json!({"type": "TEST", "report": rig.out})
                .to_string()
                .as_bytes(),
            properties,
        )
        .await;
    rig.send([
        json!({"fail": {"reason": "timeout"}}),
        json!({"type": "NEVER-A-LABEL"}),
    ])
    .await;
    host.wait_for("dead-lettered", 2).await;
    let depth = format!(
        "wharfage_queue_messages{{queue=\"{}\",name=\"{}\",role=\"dead-letter\"}} 2",
        rig.queue, rig.dlq
    );

    let metrics = eventually("a depth reading", async || {
        Some(host.get("/metrics").await.1).filter(|metrics| metrics.contains(&depth))
    })
    .await;

    let route = format!("queue=\"{}\",task=\"TEST\",plugin=\"test\"", rig.queue);
    for line in [
        format!("wharfage_messages_total{{{route},outcome=\"done\"}} 1"),
        format!(
            "wharfage_messages_total{{queue=\"{}\",task=\"\",plugin=\"\",\
             outcome=\"dead_lettered\"}} 1",
            rig.queue
        ),
        format!("wharfage_failures_total{{{route},category=\"transient\"}} 3"),
        format!("wharfage_retries_total{{{route}}} 2"),
        format!("wharfage_handler_seconds_count{{{route}}} 4"),
        format!(
            "wharfage_lag_seconds_bucket{{le=\"81.0\",queue=\"{}\"}} 0",
            rig.queue
        ),
        format!("wharfage_lag_seconds_count{{queue=\"{}\"}} 1", rig.queue),
        "wharfage_capability_calls_total{plugin=\"test\",capability=\"publish\",\
         result=\"granted\"} 1"
            .into(),
        "wharfage_plugin_memory_bytes_count{plugin=\"test\"} 4".into(),
    ] {
        assert_has(&metrics, &format!("{line}\n"));
    }
    assert!(!metrics.contains("NEVER"));
    // A host that runs only the worker serves metrics, but not the rest of the API.
    assert_has(
        host.api_error("GET /api/queues", Value::Null).await,
        "404 not_found",
    );
}
