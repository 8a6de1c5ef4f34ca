//! What real clients send, and the wire forms of those that do not run here.

use std::io::Read;

use crate::support::*;

/// Every message of a type that starts so is echoed to `out`.
async fn echoing(task_type: &str, queue: &str) -> Rig {
    let route = format!("{{ queue = 'q', task_type = '{task_type}', handler = 'test', settings.echo = '${{Q}}.out' }}");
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
    send(&rig, &json!({"type": "TEST", "report": rig.out, "fail": {"reason": "odd", "times": 1}}).to_string());
    send(&rig, &json!({"type": "TEST", "fail": {"reason": "odd"}}).to_string());
    (rig.amqp.take_one(&rig.out).await.json(), rig.amqp.take_one(&rig.dlq).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn amqplibs_transient_message_with_no_id_is_retried_and_parked_durably_with_its_header_types() {
    let url = from_script("WHARFAGE_TEST_AMQP_URL");
    let (seen, letter) = retried_and_parked(|rig, body| produce("amqplib_client.js", &[&url, &rig.queue, body])).await;

    let headers = ["tiny", "ratio", "large"].map(|name| seen["headers"][name].clone());
    assert_eq!((headers, &seen["attempt"]), (["3", "0.5", "1099511627776"].map(Value::from), &json!(2)));
    assert_eq!((letter.properties.delivery_mode(), letter.properties.content_type()), (&Some(2), &None));
    assert_eq!(letter.typed_header("tiny"), Some(&AMQPValue::ShortShortInt(3)));
    assert_eq!(letter.typed_header("binary"), Some(&AMQPValue::ByteArray(vec![0, 255].into())));
}

#[tokio::test(flavor = "multi_thread")]
async fn pikas_header_types_are_read_and_kept() {
    let url = from_script("WHARFAGE_TEST_AMQP_URL");
    let (seen, letter) = retried_and_parked(|rig, body| produce("pika_client.py", &[&url, &rig.queue, body])).await;

    let headers = ["small", "large", "price", "nested"].map(|name| seen["headers"][name].clone());
    assert_eq!(headers, ["7", "1099511627776", "12.50", r#"{"list":[1,"two",true]}"#]);
    assert_eq!(letter.typed_header("when"), Some(&AMQPValue::Timestamp(1_767_571_200)));
    assert_eq!(letter.typed_header("nothing"), Some(&AMQPValue::Void));
}

#[tokio::test(flavor = "multi_thread")]
async fn celerys_own_queue_is_adopted_and_its_tasks_are_routed_compressed_or_not() {
    let rig = echoing("billing.*", "task_type_from = 'header:task'\nid_from = 'header:id'").await;
    let send = || produce("celery_client.py", &[&from_script("WHARFAGE_TEST_AMQP_URL"), &rig.queue]);
    send();
    let _host = rig.start().await;
    send();

    let mut echoes: Vec<_> = rig.amqp.take(&rig.out, 4).await.iter().map(Received::json).collect();
    echoes.sort_by_key(|echo| echo["id"].to_string());
    assert_eq!(each(&json!(echoes), "/id"), ["packed", "packed", "plain", "plain"]);
    for echo in echoes {
        assert_eq!(echo["type"], "billing.charge");
        assert_has(echo["start"].as_str().unwrap(), r#"[[17], {"currency": "PLN"}, {"#);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn springs_encodings_and_type_header_are_understood() {
    let rig = echoing("com.acme.*", "task_type_from = 'header:__TypeId__'").await;
    let _host = rig.start().await;
    let (body, mut zlib) = (br#"{"n":1}"#, Vec::new());
    flate2::read::ZlibEncoder::new(&body[..], Default::default()).read_to_end(&mut zlib).unwrap();
    for (encoding, sent) in [("UTF-8", body.to_vec()), ("gzip, UTF-8", gzip(&body[..])), ("deflate:UTF-8", zlib)] {
        let typed = BasicProperties::default().with_headers(table(json!({"__TypeId__": "com.acme.Order"})));
        let echo = echo(&rig, &sent, typed.with_content_encoding(encoding.into())).await;
        assert_eq!((&echo["type"], &echo["start"]), (&json!("com.acme.Order"), &json!(r#"{"n":1}"#)), "{encoding}");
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
        ("/type", "application/cloudevents+json; charset=utf-8", r#"{"specversion": "1.0", "type": "urn:order"}"#),
        ("/Type", "application/json", "\u{feff}{\"Type\": \"urn:order\"}"),
    ] {
        let rig = echoing("urn:order", &format!("task_type_from = '{selector}'")).await;
        let _host = rig.start().await;
        let echo = echo(&rig, body.as_bytes(), BasicProperties::default().with_content_type(content_type.into())).await;
        assert_eq!(echo["size"], body.trim_start_matches('\u{feff}').len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_body_reaches_a_catch_all_route_and_one_message_id_on_two_messages_makes_two_tasks() {
    const DAY: i64 = 86_400;
    let rig = echoing("*", "").await;
    let host = rig.start().await;
    let mut ids = std::collections::BTreeSet::new();
    for (body, timestamp) in
        [(&b""[..], now_ms() / 1000 - DAY), (b"\x00\xff", now_ms() - 1000 * DAY), (b"[1]", -1), (b"7", -1)]
    {
        let properties = BasicProperties::default().with_message_id("same".into()).with_timestamp(timestamp as u64);
        let echo = echo(&rig, body, properties).await;
        assert_eq!(echo["start"], body.escape_ascii().to_string());
        assert!(ids.insert(echo["id"].to_string()));
    }
    let metrics = host.get("/metrics").await.1;
    let lag = metrics.lines().find(|line| line.starts_with("wharfage_lag_seconds_sum")).unwrap();
    let days = lag.rsplit(' ').next().unwrap().parse::<f64>().unwrap() / DAY as f64;
    assert_eq!(days.round(), 2.0, "seconds and milliseconds each give a day: {lag}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_number_in_a_header_counts_at_any_width_and_as_text() {
    let rig = Rig::new("routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', when.'header:v' = 2 }]").await;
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
        headers.insert("v".into(), two.clone()).insert("x-retries".into(), two.clone());
        let body = json!({"type": "TEST", "report": rig.out}).to_string();
        assert_eq!(
            echo(&rig, body.as_bytes(), BasicProperties::default().with_headers(headers)).await["attempt"],
            3,
            "{two:?}"
        );
    }
}
