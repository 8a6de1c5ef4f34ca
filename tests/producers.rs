//! What real clients send, and the wire forms of those that do not run here.

use std::io::Read;

use crate::support::*;

/// Every message of a type that starts so is echoed to `out`.
async fn echoing(task_type: &str, queue: &str) -> Rig {
    let route = format!(
        "{{ queue = 'q', task_type = '{task_type}', handler = 'test', settings.echo = '${{Q}}.out' }}"
    );
    Rig::new(&format!("routes = [{route}]\n[queues.q]\n{queue}")).await
}

async fn echo(rig: &Rig, body: &[u8], properties: BasicProperties) -> Value {
    rig.amqp.publish_to("", &rig.queue, body, properties).await;
    rig.amqp.take_one(&rig.out).await.json()
}

/// A task that fails once, and on its retry reports what it sees. Then one that is parked.
async fn retried_and_parked(send: impl Fn(&Rig, &str)) -> (Value, Received) {
    let rig = Rig::new("").await;
    let _host = rig.start().await;
    send(
        &rig,
        &json!({"type": "TEST", "report": rig.out, "fail": {"reason": "odd", "times": 1}})
            .to_string(),
    );
    send(
        &rig,
        &json!({"type": "TEST", "fail": {"reason": "odd"}}).to_string(),
    );
    (
        rig.amqp.take_one(&rig.out).await.json(),
        rig.amqp.take_one(&rig.dlq).await,
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn amqplibs_transient_message_with_no_id_is_retried_and_parked_durably_with_its_header_types()
{
    let url = from_script("WHARFAGE_TEST_AMQP_URL");
    let (seen, letter) =
        retried_and_parked(|rig, body| produce("amqplib_client.js", &[&url, &rig.queue, body]))
            .await;

    let headers = ["tiny", "ratio", "large"].map(|name| seen["headers"][name].clone());
    assert_eq!(
        (headers, &seen["attempt"]),
        (["3", "0.5", "1099511627776"].map(Value::from), &json!(2))
    );
    assert_eq!(
        (
            letter.properties.delivery_mode(),
            letter.properties.content_type()
        ),
        (&Some(2), &None)
    );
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
    let url = from_script("WHARFAGE_TEST_AMQP_URL");
    let (seen, letter) =
        retried_and_parked(|rig, body| produce("pika_client.py", &[&url, &rig.queue, body])).await;

    let headers = ["small", "large", "price", "nested"].map(|name| seen["headers"][name].clone());
    assert_eq!(
        headers,
        ["7", "1099511627776", "12.50", r#"{"list":[1,"two",true]}"#]
    );
    assert_eq!(
        letter.typed_header("when"),
        Some(&AMQPValue::Timestamp(1_767_571_200))
    );
    assert_eq!(letter.typed_header("nothing"), Some(&AMQPValue::Void));
}

#[tokio::test(flavor = "multi_thread")]
async fn celerys_own_queue_is_adopted_and_its_tasks_are_routed_compressed_or_not() {
    let rig = echoing(
        "billing.*",
        "task_type_from = 'header:task'\nid_from = 'header:id'",
    )
    .await;
    let send = || {
        produce(
            "celery_client.py",
            &[&from_script("WHARFAGE_TEST_AMQP_URL"), &rig.queue],
        )
    };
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
        each(&json!(echoes), "/id"),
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
    let rig = echoing("com.acme.*", "task_type_from = 'header:__TypeId__'").await;
    let _host = rig.start().await;
    let (body, mut zlib) = (br#"{"n":1}"#, Vec::new());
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
        assert_eq!(
            (&echo["type"], &echo["start"]),
            (&json!("com.acme.Order"), &json!(r#"{"n":1}"#)),
            "{encoding}"
        );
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
        let rig = echoing("urn:order", &format!("task_type_from = '{selector}'")).await;
        let _host = rig.start().await;
        let echo = echo(
            &rig,
            body.as_bytes(),
            BasicProperties::default().with_content_type(content_type.into()),
        )
        .await;
        assert_eq!(echo["size"], body.trim_start_matches('\u{feff}').len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_body_reaches_a_catch_all_route_and_one_message_id_on_two_messages_makes_two_tasks() {
    const DAY: i64 = 86_400;
    let rig = echoing("*", "").await;
    let host = rig.start().await;
    let mut ids = std::collections::BTreeSet::new();
    for (body, timestamp) in [
        (&b""[..], now_ms() / 1000 - DAY),
        (b"\x00\xff", now_ms() - 1000 * DAY),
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
    let days = lag.rsplit(' ').next().unwrap().parse::<f64>().unwrap() / DAY as f64;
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
        assert_eq!(
            echo(
                &rig,
                body.as_bytes(),
                BasicProperties::default().with_headers(headers)
            )
            .await["attempt"],
            3,
            "{two:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn json_in_a_declared_charset_reaches_the_plugin_as_utf_8_and_other_text_as_it_is() {
    let rig = echoing("*", "").await;
    let _host = rig.start().await;
    let typed =
        |content_type: &str| BasicProperties::default().with_content_type(content_type.into());
    let latin = b"{\"type\":\"Andr\xe9\"}";

    let seen = echo(
        &rig,
        latin,
        typed("application/json; charset=\"ISO-8859-1\""),
    )
    .await;
    assert_eq!(
        [&seen["type"], &seen["properties"]["content-type"]],
        ["André", "application/json; charset=\"utf-8\""]
    );
    let seen = echo(
        &rig,
        &gzip(&latin[..]),
        typed("application/json").with_content_encoding("gzip, windows-1252".into()),
    )
    .await;
    assert_eq!(
        [&seen["type"], &seen["properties"]["content-encoding"]],
        ["André", "gzip, UTF-8"]
    );
    let seen = echo(
        &rig,
        "{\"type\":\"André\"}".as_bytes(),
        typed("application/json; charset=us-ascii"),
    )
    .await;
    assert_eq!(seen["type"], "André");
    let seen = echo(
        &rig,
        b"1\n\"\xe9\"",
        typed("application/x-ndjson; charset=ISO-8859-1"),
    )
    .await;
    assert_eq!(
        (&seen["size"], &seen["properties"]["content-type"]),
        (
            &json!(5),
            &json!("application/x-ndjson; charset=ISO-8859-1")
        )
    );

    let celerys =
        BasicProperties::default().with_headers(table(json!({"compression": "application/x-bz2"})));
    for (properties, code, words) in [
        (
            typed("application/json; charset=IBM037"),
            "bad_charset",
            "\"IBM037\"",
        ),
        (
            typed("application/json; charset=Shift_JIS"),
            "bad_charset",
            "not valid Shift_JIS",
        ),
        (
            typed("application/json").with_content_encoding("zstd".into()),
            "bad_compression",
            "compressed with zstd",
        ),
        (celerys, "bad_compression", "compressed with bzip2"),
    ] {
        rig.amqp.publish_to("", &rig.queue, latin, properties).await;
        let letter = rig.amqp.take_one(&rig.dlq).await;
        assert_eq!(
            (letter.kind(), &letter.body[..]),
            (format!("validation host.{code}"), &latin[..])
        );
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
    until("each to be settled", async || {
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
    let traceback = "Traceback (most recent call last):\n  File \"connection.py\", line 1, in run\n    run()\nKeyError: 7\n";
    rig.plant([
        (json!({"options": {"traceback": traceback}}), rejected),
        (json!({}), json!({"MT-Reason": "dead-letter"})),
    ])
    .await;

    let letters = host
        .api(&rig.on_dlq("GET messages?refresh=true"), Value::Null)
        .await["messages"]
        .take();

    let reasons = each(&letters, "/errorMessage");
    for reason in [
        "KeyError: 7",
        "MassTransit skipped it, because no consumer takes its type",
    ] {
        assert!(reasons.contains(&reason.into()), "{reasons:?}");
    }
    assert_eq!(each(&letters, "/category"), ["unknown"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reason_and_time_are_read_from_each_frameworks_error_queue() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    let symfony = |stamp| format!(r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\{stamp}");
    let with_times = [
        json!({"MT-Fault-Message": "why", "MT-Fault-Timestamp": "2026-01-05T10:06:20.1234567Z"}),
        json!({"NServiceBus.ExceptionInfo.Message": "why", "NServiceBus.TimeOfFailure": "2026-01-05 10:06:20:123456 Z"}),
        json!({"exception-message": "why", "failed-at": "1767607580123"}),
        json!({"retry_info": r#"{"error_message": "why", "failed_at": "2026-01-05T11:06:20.123+01:00"}"#}),
        json!({
            symfony("ErrorDetailsStamp"): r#"[{"exceptionMessage": "before"}, {"exceptionMessage": "why"}]"#,
            symfony("RedeliveryStamp"): r#"[{"redeliveredAt": "2026-01-05T10:06:20.123+00:00"}]"#,
        }),
    ];
    let without = [
        json!({"rbs2-error-details": "why"}),
        json!({"cap-exception": "why"}),
        json!({"reason_poisoned": "why"}),
        json!({"rascal": {"error": {"message": "why"}}}),
        json!({"MT-Fault-Message": "", "MT-Fault-ExceptionType": "why"}),
    ];
    rig.plant(
        with_times
            .into_iter()
            .chain(without)
            .map(|headers| (json!({}), headers)),
    )
    .await;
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
    let list = async |host: &Host| {
        host.api(&rig.on_dlq("GET messages?refresh=true"), Value::Null)
            .await["messages"]
            .take()
    };

    let letters = list(&host).await;
    assert_eq!(each(&letters, "/errorMessage"), ["why"; 11]);
    assert_eq!(
        each(&letters, "/enqueuedAt")[5..],
        ["2026-01-05T10:06:20.123Z"; 6]
    );

    // A catalogue from a version that could not read them is corrected.
    drop(host);
    Database::Sqlite(rig.path("state/wharfage.db"))
        .rows("UPDATE wharfage_letters SET reason = 'gave no reason'")
        .await;
    assert_eq!(
        each(
            &list(&Host::spawn(rig.command("run --only api")).await).await,
            "/errorMessage"
        ),
        ["why"; 11]
    );
}
