//! A plugin's requests, against servers that each test starts.

use crate::support::*;

fn get(url: impl ToString) -> Value {
    json!({"http": {"url": url.to_string()}})
}

#[tokio::test(flavor = "multi_thread")]
async fn granted_requests_share_a_connection_and_follow_no_redirect() {
    let (granted, other) = (Web::start().await, Web::start().await);
    granted.answer("/a", 201, &[], "żółw");
    granted.answer("/moved", 302, &[("location", &other.url)], "");
    let mut rig = Rig::new(&format!("plugins.test.allow.http = ['{}']", granted.url)).await;
    rig.env.push(("HTTP_PROXY", other.url.clone()));
    let _host = rig.start().await;

    let put = json!({"http": {"url": format!("{}/a?b=c", granted.url), "method": "put", "headers": [["X-Key", "1"]]}});
    assert_eq!(rig.ask(json!([put])).await, [json!([201, "żółw"])]);
    assert_eq!(
        rig.ask(json!([get(format!("{}/moved", granted.url))]))
            .await,
        [json!([302, ""])]
    );

    let asked = granted.asked();
    assert_eq!(granted.calls(), ["PUT /a?b=c", "GET /moved"]);
    assert_eq!(
        (asked[0].headers["x-key"].to_str().unwrap(), asked[0].from),
        ("1", asked[1].from)
    );
    assert!(other.calls().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_reaches_a_server_or_a_path_that_is_not_granted() {
    let (granted, other, behind_wildcard) =
        (Web::start().await, Web::start().await, Web::start().await);
    let (api, port) = (format!("{}/api", granted.url), behind_wildcard.port);
    let rig = Rig::new(&format!(
        "plugins.test.allow.http = ['{api}', 'http://*:{port}']"
    ))
    .await;
    let _host = rig.start().await;

    let (ungranted, not_public) = (
        "grant it in plugins.test.allow.http",
        "a wildcard grants only public addresses",
    );
    let with = |name: &str, value: Value| json!({"http": {"url": api, name: value}});
    rig.refuses(&[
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
        (get(&behind_wildcard.url), not_public),
        (get(format!("http://localhost:{port}")), not_public),
        (get(format!("http://2130706433:{port}")), not_public),
        (get(format!("http://0x7f.1:{port}")), not_public),
        (get(format!("http://[::ffff:127.0.0.1]:{port}")), not_public),
        (
            with("headers", json!([["Host", "other"]])),
            "the header host belongs to the host",
        ),
        (
            with("headers", json!([["a", "b\r\nHost: other"]])),
            "that HTTP does not allow",
        ),
        (with("method", json!("CONNECT")), "cannot open a tunnel"),
    ])
    .await;

    assert_eq!(
        [granted.calls(), other.calls(), behind_wildcard.calls()].concat(),
        [""; 0]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_down_silent_or_endless_costs_only_its_own_task() {
    let (web, closed) = (Web::start().await, Web::start().await);
    web.answer("/silent", Web::SILENCE, &[], "");
    web.answer("/large", 200, &[], "x".repeat(100_000));
    let overlay =
        "limits.http = '64KiB'\nqueues.q.retry.max_attempts = 1\nplugins.test.timeout = '3s'";
    let rig = Rig::new(&format!(
        "{overlay}\nplugins.test.allow.http = ['http://127.0.0.1:*', 'https://127.0.0.1:*']"
    ))
    .await;
    let _host = rig.start().await;

    let silent = format!("{}/silent?key=hunter2", web.url);
    rig.refuses(&[
        (
            get(closed.url.replace("http:", "https:")),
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
    rig.send([json!({"calls": [get(silent)]})]).await;
    assert_eq!(
        rig.amqp.take_one(&rig.dlq).await.kind(),
        "transient host.timeout"
    );
}
