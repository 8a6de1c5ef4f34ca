//! A message's trace, through attempts, requests and published messages.

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

/// Sends a task that makes a request, fails once and publishes. Returns the request's and the message's `traceparent`.
async fn trace_one(rig: &Rig, web: &Web, traceparent: &str) -> [String; 2] {
    let task = json!({"type": "TEST", "calls": [{"http": {"url": format!("{}/api?key=k", web.url)}}], "report": rig.out,
        "fail": {"reason": "timeout", "times": 1}});
    let properties = BasicProperties::default().with_headers(table(
        json!({"traceparent": traceparent, "tracestate": "a=b"}),
    ));
    rig.amqp
        .publish_to("", &rig.queue, task.to_string().as_bytes(), properties)
        .await;
    let published = rig.amqp.take_one(&rig.out).await.header("traceparent");
    let asked = web
        .asked()
        .into_iter()
        .rfind(|asked| asked.call.starts_with("GET"))
        .unwrap();
    [
        asked
            .headers
            .get("traceparent")
            .map(|value| value.to_str().unwrap()),
        published.as_str(),
    ]
    .map(|text| text.unwrap_or("").to_owned())
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_exporter_a_well_formed_context_is_passed_on_as_it_is() {
    let web = Web::start().await;
    let rig = Rig::new(&format!("plugins.test.allow.http = ['{}']", web.url)).await;
    let (_host, given) = (rig.start().await, format!("00-{TRACE}-{PARENT}-01"));

    assert_eq!(trace_one(&rig, &web, &given).await, [&*given; 2]);
    assert_eq!(web.asked()[0].headers["tracestate"], "a=b");
    assert_eq!(trace_one(&rig, &web, "00-nonsense\r\nx: y").await, [""; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_attempt_and_request_is_exported_as_a_span_of_the_messages_trace() {
    let web = Web::start().await;
    web.answer("/v1/traces", 200, &[], "{}");
    let mut rig = Rig::new(&format!("plugins.test.allow.http = ['{}']", web.url)).await;
    rig.env.extend([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", web.url.clone()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json".into()),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip".into()),
    ]);
    let mut host = rig.start().await;

    let [request, message] = trace_one(&rig, &web, &format!("00-{TRACE}-{PARENT}-01")).await;
    let [own, _] = trace_one(&rig, &web, "").await;
    host.stop().await;

    assert_eq!(
        web.asked()
            .iter()
            .find(|asked| asked.call == "POST /v1/traces")
            .unwrap()
            .headers["content-encoding"],
        "gzip"
    );
    let exports: Vec<_> = web
        .asked()
        .into_iter()
        .filter(|asked| asked.call == "POST /v1/traces")
        .map(|asked| asked.body)
        .collect();
    assert!(
        exports
            .iter()
            .all(|export| export.contains("\"wharfage\"") && !export.contains("key=k"))
    );
    let spans = |export: &String| {
        each(
            &serde_json::from_str::<Value>(export).unwrap()["resourceSpans"][0]["scopeSpans"][0]["spans"],
            "",
        )
    };
    let spans: Vec<_> = exports.iter().flat_map(spans).collect();
    let children = |parent: &Value| {
        spans
            .iter()
            .filter(|span| span["parentSpanId"] == *parent)
            .collect::<Vec<_>>()
    };
    let [failed, succeeded] = children(&json!(PARENT))[..] else {
        panic!("{spans:?}")
    };
    let context = |span: &Value| format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap());
    assert_eq!(
        [&failed["name"], &failed["status"]["message"]],
        [&format!("process {}", rig.queue), "timeout"]
    );
    assert_eq!(
        [
            context(children(&succeeded["spanId"])[0]),
            context(succeeded)
        ],
        [request, message]
    );
    assert_eq!(
        spans
            .iter()
            .filter(|span| span["traceId"] == own[3..35])
            .count(),
        4
    );
}
