//! What recordings hold, who may read them, and what `plugin replay` and `trial` make of them.
//! incidents.rs has the whole story in each language.

use base64::{Engine as _, prelude::BASE64_STANDARD};

use crate::{history::timeline_when, support::*};

const SECRET: &str = "s3cret/with spaces+\"quotes\"";

/// The rig's plugin belongs to ACME, and `shared` to nobody.
fn overlay(web: &MockHttpServer) -> String {
    format!(
        "queues.q.retry.max_attempts = 1
        limits.recording = '16KiB'
        databases.db.url = 'sqlite:db.sqlite'
        plugins.shared.path = '${{PLUGIN_DIR}}/test_plugin.wasm'
        plugins.private = {{ path = '${{PLUGIN_DIR}}/test_plugin.wasm', record = false }}
        routes = [
            {{ queue = 'q', task_type = 'TEST', handler = 'test' }},
            {{ queue = 'q', task_type = 'SHARED', handler = 'shared' }},
            {{ queue = 'q', task_type = 'PRIVATE', handler = 'private' }},
        ]
        [plugins.test]
        owner = 'ACME'
        secrets.secret = '{SECRET}'
        allow = {{ http = ['{}'], kv = true, sql = ['db'] }}",
        web.url
    )
}

/// Sends a task of ACME's that makes the calls and then fails, and returns its letter's id.
pub async fn fail(host: &Host, rig: &Rig, id: &str, mut script: Value) -> String {
    script["id"] = id.into();
    script["partner"] = "ACME".into();
    let fields = script.as_object_mut().unwrap();
    fields
        .entry("fail")
        .or_insert(json!({"reason": "no {secret}", "category": "validation", "versions": [0]}));
    rig.send([script]).await;
    let task = timeline_when(host, rig, id, "dead").await;
    let letter = format!("GET {}", task["links"]["letter"].as_str().unwrap());
    wait_until("the letter", async || {
        host.request(&letter, Some(ADMIN), Value::Null).await.0 == 200
    })
    .await;
    task["letterId"].as_str().unwrap().to_owned()
}

async fn fetch(host: &Host, rig: &Rig, letter: &str, part: &str, token: &str) -> (u16, String) {
    let call = rig.dlq_call(&format!("GET messages/{letter}/{part}"));
    host.request(&call, Some(token), Value::Null).await
}

