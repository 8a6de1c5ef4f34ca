//! Tests that a message's trace continues through its attempts, its HTTP requests and the messages
//! that it publishes.

use crate::support::*;

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT_SPAN_ID: &str = "00f067aa0ba902b7";

/// The `traceparent` headers that a task sent on. A header that was missing is empty.
struct Propagated {
    /// The header of the task's last HTTP request.
    request: String,
    /// The header of the message that the task published.
    message: String,
}

/// Sends a task with this `traceparent`. The task makes a request, fails once, and on its second
/// attempt makes the request again and publishes a message.
async fn run_traced_task(rig: &Rig, web: &MockHttpServer, traceparent: &str) -> Propagated {
    let task = json!({
        "type": "TEST",
        "calls": [{"http": {"url": format!("{}/api?key=k", web.url)}}],
        "report": rig.out,
        "fail": {"reason": "timeout", "times": 1},
    });
    let headers = table(json!({"traceparent": traceparent, "tracestate": "a=b"}));
    let properties = BasicProperties::default().with_headers(headers);
    rig.amqp
        .publish_to("", &rig.queue, task.to_string().as_bytes(), properties)
        .await;

    let message_header = rig.amqp.take_one(&rig.out).await.header("traceparent");
    let request = web
        .requests()
        .into_iter()
        .rfind(|request| request.call.starts_with("GET"))
        .unwrap();
    let request_header = match request.headers.get("traceparent") {
        Some(value) => value.to_str().unwrap(),
        None => "",
    };
    Propagated {
        request: request_header.to_owned(),
        message: message_header.as_str().unwrap_or("").to_owned(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_exporter_a_well_formed_context_is_passed_on_as_it_is() {
    let web = MockHttpServer::start().await;
    let rig = Rig::new(&format!("plugins.test.allow.http = ['{}']", web.url)).await;
    let _host = rig.start().await;

    let traceparent = format!("00-{TRACE_ID}-{PARENT_SPAN_ID}-01");
    let well_formed = run_traced_task(&rig, &web, &traceparent).await;
    assert_eq!(well_formed.request, traceparent);
    assert_eq!(well_formed.message, traceparent);
    assert_eq!(web.requests()[0].headers["tracestate"], "a=b");

    let malformed = run_traced_task(&rig, &web, "00-nonsense\r\nx: y").await;
    assert_eq!(malformed.request, "");
    assert_eq!(malformed.message, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_attempt_and_request_is_exported_as_a_span_of_the_messages_trace() {
    let web = MockHttpServer::start().await;
    web.answer("/v1/traces", 200, &[], "{}");
    let mut rig = Rig::new(&format!("plugins.test.allow.http = ['{}']", web.url)).await;
    rig.env.extend([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", web.url.clone()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json".into()),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip".into()),
    ]);
    let mut host = rig.start().await;

    let traceparent = format!("00-{TRACE_ID}-{PARENT_SPAN_ID}-01");
    let with_parent = run_traced_task(&rig, &web, &traceparent).await;
    let without_parent = run_traced_task(&rig, &web, "").await;
    // The host exports its remaining spans as it stops.
    host.stop().await;

    let exports: Vec<_> = web
        .requests()
        .into_iter()
        .filter(|request| request.call == "POST /v1/traces")
        .collect();
    assert_eq!(exports[0].headers["content-encoding"], "gzip");
    let mut spans: Vec<Value> = Vec::new();
    for export in &exports {
        assert_has(&export.body, "\"wharfage\"");
        // A URL's query may hold a secret, so it is not exported.
        assert!(!export.body.contains("key=k"));
        let body: Value = serde_json::from_str(&export.body).unwrap();
        spans.extend(pluck(
            &body["resourceSpans"][0]["scopeSpans"][0]["spans"],
            "",
        ));
    }
    let children = |parent: &Value| {
        spans
            .iter()
            .filter(|span| span["parentSpanId"] == *parent)
            .collect::<Vec<_>>()
    };
    let traceparent_of =
        |span: &Value| format!("00-{TRACE_ID}-{}-01", span["spanId"].as_str().unwrap());

    // Each attempt is a child of the producer's span, and a request is a child of its attempt.
    let [failed, succeeded] = children(&json!(PARENT_SPAN_ID))[..] else {
        panic!("{spans:?}")
    };
    assert_eq!(failed["name"], format!("process {}", rig.queue));
    assert_eq!(failed["status"]["message"], "timeout");
    let request_span = children(&succeeded["spanId"])[0];
    assert_eq!(traceparent_of(request_span), with_parent.request);
    assert_eq!(traceparent_of(succeeded), with_parent.message);

    // A task with no parent gets one new trace, which holds both attempts and both requests.
    let new_trace_id = &without_parent.request[3..35];
    let in_new_trace = spans.iter().filter(|span| span["traceId"] == new_trace_id);
    assert_eq!(in_new_trace.count(), 4);
}
