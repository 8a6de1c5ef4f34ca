//! Tests of a plugin's HTTP requests, against servers that each test starts.

use crate::support::*;

/// Returns the call that makes the test plugin send a GET to `url`.
fn get(url: impl ToString) -> Value {
    json!({"http": {"url": url.to_string()}})
}

#[tokio::test(flavor = "multi_thread")]
async fn granted_requests_share_a_connection_and_follow_no_redirect() {
    let granted = MockHttpServer::start().await;
    let other = MockHttpServer::start().await;
    granted.answer("/a", 201, &[], "żółw");
    granted.answer("/moved", 302, &[("location", &other.url)], "");
    let mut rig = Rig::new(&format!("plugins.test.allow.http = ['{}']", granted.url)).await;
    // The host must ignore this proxy, just as it must not follow the redirect to the same server.
    rig.env.push(("HTTP_PROXY", other.url.clone()));
    let _host = rig.start().await;

    let put = json!({"http": {
        "url": format!("{}/a?b=c", granted.url),
        "method": "put",
        "headers": [["X-Key", "1"]],
    }});
    assert_eq!(
        rig.call_capabilities(json!([put])).await,
        [json!([201, "żółw"])]
    );
    assert_eq!(
        rig.call_capabilities(json!([get(format!("{}/moved", granted.url))]))
            .await,
        [json!([302, ""])]
    );

    let asked = granted.requests();
    assert_eq!(granted.calls(), ["PUT /a?b=c", "GET /moved"]);
    assert_eq!(asked[0].headers["x-key"].to_str().unwrap(), "1");
    // Both requests came from the same port, so they shared a connection.
    assert_eq!(asked[0].from, asked[1].from);
    assert!(other.calls().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_reaches_a_server_or_a_path_that_is_not_granted() {
    let granted = MockHttpServer::start().await;
    let other = MockHttpServer::start().await;
    let behind_wildcard = MockHttpServer::start().await;
    let api = format!("{}/api", granted.url);
    let port = behind_wildcard.port;
    let rig = Rig::new(&format!(
        "plugins.test.allow.http = ['{api}', 'http://*:{port}']"
    ))
    .await;
    let _host = rig.start().await;

    let ungranted = "grant it in plugins.test.allow.http";
    let not_public = "a wildcard grants only public addresses";
    let request_with = |name: &str, value: Value| json!({"http": {"url": api, name: value}});
    rig.assert_calls_fail(&[
        (get(&other.url), ungranted),
        (
            get(format!("{}@127.0.0.1:{}/api", granted.url, other.port)),
            ungranted,
        ),
        (get(format!("{api}/../admin")), ungranted),
        (get(format!("{api}/%2e%2e%2fadmin")), ungranted),
        (get(format!("{api}x")), ungranted),
        (get(api.replace("http:", "https:")), ungranted),
        (
            get(format!("file://{}", rig.path("wharfage.toml").display())),
            ungranted,
        ),
        // These are five spellings of the loopback address.
        (get(&behind_wildcard.url), not_public),
        (get(format!("http://localhost:{port}")), not_public),
        (get(format!("http://2130706433:{port}")), not_public),
        (get(format!("http://0x7f.1:{port}")), not_public),
        (get(format!("http://[::ffff:127.0.0.1]:{port}")), not_public),
        (
            request_with("headers", json!([["Host", "other"]])),
            "the header host belongs to the host",
        ),
        (
            request_with("headers", json!([["a", "b\r\nHost: other"]])),
            "that HTTP does not allow",
        ),
        (
            request_with("method", json!("CONNECT")),
            "cannot open a tunnel",
        ),
    ])
    .await;

    assert_eq!(
        [granted.calls(), other.calls(), behind_wildcard.calls()].concat(),
        [""; 0]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_down_silent_or_endless_costs_only_its_own_task() {
    let web = MockHttpServer::start().await;
    // This server speaks no TLS, so an HTTPS request cannot connect to it.
    let without_tls = MockHttpServer::start().await;
    web.answer("/silent", MockHttpServer::NO_RESPONSE, &[], "");
    web.answer("/large", 200, &[], "x".repeat(100_000));
    let overlay = "
        limits.http = '64KiB'
        queues.q.retry.max_attempts = 1
        plugins.test.timeout = '3s'
        plugins.test.allow.http = ['http://127.0.0.1:*', 'https://127.0.0.1:*']
    ";
    let rig = Rig::new(overlay).await;
    let _host = rig.start().await;

    let silent = format!("{}/silent?key=hunter2", web.url);
    rig.assert_calls_fail(&[
        (
            get(without_tls.url.replace("http:", "https:")),
            "transient unavailable: GET https://127.0.0.1",
        ),
        (
            json!({"http": {"url": silent, "timeout_ms": 100}}),
            &format!("transient timed_out: GET {}: timed out", web.url),
        ),
        (
            get(format!("{}/large", web.url)),
            "more than 64 KiB (limits.http)",
        ),
    ])
    .await;
    // A request with no timeout of its own ends with the plugin's timeout.
    rig.send([json!({"calls": [get(silent)]})]).await;
    assert_eq!(
        rig.amqp.take_one(&rig.dlq).await.category_and_code(),
        "transient host.timeout"
    );
}
