//! Tests of the commands for plugin authors: `plugin run`, `plugin test` and `plugin inspect`.

use sha2::{Digest, Sha256};

use crate::support::*;

const GRANTS: &str = "
    mail.log_only = true
    databases.db = { url = 'sqlite:live.db', migrations = 'migrations' }
    plugins.test.secrets.secret = 'hunter2'
    plugins.test.allow.kv = true
    plugins.test.allow.sql = ['db']
    plugins.test.allow.mail = ['*@example.com']
    plugins.test.allow.http = ['http://127.0.0.1:*']
";

/// Builds a rig whose broker URL names a closed port, because these commands must need no broker.
async fn rig() -> Rig {
    let mut rig = Rig::new(GRANTS).await;
    rig.write(
        "migrations/1.sql",
        "CREATE TABLE items (name TEXT PRIMARY KEY)",
    );
    rig.env[0].1 = format!("amqp://127.0.0.1:{}", free_port());
    rig
}

/// Runs `plugin run`, checks that its exit status agrees with its report, and returns the report.
fn run_plugin(rig: &Rig, arguments: &str, input: impl AsRef<[u8]>) -> Value {
    let ran = rig.run(&format!("plugin run --json {arguments}"), input);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    assert_eq!(
        ran.ok,
        report["outcome"] != "failed" || arguments.contains("--fail")
    );
    report
}

