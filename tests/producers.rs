//! Tests with messages from other frameworks. Some come from the real client libraries. The others
//! copy the wire format of clients that cannot run here.

use std::io::Read;

use crate::support::*;

/// Makes a rig whose plugin describes each task that matches `task_type` in a message to `rig.out`.
/// `queue_config` is TOML for the table `queues.q`.
async fn echo_rig(task_type: &str, queue_config: &str) -> Rig {
    Rig::new(&format!(
        "[[routes]]
        queue = 'q'
        task_type = '{task_type}'
        handler = 'test'
        settings.echo = '${{Q}}.out'

        [queues.q]
        {queue_config}"
    ))
    .await
}

/// Publishes a message to the work queue, and returns the plugin's description of it.
async fn echo(rig: &Rig, body: &[u8], properties: BasicProperties) -> Value {
    rig.amqp.publish_to("", &rig.queue, body, properties).await;
    rig.amqp.take_one(&rig.out).await.json()
}

/// Refreshes the list of dead letters, and returns it.
async fn list_letters(host: &Host, rig: &Rig) -> Value {
    let call = rig.dlq_call("GET messages?refresh=true");
    host.api(&call, Value::Null).await["messages"].take()
}

/// Publishes two tasks with `send`. Returns the report from the first task's retry, and the dead
/// letter that the second task becomes.
async fn report_and_dead_letter(send: impl Fn(&Rig, &str)) -> (Value, Received) {
    let rig = Rig::new("").await;
    let _host = rig.start().await;
    let fails_once = json!({
        "type": "TEST",
        "report": rig.out,
        "fail": {"reason": "odd", "times": 1},
    });
    let always_fails = json!({"type": "TEST", "fail": {"reason": "odd"}});
    send(&rig, &fails_once.to_string());
    send(&rig, &always_fails.to_string());
    let report = rig.amqp.take_one(&rig.out).await.json();
    let letter = rig.amqp.take_one(&rig.dlq).await;
    (report, letter)
}