#[tokio::test(flavor = "multi_thread")]
async fn no_secret_is_in_a_recording_and_only_an_admin_or_the_owner_reads_one() {
    let web = MockHttpServer::start().await;
    let echo = json!({"json": SECRET, "base64": BASE64_STANDARD.encode(SECRET), "session": "cookie-from-server"});
    web.answer(
        "/echo",
        200,
        &[
            ("set-cookie", "id=cookie-from-server; Secure"),
            ("x-echo", SECRET),
        ],
        echo,
    );
    let mut rig = Rig::new(&overlay(&web)).await;
    rig.write("files/config", [b"\xff", SECRET.as_bytes()].concat());
    let mut host = rig.start_for_commands().await;
    let query: String = url::form_urlencoded::byte_serialize(SECRET.as_bytes()).collect();
    let headers = [
        ("authorization", "Bearer bearer-credential"),
        ("cookie", "a=cookie-credential"),
        ("x-api-key", "key-credential"),
        ("accept", "text/csv"),
    ];
    let calls = json!([
        {"http": {"url": format!("{}/echo?key={query}&again=bearer-credential", web.url), "headers": headers}},
        {"query": ["db", "SELECT $1, CAST($1 AS BLOB)", [SECRET]]},
        {"swap": ["lock", null, SECRET]},
        {"get": "lock"},
    ]);
    let script = json!({"calls": calls, "read": ["files", "config"], "log": ["using {secret}", 1]});
    let own = fail(&host, &rig, "own", script).await;

    let (status, recording) = fetch(&host, &rig, &own, "recording", ACME).await;
    assert_eq!(status, 200, "{recording}");
    let json: Value = serde_json::from_str(&recording).unwrap();
    let file = json["calls"]
        .as_array()
        .unwrap()
        .iter()
        .find_map(|call| call["answer"]["bytes"]["base64"].as_str());
    let file =
        String::from_utf8_lossy(&BASE64_STANDARD.decode(file.unwrap()).unwrap()).into_owned();
    for hidden in [
        "s3cret",
        "quotes",
        &BASE64_STANDARD.encode(SECRET),
        "-credential",
        "cookie-from-server",
    ] {
        assert!(
            !recording.contains(hidden) && !file.contains(hidden),
            "{hidden} is in {recording} {file}"
        );
    }
    assert_has(&recording, "text/csv");
    assert_has(&file, json["secrets"]["secret"].as_str().unwrap());

    let shared = fail(&host, &rig, "shared", json!({"type": "SHARED"})).await;
    let private = fail(&host, &rig, "private", json!({"type": "PRIVATE"})).await;
    for (letter, token, expected) in [
        (&own, ADMIN, 200),
        (&own, VIEWER, 403),
        (&shared, ADMIN, 200),
        (&shared, ACME, 403),
        (&private, ADMIN, 404),
    ] {
        let (status, text) = fetch(&host, &rig, letter, "recording", token).await;
        assert_eq!(status, expected, "{token}: {text}");
    }
    assert_has(
        fetch(&host, &rig, &private, "recording", ADMIN).await.1,
        "plugins.private.record is false",
    );
    assert_eq!(
        pluck(
            &timeline_when(&host, &rig, "private", "dead").await["logs"],
            "/text"
        ),
        ["run 1"]
    );

    // A plugin's new owner does not get what was recorded before, and its old owner loses it.
    host.stop().await;
    rig.configure_over(&[
        &overlay(&web),
        "plugins.shared.owner = 'ACME'\nplugins.test.owner = 'OTHER'",
    ]);
    let host = rig.start().await;
    for letter in [&own, &shared] {
        assert_eq!(fetch(&host, &rig, letter, "recording", ACME).await.0, 403);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_fetches_the_whole_body_of_its_own_letter_and_of_no_other() {
    let web = MockHttpServer::start().await;
    let mut rig = Rig::new(&overlay(&web)).await;
    let host = rig.start_for_commands().await;
    let padding = "x".repeat(3 << 20);
    let body = |id: &str, partner: &str| {
        let fail = json!({"reason": "no", "category": "validation"});
        json!({"type": "SHARED", "id": id, "partner": partner, "fail": fail, "padding": padding})
            .to_string()
    };
    let gzipped = BasicProperties::default().with_content_encoding("gzip".into());
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            &gzip(body("own", "ACME").as_bytes()),
            gzipped,
        )
        .await;
    let spaced = r#" {"type": "UNKNOWN", "id": "spaced", "partner": "ACME"} "#;
    rig.amqp
        .publish(&rig.queue, [&body("other", "OTHER"), spaced])
        .await;
    let mut letters = Vec::new();
    for id in ["own", "other", "spaced"] {
        letters.push(
            timeline_when(&host, &rig, id, "dead").await["letterId"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
    }
    let queue = &rig.queue;
    wait_until("the letters", async || {
        rig.json(&format!("dlq list {queue}"))["total"] == 3
    })
    .await;

    let shown = rig.ok(&format!(
        "dlq show {queue} {} --body --token {ACME}",
        letters[0]
    ));
    assert!(shown == body("own", "ACME"), "it has {} bytes", shown.len());
    assert_eq!(fetch(&host, &rig, &letters[1], "body", ACME).await.0, 404);
    assert_eq!(
        fetch(&host, &rig, &letters[2], "body", ACME).await.1,
        spaced
    );
    rig.amqp.wait_for_depth(&rig.dlq, 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_reproduces_errors_and_timeouts_and_sends_nothing_that_was_not_recorded() {
    let web = MockHttpServer::start().await;
    web.answer("/small", 200, &[], "small");
    web.answer("/large", 200, &[], "x".repeat(20_000));
    web.answer("/hang", MockHttpServer::NO_RESPONSE, &[], "");
    let mut rig = Rig::new("").await;
    rig.configure_over(&[&overlay(&web), "plugins.test.timeout = '3s'"]);
    rig.write("files/a", "contents");
    rig.write("old.wasm", test_plugin(0));
    rig.write("new.wasm", test_plugin(1));
    let host = rig.start_for_commands().await;
    let url = |path: &str| format!("{}{path}", web.url);
    let calls = json!([
        {"set": ["k", "v", null]},
        {"get": "k"},
        {"try": {"query": ["db", "SELECT * FROM missing", []]}},
        {"try": {"query": ["ungranted", "SELECT 1", []]}},
        {"query": ["db", "SELECT 0.1 + 0.2, NULL, 9007199254740993", []]},
        {"http": {"method": "POST", "url": url("/small")}},
    ]);
    let mixed = fail(
        &host,
        &rig,
        "mixed",
        json!({"calls": calls, "read": ["files", "a"], "report": rig.out}),
    )
    .await;
    let calls = json!([{"fetch": url("/small")}, {"fetch": url("/large")}]);
    let cut = fail(&host, &rig, "cut", json!({"calls": calls})).await;
    let hung = fail(
        &host,
        &rig,
        "hung",
        json!({"calls": [{"fetch": url("/hang")}]}),
    )
    .await;
    let requests = web.calls().len();
    let replay = |letter: &str, rest: &str| {
        rig.run(&format!("plugin replay {} {letter} {rest}", rig.queue), "")
    };

    // The published report has every answer in it, so the calls match only if all answers do.
    let same = replay(&mixed, "old.wasm");
    assert!(!same.ok);
    assert_has(&same.stdout, "The run is the same as the recorded one");
    assert_has(
        &same.stdout,
        "-> denied: plugin test may not use the database",
    );
    assert_has(
        replay(&hung, "old.wasm").stdout,
        "no answer came, then or now",
    );
    assert_has(replay("hung", "old.wasm").stdout, "The run is the same");
    let short = replay(&cut, "old.wasm");
    assert_has(short.stdout, "NO RECORDED ANSWER");
    assert_has(short.stderr, "the recording was cut short");

    // A case can supply the answer that its recording lacks.
    rig.write("cases.toml", "\u{feff}# Mine\r\n");
    assert!(replay(&cut, "old.wasm --save-case cases.toml").ok);
    assert_has(
        replay(&cut, "old.wasm --save-case cases.toml").stdout,
        "has this letter already",
    );
    let test = |plugin: &str| rig.run(&format!("plugin test cases.toml --plugin {plugin}"), "");
    assert_has(
        test("new.wasm").stdout,
        "the recording has no answer for GET",
    );
    let cases = std::fs::read_to_string(rig.path("cases.toml")).unwrap();
    assert!(
        cases.starts_with("# Mine\r\n\r\n[[cases]]\r\n"),
        "{cases:?}"
    );
    rig.write(
        "cases.toml",
        format!("{cases}http = [{{ url = '{}' }}]", url("/large")),
    );
    assert_has(test("new.wasm").stdout, "1 passed");
    assert_has(test("old.wasm").stdout, "no [redacted]");
    rig.write("cases.toml", format!("{cases}attempt = 2"));
    assert_has(test("new.wasm").stdout, "cannot have `attempt`");
    assert_eq!(web.calls().len(), requests);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trial_answers_from_recordings_and_says_where_each_result_came_from() {
    let web = MockHttpServer::start().await;
    web.answer("/jobs", 201, &[], "");
    web.answer("/stock", 404, &[], "");
    web.answer("/stock", 200, &[], "");
    web.answer("/large", 200, &[], "x".repeat(20_000));
    let mut rig = Rig::new(&overlay(&web)).await;
    let host = rig.start_for_commands().await;
    let url = |path: &str| format!("{}{path}", web.url);
    let post = json!([{"http": {"method": "POST", "url": url("/jobs")}}]);
    let posts = fail(&host, &rig, "posts", json!({"calls": post})).await;
    let missing = fail(
        &host,
        &rig,
        "missing",
        json!({"calls": [{"fetch": url("/stock")}]}),
    )
    .await;
    let cut = fail(
        &host,
        &rig,
        "cut",
        json!({"calls": [{"fetch": url("/large")}]}),
    )
    .await;
    rig.write("new.wasm", test_plugin(1));
    rig.ok("plugin push test new.wasm");

    let trial = rig.json("plugin trial test");
    assert_eq!(trial["sources"], json!({"recording": 2, "mixed": 1}));
    assert_eq!(pluck(&trial["successes"], "/exampleId"), [&*posts, &*cut]);
    assert_eq!(pluck(&trial["groups"], "/exampleId"), [&*missing]);
    assert_has(trial["groups"][0]["pattern"].as_str().unwrap(), "HTTP 404");
    assert_eq!(web.calls()[3..], ["GET /large"]);

    let live = rig.json("plugin trial test --live");
    assert_eq!(live["sources"], json!({"live": 3}));
    assert_eq!([&live["wouldSucceed"], &live["inconclusive"]], [2, 1]);

    assert_has(
        rig.ok(&format!("plugin trial test --strict --id {posts}")),
        "recording",
    );
    assert_has(
        rig.fails(&format!(
            "plugin trial test --strict --id {posts} --id stale"
        )),
        "an id names no letter",
    );
    assert_has(
        rig.fails("plugin trial test --strict"),
        "not every letter would succeed",
    );
    assert_has(
        rig.fails("plugin trial test --strict --max 1"),
        "not every letter was tried",
    );
    assert_has(
        rig.fails("plugin trial test --strict --code none"),
        "no letter was tried",
    );
}
