//! Tests of HTTP as partners serve it: compression, redirects, credentials, certificates and
//! proxies.

use std::io::{Read, repeat};

use base64::{Engine as _, prelude::BASE64_STANDARD};

use crate::{history::timeline_when, support::*};

const CLIENT_SECRET: &str = "client secret/1";

/// Returns the call that makes the test plugin send a GET, and follow its redirects.
fn get(url: impl ToString, headers: &[(&str, &str)]) -> Value {
    json!({"follow": [url.to_string(), headers]})
}

/// Wraps bytes as gzip, without making them any smaller.
fn stored(bytes: &[u8]) -> Vec<u8> {
    let mut wrapped = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::none())
        .read_to_end(&mut wrapped)
        .unwrap();
    wrapped
}

/// Returns one header of every request so far, with an empty text where a request had none.
fn sent(web: &MockHttpServer, name: &str) -> Vec<String> {
    let requests = web.requests().into_iter();
    let values =
        requests.map(|request| Some(request.headers.get(name)?.to_str().unwrap().to_owned()));
    values.map(Option::unwrap_or_default).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compressed_response_is_decompressed_within_the_limit_unless_the_plugin_asked_for_it() {
    let web = MockHttpServer::start().await;
    let text = "żółw".as_bytes();
    let mut zlib = Vec::new();
    flate2::read::ZlibEncoder::new(text, Default::default())
        .read_to_end(&mut zlib)
        .unwrap();
    for (path, encoding, body) in [
        ("/gzip", "GZIP", gzip(text)),
        ("/deflate", "deflate", zlib),
        ("/zstd", "zstd", zstd::encode_all(text, 1).unwrap()),
        ("/unknown", "br", text.to_vec()),
        ("/bomb", "gzip", gzip(repeat(0).take(2 << 20))),
        ("/large", "gzip", stored(&[b'a'; 700_000])),
        ("/cut", "gzip", gzip(text)[..15].to_vec()),
    ] {
        web.answer_bytes(path, 200, &[("content-encoding", encoding)], body);
    }
    let rig = Rig::new(&format!(
        "limits.http = '1MiB'\nplugins.test.allow.http = ['{}']",
        web.url
    ))
    .await;
    let _host = rig.start().await;
    let at = |path: &str| get(format!("{}{path}", web.url), &[]);
    let own = get(format!("{}/gzip", web.url), &[("Accept-Encoding", "gzip")]);

    let calls = json!([
        at("/gzip"),
        at("/deflate"),
        at("/zstd"),
        at("/unknown"),
        own
    ]);
    let answers = rig.call_capabilities(calls).await;

    for answer in &answers[..3] {
        assert_eq!(answer["start"], "żółw");
        assert_eq!(answer["headers"]["content-encoding"], Value::Null);
        assert_eq!(answer["headers"]["content-length"], "7");
    }
    assert_eq!(answers[3]["headers"]["content-encoding"], "br");
    assert_eq!(answers[4]["size"], gzip(text).len());
    assert_eq!(
        sent(&web, "accept-encoding")[3..],
        ["gzip, deflate, zstd", "gzip"]
    );
    assert_eq!(
        rig.call_capabilities(json!([at("/large")])).await[0]["size"],
        700_000
    );
    rig.assert_calls_fail(&[
        (at("/bomb"), "more than 1 MiB (limits.http)"),
        (at("/cut"), "is marked as gzip, but does not decompress"),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_redirect_needs_a_grant_and_no_credential_crosses_to_another_server() {
    let api = MockHttpServer::start().await;
    let files = MockHttpServer::start().await;
    let other = MockHttpServer::start().await;
    api.answer("/v1/a", 302, &[("location", "../open")], "");
    api.answer(
        "/open",
        302,
        &[("location", &format!("{}/c", files.url))],
        "",
    );
    api.answer("/v1/away", 302, &[("location", &other.url)], "");
    files.answer("/c", 200, &[], "here");
    let rig = Rig::new(&format!(
        "plugins.test.allow.http = ['{0}', '{1}']
         plugins.test.http.credentials = [{{ url = '{0}/v1', headers.X-Pass = 'from-the-host' }}]",
        api.url, files.url
    ))
    .await;
    let _host = rig.start().await;

    let own_headers = [("X-Api-Key", "own"), ("X-Trace", "1")];
    let answers = rig
        .call_capabilities(json!([get(format!("{}/v1/a", api.url), &own_headers)]))
        .await;

    assert_eq!(answers[0]["start"], "here");
    assert_eq!(sent(&api, "x-pass"), ["from-the-host", ""]);
    assert_eq!(sent(&api, "x-api-key"), ["own", "own"]);
    let at_files = ["x-pass", "x-api-key", "x-trace"].map(|name| sent(&files, name).concat());
    assert_eq!(at_files, ["", "", "1"]);
    let trace = json!({"http": {"url": format!("{}/v1/a", api.url), "method": "TRACE"}});
    rig.assert_calls_fail(&[
        (
            get(format!("{}/v1/away", api.url), &[]),
            "plugins.test.allow.http",
        ),
        (trace, "would show the credentials"),
    ])
    .await;
    assert!(other.calls().is_empty());
}

/// Gives the test plugin a token from `login` for `api`. `more` goes into the table `oauth2`.
fn oauth2(api: &MockHttpServer, login: &MockHttpServer, more: &str) -> String {
    format!(
        "queues.q.retry.max_attempts = 1
         plugins.test.allow.http = ['{0}']
         [[plugins.test.http.credentials]]
         url = '{0}'
         headers.X-Api-Key = 'the-api-key'
         [plugins.test.http.credentials.oauth2]
         token_url = '{1}/token'
         client_id = 'us'
         client_secret = '{CLIENT_SECRET}'
         {more}",
        api.url, login.url
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn one_token_serves_every_run_until_it_expires_or_is_refused() {
    let api = MockHttpServer::start().await;
    let login = MockHttpServer::start().await;
    for (token, seconds) in [
        ("first", json!("3600")),
        ("expired", json!(0)),
        ("last", Value::Null),
    ] {
        login.answer(
            "/token",
            200,
            &[],
            json!({"access_token": token, "expires_in": seconds}),
        );
    }
    api.answer("/a", 200, &[], "");
    api.answer("/revoked", 401, &[], "");
    api.answer("/revoked", 200, &[], "");
    api.answer("/never", 401, &[], "");
    let rig = Rig::new(&oauth2(
        &api,
        &login,
        "scope = ['a', 'b']\nparameters.audience = 'c'",
    ))
    .await;
    let host = rig.start().await;
    let at = |path: &str| get(format!("{}{path}", api.url), &[("Authorization", "own")]);

    rig.send((0..20).map(|_| json!({"calls": [at("/a")]})))
        .await;
    host.wait_for("done", 20).await;
    assert_eq!(sent(&api, "authorization"), ["Bearer first"; 20]);
    assert_eq!(login.calls(), ["POST /token"]);
    assert_eq!(
        login.requests()[0].body,
        "grant_type=client_credentials&scope=a+b&audience=c"
    );
    let basic = format!("Basic {}", BASE64_STANDARD.encode("us:client+secret%2F1"));
    assert_eq!(sent(&login, "authorization"), [basic]);

    let answers = rig
        .call_capabilities(json!([
            at("/revoked"),
            at("/a"),
            at("/never"),
            at("/never")
        ]))
        .await;
    assert_eq!(pluck(&json!(answers), "/status"), [200, 200, 401, 401]);
    let tokens =
        ["first", "expired", "last", "last", "last", "last"].map(|token| format!("Bearer {token}"));
    assert_eq!(sent(&api, "authorization")[20..], tokens);
    assert_eq!(login.calls().len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_that_cannot_be_had_is_a_transient_failure_that_says_why() {
    let api = MockHttpServer::start().await;
    let login = MockHttpServer::start().await;
    login.answer(
        "/token",
        401,
        &[],
        json!({"error": format!("invalid_client {CLIENT_SECRET}")}),
    );
    let rig = Rig::new(&oauth2(&api, &login, "client_auth = 'body'")).await;
    let _host = rig.start().await;

    let expected = format!(
        "transient unavailable: GET {}: the host could not get an OAuth2 token: the token server \
         answered 401 Unauthorized (invalid_client [redacted])",
        api.url
    );
    rig.assert_calls_fail(&[(get(&api.url, &[]), &expected)])
        .await;

    assert!(api.calls().is_empty());
    assert_has(
        &login.requests()[0].body,
        "client_id=us&client_secret=client+secret%2F1",
    );
    assert_eq!(sent(&login, "authorization"), [""]);
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_that_a_server_repeats_reach_no_plugin_log_or_recording() {
    let api = MockHttpServer::start().await;
    let login = MockHttpServer::start().await;
    login.answer("/token", 200, &[], json!({"access_token": "the/token-1"}));
    let echo = r#"{"key": "the-api-key", "token": "the\/token-1"}"#;
    let headers = [
        ("x-echo", "Bearer the/token-1"),
        ("content-encoding", "gzip"),
    ];
    api.answer_bytes("/", 403, &headers, gzip(echo.as_bytes()));
    let rig = Rig::new(&oauth2(&api, &login, "")).await;
    let host = rig.start().await;

    let answer = rig
        .call_capabilities(json!([get(&api.url, &[])]))
        .await
        .remove(0);
    assert_eq!(
        answer["start"],
        r#"{"key": "[redacted]", "token": "[redacted]"}"#
    );
    assert_eq!(answer["headers"]["x-echo"], "[redacted]");

    rig.send([json!({"id": "T", "calls": [{"fetch": api.url}]})])
        .await;
    let task = timeline_when(&host, &rig, "T", "dead").await;
    let call = format!(
        "GET {}/recording",
        task["links"]["letter"].as_str().unwrap()
    );
    let recording = eventually("the recording", async || {
        let (status, text) = host.request(&call, Some(ADMIN), Value::Null).await;
        (status == 200).then_some(text)
    })
    .await;
    assert_has(&recording, "HTTP 403");
    let everything = [recording, task.to_string(), host.log()].concat();
    for secret in ["the-api-key", "token-1", CLIENT_SECRET] {
        assert!(!everything.contains(secret), "{secret}");
    }
}

/// Writes an authority's certificate and a client's into the rig, and returns the keys that name
/// them.
fn write_certificates(rig: &Rig, authority: &Authority) -> &'static str {
    let client = authority.sign("plugin");
    rig.write("ca.pem", authority.pem());
    rig.write("client.pem", client.pem);
    rig.write("client.key", client.key);
    "plugins.test.http = { ca_file = 'ca.pem', cert_file = 'client.pem', key_file = 'client.key' }"
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_authority_and_a_client_certificate_serve_only_the_plugin_that_has_them() {
    let web = MockHttpServer::start().await;
    web.answer("/", 200, &[], "welcome");
    let authority = Authority::new();
    let url = with_mutual_tls(&web, &authority).await;
    let rig = Rig::new("").await;
    let plugins = format!(
        "queues.q.retry.max_attempts = 1
         plugins.test.allow.http = ['{url}']
         plugins.plain = {{ path = '${{PLUGIN_DIR}}/test_plugin.wasm', allow.http = ['{url}'] }}
         plugins.trusting.path = '${{PLUGIN_DIR}}/test_plugin.wasm'
         plugins.trusting.allow.http = ['{url}']
         plugins.trusting.http.ca_file = 'ca.pem'
         routes = [
            {{ queue = 'q', task_type = 'TEST', handler = 'test' }},
            {{ queue = 'q', task_type = 'PLAIN', handler = 'plain' }},
            {{ queue = 'q', task_type = 'TRUSTING', handler = 'trusting' }},
         ]"
    );
    rig.configure_over(&[&plugins, write_certificates(&rig, &authority)]);
    let _host = rig.start().await;

    assert_eq!(
        rig.call_capabilities(json!([get(&url, &[])])).await[0]["start"],
        "welcome"
    );
    for (task_type, words) in [("PLAIN", "ca_file"), ("TRUSTING", "connect")] {
        rig.send([json!({"type": task_type, "calls": [{"fetch": url}]})])
            .await;
        assert_has(rig.amqp.take_one(&rig.dlq).await.reason(), words);
    }
    assert_eq!(web.calls().len(), 1);

    rig.write("client.key", authority.sign("another").key);
    assert_has(rig.fails("check"), "cert_file and key_file cannot be used");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proxy_carries_granted_requests_and_is_never_asked_for_an_address_that_is_not() {
    let web = MockHttpServer::start().await;
    let behind_wildcard = MockHttpServer::start().await;
    web.answer("/", 200, &[], "welcome");
    let authority = Authority::new();
    let secure = with_mutual_tls(&web, &authority).await;
    let bypassed = format!("http://localhost:{}", web.port);
    let proxy = HttpProxy::start().await;
    let rig = Rig::new("").await;
    let overlay = |bypass: &str| {
        format!(
            "proxy = {{ url = 'http://me:a%40b@127.0.0.1:{}', bypass = [{bypass}] }}
             plugins.test.allow.http = ['{}', '{secure}', '{bypassed}', 'http://*:{}']",
            proxy.port, web.url, behind_wildcard.port
        )
    };
    let certificates = write_certificates(&rig, &authority);
    rig.configure_over(&[&overlay(""), certificates]);
    let host = rig.start().await;

    let answers = rig
        .call_capabilities(json!([get(&web.url, &[]), get(&secure, &[])]))
        .await;
    assert_eq!(pluck(&json!(answers), "/start"), ["welcome"; 2]);
    let not_public = "a wildcard grants only public addresses";
    rig.assert_calls_fail(&[
        (get(&behind_wildcard.url, &[]), not_public),
        (
            json!({"http": {"url": web.url, "method": "TRACE"}}),
            "would show the credentials",
        ),
        (
            get(format!("http://localhost:{}", behind_wildcard.port), &[]),
            not_public,
        ),
    ])
    .await;
    rig.configure_over(&[&overlay("'Local*'"), certificates]);
    host.wait_for("reloaded", 1).await;
    assert_eq!(
        rig.call_capabilities(json!([get(&bypassed, &[])])).await[0]["start"],
        "welcome"
    );

    let heads = proxy.heads();
    assert_eq!(heads.len(), 2, "{heads:?}");
    assert_has(&heads[0], &format!("GET {}/ ", web.url));
    assert_has(&heads[1], &secure.replace("https://", "CONNECT "));
    for head in heads {
        assert_has(head, &BASE64_STANDARD.encode("me:a@b"));
    }
    assert!(behind_wildcard.calls().is_empty());
}