#[tokio::test(flavor = "multi_thread")]
async fn amqplibs_transient_message_with_no_id_is_dead_lettered_durably_with_its_header_types() {
    let url = required_env("WHARFAGE_TEST_AMQP_URL");
    let (seen, letter) = report_and_dead_letter(|rig, body| {
        run_producer("amqplib_client.js", &[&url, &rig.queue, body])
    })
    .await;

    assert_eq!(seen["headers"]["tiny"], "3");
    assert_eq!(seen["headers"]["ratio"], "0.5");
    assert_eq!(seen["headers"]["large"], "1099511627776");
    assert_eq!(seen["attempt"], 2);
    assert_eq!(letter.properties.delivery_mode(), &Some(2));
    assert_eq!(letter.properties.content_type(), &None);
    assert_eq!(
        letter.typed_header("tiny"),
        Some(&AMQPValue::ShortShortInt(3))
    );
    assert_eq!(
        letter.typed_header("binary"),
        Some(&AMQPValue::ByteArray(vec![0, 255].into()))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn pikas_header_types_are_read_and_kept() {
    let url = required_env("WHARFAGE_TEST_AMQP_URL");
    let (seen, letter) = report_and_dead_letter(|rig, body| {
        run_producer("pika_client.py", &[&url, &rig.queue, body])
    })
    .await;

    assert_eq!(seen["headers"]["small"], "7");
    assert_eq!(seen["headers"]["large"], "1099511627776");
    assert_eq!(seen["headers"]["price"], "12.50");
    assert_eq!(seen["headers"]["nested"], r#"{"list":[1,"two",true]}"#);
    assert_eq!(
        letter.typed_header("when"),
        Some(&AMQPValue::Timestamp(1_767_571_200))
    );
    assert_eq!(letter.typed_header("nothing"), Some(&AMQPValue::Void));
}

#[tokio::test(flavor = "multi_thread")]
async fn celerys_own_queue_is_adopted_and_its_tasks_are_routed_compressed_or_not() {
    let rig = echo_rig(
        "billing.*",
        "task_type_from = 'header:task'\nid_from = 'header:id'",
    )
    .await;
    let url = required_env("WHARFAGE_TEST_AMQP_URL");
    let send = || run_producer("celery_client.py", &[&url, &rig.queue]);
    // Celery declares the queue before the host does, and must still be able to use it afterwards.
    send();
    let _host = rig.start().await;
    send();

    let mut echoes: Vec<_> = rig
        .amqp
        .take(&rig.out, 4)
        .await
        .iter()
        .map(Received::json)
        .collect();
    echoes.sort_by_key(|echo| echo["id"].to_string());
    assert_eq!(
        pluck(&json!(echoes), "/id"),
        ["packed", "packed", "plain", "plain"]
    );
    for echo in echoes {
        assert_eq!(echo["type"], "billing.charge");
        assert_has(
            echo["start"].as_str().unwrap(),
            r#"[[17], {"currency": "PLN"}, {"#,
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn springs_encodings_and_type_header_are_understood() {
    let rig = echo_rig("com.acme.*", "task_type_from = 'header:__TypeId__'").await;
    let _host = rig.start().await;
    let body = br#"{"n":1}"#;
    let mut zlib = Vec::new();
    flate2::read::ZlibEncoder::new(&body[..], Default::default())
        .read_to_end(&mut zlib)
        .unwrap();
    for (encoding, sent) in [
        ("UTF-8", body.to_vec()),
        ("gzip, UTF-8", gzip(&body[..])),
        ("deflate:UTF-8", zlib),
    ] {
        let typed =
            BasicProperties::default().with_headers(table(json!({"__TypeId__": "com.acme.Order"})));
        let echo = echo(&rig, &sent, typed.with_content_encoding(encoding.into())).await;
        assert_eq!(echo["type"], "com.acme.Order", "{encoding}");
        assert_eq!(echo["start"], r#"{"n":1}"#, "{encoding}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn masstransit_cloudevents_and_a_byte_order_mark_are_routed_by_their_bodies() {
    for (selector, content_type, body) in [
        (
            "/messageType/0",
            "application/vnd.masstransit+json; charset=utf-8",
            r#"{"messageType": ["urn:order", "urn:base"]}"#,
        ),
        (
            "/type",
            "application/cloudevents+json; charset=utf-8",
            r#"{"specversion": "1.0", "type": "urn:order"}"#,
        ),
        (
            "/Type",
            "application/json",
            "\u{feff}{\"Type\": \"urn:order\"}",
        ),
    ] {
        let rig = echo_rig("urn:order", &format!("task_type_from = '{selector}'")).await;
        let _host = rig.start().await;
        let properties = BasicProperties::default().with_content_type(content_type.into());
        let echo = echo(&rig, body.as_bytes(), properties).await;
        assert_eq!(echo["size"], body.trim_start_matches('\u{feff}').len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_body_reaches_a_catch_all_route_and_one_message_id_on_two_messages_makes_two_tasks() {
    const SECONDS_PER_DAY: i64 = 86_400;
    let rig = echo_rig("*", "").await;
    let host = rig.start().await;
    let mut ids = std::collections::BTreeSet::new();
    // The first two timestamps are a day old, in seconds and in milliseconds. The others are no
    // real time, and must add no lag.
    for (body, timestamp) in [
        (&b""[..], now_ms() / 1000 - SECONDS_PER_DAY),
        (b"\x00\xff", now_ms() - 1000 * SECONDS_PER_DAY),
        (b"[1]", -1),
        (b"7", -1),
    ] {
        let properties = BasicProperties::default()
            .with_message_id("same".into())
            .with_timestamp(timestamp as u64);
        let echo = echo(&rig, body, properties).await;
        assert_eq!(echo["start"], body.escape_ascii().to_string());
        assert!(ids.insert(echo["id"].to_string()));
    }
    let metrics = host.get("/metrics").await.1;
    let lag = metrics
        .lines()
        .find(|line| line.starts_with("wharfage_lag_seconds_sum"))
        .unwrap();
    let days = lag.rsplit(' ').next().unwrap().parse::<f64>().unwrap() / SECONDS_PER_DAY as f64;
    assert_eq!(
        days.round(),
        2.0,
        "seconds and milliseconds each give a day: {lag}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_number_in_a_header_counts_at_any_width_and_as_text() {
    let rig = Rig::new(
        "routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', when.'header:v' = 2 }]",
    )
    .await;
    let _host = rig.start().await;
    use AMQPValue::*;
    for two in [
        ShortShortInt(2),
        ShortShortUInt(2),
        ShortInt(2),
        ShortUInt(2),
        LongInt(2),
        LongUInt(2),
        LongLongInt(2),
        Double(2.0),
        LongString("2".into()),
    ] {
        let mut headers = table(json!({}));
        headers
            .insert("v".into(), two.clone())
            .insert("x-retries".into(), two.clone());
        let body = json!({"type": "TEST", "report": rig.out}).to_string();
        let properties = BasicProperties::default().with_headers(headers);
        let report = echo(&rig, body.as_bytes(), properties).await;
        // The route matched `v`, and the two earlier retries make this the third attempt.
        assert_eq!(report["attempt"], 3, "{two:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn json_in_a_declared_charset_reaches_the_plugin_as_utf_8_and_other_text_as_it_is() {
    let rig = echo_rig("*", "").await;
    let _host = rig.start().await;
    let with_content_type =
        |content_type: &str| BasicProperties::default().with_content_type(content_type.into());
    let latin = b"{\"type\":\"Andr\xe9\"}";

    // The content type names the charset.
    let properties = with_content_type("application/json; charset=\"ISO-8859-1\"");
    let seen = echo(&rig, latin, properties).await;
    assert_eq!(seen["type"], "André");
    assert_eq!(
        seen["properties"]["content-type"],
        "application/json; charset=\"utf-8\""
    );

    // The content encoding names the charset, as it does for Spring.
    let properties =
        with_content_type("application/json").with_content_encoding("gzip, windows-1252".into());
    let seen = echo(&rig, &gzip(&latin[..]), properties).await;
    assert_eq!(seen["type"], "André");
    assert_eq!(seen["properties"]["content-encoding"], "gzip, UTF-8");

    // The body claims to be ASCII, but is really UTF-8.
    let properties = with_content_type("application/json; charset=us-ascii");
    let seen = echo(&rig, "{\"type\":\"André\"}".as_bytes(), properties).await;
    assert_eq!(seen["type"], "André");

    // Text that is not JSON is left as it is.
    let ndjson = "application/x-ndjson; charset=ISO-8859-1";
    let seen = echo(&rig, b"1\n\"\xe9\"", with_content_type(ndjson)).await;
    assert_eq!(seen["size"], 5);
    assert_eq!(seen["properties"]["content-type"], ndjson);

    // A body that cannot be decoded is dead-lettered unchanged.
    let celery_bzip2 =
        BasicProperties::default().with_headers(table(json!({"compression": "application/x-bz2"})));
    for (properties, code, words) in [
        (
            with_content_type("application/json; charset=IBM037"),
            "bad_charset",
            "\"IBM037\"",
        ),
        (
            with_content_type("application/json; charset=Shift_JIS"),
            "bad_charset",
            "not valid Shift_JIS",
        ),
        (
            with_content_type("application/json").with_content_encoding("zstd".into()),
            "bad_compression",
            "compressed with zstd",
        ),
        (celery_bzip2, "bad_compression", "compressed with bzip2"),
    ] {
        rig.amqp.publish_to("", &rig.queue, latin, properties).await;
        let letter = rig.amqp.take_one(&rig.dlq).await;
        assert_eq!(
            letter.category_and_code(),
            format!("validation host.{code}")
        );
        assert_eq!(letter.body, latin);
        assert_has(letter.reason(), words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_takes_the_type_that_it_names_and_its_metrics_name_it_exactly() {
    let types = [
        r"urn:message:MassTransit:Fault[[Shop:OrderPlaced]]",
        r"Fault[[Shop:Order-Placed]]",
        r"App\Message\Order[]",
    ];
    let route = |name| format!("{{ queue = 'q', task_type = '{name}', handler = 'test' }}");
    let rig = Rig::new(&format!("routes = [{}]", types.map(route).join(", "))).await;
    let host = rig.start().await;
    rig.send(types.map(|name| json!({"type": name}))).await;
    wait_until("each to be settled", async || {
        host.events("done").len() + host.events("dead-lettered").len() == 3
    })
    .await;
    assert_eq!(host.events("done").len(), 3);
    assert_has(
        host.get("/metrics").await.1,
        r#"task="App\\Message\\Order[]""#,
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_dramatiq_rejected_or_masstransit_skipped_has_a_reason() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    let rejected = json!({"x-death": [{"reason": "rejected", "queue": "default", "count": 1}]});
    let traceback = concat!(
        "Traceback (most recent call last):\n",
        "  File \"connection.py\", line 1, in run\n",
        "    run()\n",
        "KeyError: 7\n",
    );
    rig.put_dead_letters([
        (json!({"options": {"traceback": traceback}}), rejected),
        (json!({}), json!({"MT-Reason": "dead-letter"})),
    ])
    .await;

    let letters = list_letters(&host, &rig).await;

    let reasons = pluck(&letters, "/errorMessage");
    for reason in [
        "KeyError: 7",
        "MassTransit skipped it, because no consumer takes its type",
    ] {
        assert!(reasons.contains(&reason.into()), "{reasons:?}");
    }
    assert_eq!(pluck(&letters, "/category"), ["unknown"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reason_and_time_are_read_from_each_frameworks_error_queue() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    let symfony = |stamp| format!(r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\{stamp}");
    let with_times = [
        json!({"MT-Fault-Message": "why", "MT-Fault-Timestamp": "2026-01-05T10:06:20.1234567Z"}),
        json!({
            "NServiceBus.ExceptionInfo.Message": "why",
            "NServiceBus.TimeOfFailure": "2026-01-05 10:06:20:123456 Z",
        }),
        json!({"exception-message": "why", "failed-at": "1767607580123"}),
        json!({
            "retry_info":
                r#"{"error_message": "why", "failed_at": "2026-01-05T11:06:20.123+01:00"}"#,
        }),
        json!({
            symfony("ErrorDetailsStamp"):
                r#"[{"exceptionMessage": "before"}, {"exceptionMessage": "why"}]"#,
            symfony("RedeliveryStamp"): r#"[{"redeliveredAt": "2026-01-05T10:06:20.123+00:00"}]"#,
        }),
    ];
    let without_times = [
        json!({"rbs2-error-details": "why"}),
        json!({"cap-exception": "why"}),
        json!({"reason_poisoned": "why"}),
        json!({"rascal": {"error": {"message": "why"}}}),
        json!({"MT-Fault-Message": "", "MT-Fault-ExceptionType": "why"}),
    ];
    rig.put_dead_letters(
        with_times
            .into_iter()
            .chain(without_times)
            .map(|headers| (json!({}), headers)),
    )
    .await;
    // EasyNetQ puts the reason and the time in the body, and not in headers.
    let easynetq =
        BasicProperties::default().with_type("EasyNetQ.SystemMessages.Error, EasyNetQ".into());
    rig.amqp
        .publish_to(
            "",
            &rig.dlq,
            br#"{"Exception": "why", "DateTime": "2026-01-05T10:06:20.123Z"}"#,
            easynetq,
        )
        .await;

    let letters = list_letters(&host, &rig).await;
    assert_eq!(pluck(&letters, "/errorMessage"), ["why"; 11]);
    // The list has the newest first, so the five letters with no time of their own lead it.
    assert_eq!(
        pluck(&letters, "/enqueuedAt")[5..],
        ["2026-01-05T10:06:20.123Z"; 6]
    );

    // An older version could not read these reasons. A refresh corrects the catalogue that it left.
    drop(host);
    Database::Sqlite(rig.path("state/wharfage.db"))
        .rows("UPDATE wharfage_letters SET reason = 'gave no reason'")
        .await;
    let restarted = Host::spawn(rig.command("run --only api")).await;
    let letters = list_letters(&restarted, &rig).await;
    assert_eq!(pluck(&letters, "/errorMessage"), ["why"; 11]);
}