#[tokio::test(flavor = "multi_thread")]
async fn run_shows_every_effect_and_keeps_none() {
    let rig = rig().await;
    let web = MockHttpServer::start().await;
    let calls = json!([
        {"http": {"url": format!("{}/hunter2", web.url)}},
        {"execute": ["db", "INSERT INTO items VALUES ($1)", ["a"]]},
        {"set": ["cursor", "7", null]},
        {"mail": ["ops@example.com", "Hello"]},
    ]);
    let task = json!({
        "type": "TEST",
        "log": ["\u{1b}[2J{secret}", 1],
        "stage": "busy",
        "calls": calls,
        "publish": [{"to": rig.out, "zeros": 2}],
    });

    let shown = rig
        .run("plugin run", task.to_string())
        .stdout
        .replace(&rig.queue, "Q")
        .replace(&web.url, "WEB");

    insta::with_settings!({filters => [(r"[\d.]+ (ms|[KM]iB)", "N $1")]}, {
        insta::assert_snapshot!("run", shown);
    });
    assert_eq!(web.calls(), ["GET /hunter2"]);
    assert!(!rig.path("live.db").exists());
    assert!(!rig.path("state").exists());

    // With --offline, the request fails and never reaches the server.
    assert_eq!(
        run_plugin(&rig, "--offline", task.to_string())["code"],
        "unavailable"
    );
    assert_eq!(web.calls().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn run_says_what_the_host_would_do_next() {
    let rig = rig().await;
    // This describes a run by four fields of its report, with "-" for a field that is absent.
    let next = |arguments: &str, task: Value| {
        let report = run_plugin(&rig, arguments, task.to_string());
        ["outcome", "next", "wait", "code"]
            .map(|name| report[name].as_str().unwrap_or("-").to_owned())
            .join(" ")
    };
    let flaky = json!({"type": "TEST", "fail": {"reason": "timeout"}});
    assert_eq!(next("", flaky.clone()), "failed retry 100ms -");
    assert_eq!(next("--attempt 3", flaky), "failed dead-letter - -");
    assert_eq!(
        next("", json!({"type": "TEST", "crash": "panic"})),
        "failed dead-letter - host.panic"
    );
    assert_eq!(
        next("", json!({"type": "TEST", "defer": [5000, u64::MAX]})),
        "deferred hold 5s -"
    );
    assert_eq!(
        next("", json!({"type": "OTHER"})),
        "failed dead-letter - host.no_route"
    );
    assert_eq!(
        next("--fail invalid", json!({"type": "TEST"})),
        "failed dead-letter - -"
    );
    assert_has(
        rig.run("plugin run", "{oops").stderr,
        "it is not one JSON value",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn run_takes_a_dead_letter_or_its_archive_file_and_a_plugin_that_is_in_no_configuration() {
    let mut rig = Rig::new("archive.gzip = true").await;
    let host = rig.start().await;
    rig.env.push(("WHARFAGE_URL", host.url.clone()));
    rig.write("files/other", "");
    let task = json!({
        "type": "TEST",
        "id": "T1",
        "report": rig.out,
        "fail": {"reason": "timeout", "unless": "fixed"},
    });
    let properties = BasicProperties::default()
        .with_correlation_id("c".into())
        .with_headers(table(json!({"tenant": 7})));
    rig.amqp
        .publish_to("", &rig.queue, task.to_string().as_bytes(), properties)
        .await;
    host.wait_for("dead-lettered", 1).await;
    let id = rig.json("dlq list q")["messages"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let letter = rig.ok(&format!("dlq show q {id} --json"));
    rig.ok(&format!("dlq archive q {id}"));

    // The task succeeds once this file exists, and then reports what the plugin saw.
    rig.write("files/fixed", "");
    for input in [
        letter.into_bytes(),
        std::fs::read(&rig.archive_files()[0]).unwrap(),
    ] {
        let seen = run_plugin(&rig, "", input)["publish"][0]["body"].take();
        assert_eq!(seen["body"], task);
        assert_eq!(seen["id"], "T1");
        assert_eq!(seen["attempt"], 1);
        assert_eq!(seen["headers"]["tenant"], "7");
        assert_eq!(seen["properties"]["correlation-id"], "c");
    }

    // A plugin that the configuration does not name can run too, even with no configuration at all.
    std::fs::copy(
        plugin_folder().join("notification.wasm"),
        rig.path("other.wasm"),
    )
    .unwrap();
    assert_has(
        run_plugin(&rig, "other.wasm", task.to_string())["reason"].to_string(),
        "`to` or `webhook`",
    );
    std::fs::remove_file(rig.path("wharfage.toml")).unwrap();
    let mail = json!({"to": "a@example.com", "subject": "", "text": ""});
    assert_has(
        run_plugin(&rig, "other.wasm", mail.to_string())["reason"].to_string(),
        "allow.mail",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_classifier_on_the_command_line_is_always_asked_and_a_duplicate_task_does_not_run() {
    let route = "
        [[routes]]
        queue = 'q'
        task_type = 'TEST'
        handler = 'test'
        track.key = ['/key']
        settings.codes.E1 = 'processing'
    ";
    let rig = Rig::new(route).await;
    for name in ["partner_errors.wasm", "notification.wasm"] {
        std::fs::copy(plugin_folder().join(name), rig.path(name)).unwrap();
    }
    let task = json!({"type": "TEST", "key": 1}).to_string();
    assert_eq!(
        run_plugin(&rig, "partner_errors.wasm --fail E1", &task)["category"],
        "processing"
    );
    assert_has(
        rig.run("plugin run notification.wasm --fail E1", &task)
            .stderr,
        "is no classifier",
    );

    let case = format!(
        "[[cases]]\n\
         name = 'a'\n\
         earlier = ['{task}']\n\
         body = '{task}'\n\
         expect = {{ outcome = 'duplicate', logs = [] }}"
    );
    rig.write("tests.toml", case);
    rig.ok("plugin test");
}

#[tokio::test(flavor = "multi_thread")]
async fn live_databases_are_read_and_rolled_back_and_never_migrated() {
    let rig = rig().await;
    let live = Database::Sqlite(rig.path("live.db"));
    live.rows("CREATE TABLE items AS SELECT 'real' AS name")
        .await;
    let cases = "
        [[cases]]
        name = 'sees all three'
        sql.db = [\"INSERT INTO items VALUES ('seed')\"]
        body.type = 'TEST'
        body.calls = [{ execute = ['db', \"INSERT INTO items VALUES ('new')\", []] }]
        expect.queries = [{ sql = 'SELECT count(*) AS n FROM items', rows = [{ n = 3 }] }]
    ";
    rig.write("tests.toml", cases);

    rig.ok("plugin test --live-databases");

    assert_eq!(
        live.rows("SELECT name FROM items UNION ALL SELECT name FROM sqlite_schema")
            .await,
        ["real", "items"]
    );
    // Without the flag, the case does not see the live row.
    assert_has(rig.run("plugin test", "").stdout, "expected 3, found 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_wrong_expectation_fails_its_case_and_says_how() {
    let rig = rig().await;
    let publishing_body =
        "body = { type = 'TEST', id = 1, publish = [{ to = 'Q.out' }], text = 'whole', n = 1 }";
    let requesting_task = "{ type = 'TEST', calls = [{ try.http.url = 'http://127.0.0.1:1/a' }] }";
    // Each pair is a case's name and the rest of its TOML. Only the first case is right.
    let cases = [
        (
            "passes",
            format!(
                "{publishing_body}\n\
                 expect.publish = [{{ body = {{ n = 1.0, absent = '<null>' }} }}]"
            ),
        ),
        (
            "a failure that is not expected",
            "body = { type = 'TEST', log = ['why', 1], fail.reason = 'no {secret}' }".into(),
        ),
        (
            "a failure that does not come",
            format!("{publishing_body}\nexpect.category = 'validation'"),
        ),
        (
            "a misspelt field",
            format!("{publishing_body}\nexpect.publish = [{{ queu = 'a' }}]"),
        ),
        (
            "a misspelt ending",
            "body = { type = 'TEST', fail.reason = 'invalid' }\n\
             expect.catgory = 'validation'"
                .into(),
        ),
        ("too few", format!("{publishing_body}\nexpect.publish = []")),
        (
            "a part of a body's text",
            format!("{publishing_body}\nexpect.publish = [{{ body.text = 'who' }}]"),
        ),
        (
            "a log line",
            format!("{publishing_body}\nexpect.logs = ['run 1', 'run 2']"),
        ),
        (
            "an empty table",
            "body = { type = 'TEST', calls = [{ set = ['a', 'b', 1] }] }\nexpect.keys = {}".into(),
        ),
        (
            "a request with no reply",
            format!("body = {requesting_task}"),
        ),
        (
            "a reply with no request",
            format!("{publishing_body}\nhttp = [{{ url = 'http://127.0.0.1:1/b' }}]"),
        ),
        (
            "a file outside its mount",
            format!("{publishing_body}\nfiles.files = {{ '../a' = '' }}"),
        ),
        ("no body", String::new()),
        (
            "a type that no route takes",
            "body.type = 'TSET'\nexpect.category = 'validation'".into(),
        ),
        (
            "a key of a like name",
            "body = { type = 'TEST', calls = [{ set = ['A_1', '2', 1] }] }\n\
             expect.keys = { A_1 = 2, a1 = '2', gone = '<null>' }"
                .into(),
        ),
        (
            "a swap",
            "body = { type = 'TEST', calls = [{ swap = ['a', '<null>', 'b'] }] }\n\
             expect.swapped = {}"
                .into(),
        ),
        (
            "a misspelt column",
            format!(
                "{publishing_body}\n\
                 expect.queries = [{{ sql = 'SELECT NULL AS note', \
                 rows = [{{ nte = '<null>' }}] }}]"
            ),
        ),
        (
            "a misspelt category",
            "body = { type = 'TEST', fail.category = 'transiant' }\nexpect.next = 'retry'".into(),
        ),
        (
            "an earlier request with no reply",
            format!("{publishing_body}\nearlier = [{requesting_task}]"),
        ),
    ];
    let cases = cases
        .map(|(name, rest)| format!("[[cases]]\nname = \"{name}\"\n{rest}\n"))
        .concat();
    rig.write("tests.toml", format!("env.Q = 'Q'\n{cases}"));

    let ran = rig.run("plugin test", "");

    assert!(!ran.ok);
    assert_eq!(ran.stderr, "error: 18 cases failed\n");
    insta::assert_snapshot!("test", ran.stdout);
    assert_has(rig.ok("plugin test --only passes"), "1 passed");
    for (file, words) in [
        ("", "has no [[cases]]"),
        (
            "[[cases]]\nname = 'a'\nexpcet = 1",
            "tests.toml:3: unknown field `expcet`",
        ),
    ] {
        rig.write("tests.toml", file);
        assert_has(rig.fails("plugin test"), words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn inspect_names_only_the_capabilities_that_a_plugin_calls() {
    let rig = rig().await;
    let bytes = std::fs::read(plugin_folder().join("notification.wasm")).unwrap();
    rig.write("a.wasm", &bytes);
    rig.write("half.wasm", &bytes[..bytes.len() / 2]);

    let digest = hex::encode(Sha256::digest(&bytes));
    assert_eq!(
        rig.json("plugin inspect a.wasm"),
        json!({
            "file": "a.wasm",
            "exports": ["handler"],
            "capabilities": ["http", "mail"],
            "sha256": digest,
            "size": bytes.len(),
        })
    );
    assert_has(rig.fails("plugin inspect half.wasm"), "cut short");
    assert_has(rig.fails("plugin build"), "there is no plugin.toml");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reference_plugins_pass_their_own_cases() {
    let rig = Rig::new("").await;
    for plugin in [
        "partner-upload",
        "partner-log",
        "notification",
        "document-sync",
    ] {
        let ran = rig
            .command("plugin test")
            .arg(root().join("plugins").join(plugin))
            .output()
            .unwrap();
        assert!(
            ran.status.success(),
            "{}",
            String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_case_sets_the_clock_the_random_seed_and_the_properties() {
    let rig = rig().await;
    let body = format!(
        "body = {{ type = 'TEST', report = '{}', calls = [{{ draw = 8 }}] }}",
        rig.out
    );
    let run = |keys: &str| {
        rig.write(
            "tests.toml",
            format!("[[cases]]\nname = 'a'\n{body}\n{keys}"),
        );
        let result: Value =
            serde_json::from_str(&rig.run("plugin test --json", "").stdout).unwrap();
        result["cases"][0].clone()
    };
    let seen = |keys: &str| run(keys)["report"]["publish"][0]["body"].take();
    let drawn = |keys: &str| seen(keys)["answers"][0].take();

    let fixed = drawn("now = 1970-01-02T01:00:00+01:00\nseed = 7");
    assert_eq!(fixed[0], 86_400_000);
    assert_eq!(drawn("now = '1970-01-02'\nseed = 7"), fixed);
    assert_ne!(drawn("seed = 8")[1], fixed[1]);
    assert_ne!(drawn("")[1], drawn("")[1]);

    let properties = seen(
        "properties = { message_id = 'm', priority = 3, routing-key = 'a.b', expiration = 9 }",
    )["properties"]
        .take();
    for (name, value) in [
        ("message-id", "m"),
        ("priority", "3"),
        ("routing-key", "a.b"),
        ("expiration", "9"),
    ] {
        assert_eq!(properties[name], value);
    }
    for (keys, words) in [
        ("now = 'noon'", "write a time after 1970"),
        ("properties.replyto = 'a'", "there is no property"),
        (
            "properties.priority = 'high'",
            "the property priority cannot be",
        ),
    ] {
        assert_has(run(keys)["differences"].to_string(), words);
    }
}
