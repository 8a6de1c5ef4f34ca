//! Tests of `plugin pull`, `plugin push` and `plugin promote --wait`.

use std::process::{Child, Stdio};

use crate::support::*;

const PRODUCTION: &str = "
    mail.log_only = true
    limits.outbox = '5000B'
    databases.books.url = 'sqlite:hidden-database.db'
    categories.quota = { patterns = ['used up', '420-421'], action = 'archive' }
    queues.unrelated.name = '${Q}.hidden-queue'
    plugins.other.path = '${PLUGIN_DIR}/test_plugin.wasm'

    [plugins.test]
    owner = 'ACME'
    timeout = '7s'
    settings = { region = 'hidden-region', size = 1 }
    secrets.secret = 'hidden-secret'
    allow.http = ['https://api.example.com/hidden-path', 'https://api.example.com/hidden-too']
    allow.files.files = 'hidden-folder'
    allow.sql = ['books']
    allow.reply = true
    http.credentials = [{ url = 'https://api.example.com', headers.X-Key = 'hidden-key' }]

    [[routes]]
    queue = 'q'
    task_type = 'TEST'
    when = { 'header:kind' = ['a', '$${B}', '${KIND:-hidden-kind}'], '/partner' = ['ACME', 'hidden-partner'] }
    handler = 'test'
    settings.mode = 'hidden-mode'
    retry.delays = ['9s']

    [[routes]]
    queue = 'unrelated'
    task_type = '*'
    handler = 'other'
";

const LOCAL: &str = "
    databases.books.migrations = 'tables'
    [plugins.test]
    path = '${PLUGIN_DIR}/test_plugin.wasm'
    settings.region = '${REGION:-here}'
    allow.kv = true
";

const CASES: &str = "
    [[cases]]
    name = 'local values fill in the names'
    headers.kind = 'a'
    body = { type = 'TEST', partner = 'ACME', report = 'OUT', calls = [{ query = ['books', 'SELECT 1 FROM t', []] }] }
    expect.publish = [{ body.region = 'here' }]

    [[cases]]
    name = 'a grant that production lacks is refused'
    headers.kind = 'a'
    body = { type = 'TEST', partner = 'ACME', calls = [{ get = 'a' }] }
    expect.code = 'denied'

    [[cases]]
    name = 'the limits apply'
    headers.kind = 'a'
    body = { type = 'TEST', partner = 'ACME', publish = [{ to = 'OUT', zeros = 5000 }] }
    expect = { code = 'over_limit', reason = 'limits.outbox' }

    [[cases]]
    name = 'so do the retries'
    headers.kind = 'a'
    body = { type = 'TEST', partner = 'ACME', fail.reason = 'timeout' }
    expect.wait = '9s'

    [[cases]]
    name = 'and the categories'
    headers.kind = 'a'
    body = { type = 'TEST', partner = 'ACME', fail.reason = 'status 421' }
    expect = { category = 'quota', next = 'archive' }

    [[cases]]
    name = 'a stand-in takes the route of its value'
    headers.kind = 'withheld-1'
    body = { type = 'TEST', partner = 'ACME' }

    [[cases]]
    name = 'and the conditions'
    body = { type = 'TEST', partner = 'ACME' }
    expect.code = 'host.no_route'
";

#[tokio::test(flavor = "multi_thread")]
async fn a_pulled_configuration_has_productions_rules_and_none_of_its_values() {
    let mut rig = Rig::new(PRODUCTION).await;
    let _host = rig.start_for_commands().await;
    rig.write("mine/wharfage.toml", LOCAL);
    rig.write("mine/tables/1.sql", "CREATE TABLE t (a TEXT)");
    rig.write("mine/tests.toml", CASES.replace("OUT", &rig.out));
    let pull = format!("plugin pull test --token {ACME} --output mine/pulled.toml");

    let printed = rig.ok(&pull);

    assert_has(&printed, "only some paths of https://api.example.com");
    assert_has(&printed, "are empty: mode, secret, size.");
    let pulled = std::fs::read_to_string(rig.path("mine/pulled.toml")).unwrap();
    assert!(!pulled.contains("hidden"), "{pulled}");
    assert_has(&pulled, r#"http = ["https://api.example.com"]"#);
    assert_has(&pulled, "timeout = \"7s\"");
    assert_has(
        rig.ok("plugin test mine --config mine/pulled.toml"),
        "7 passed",
    );

    assert_eq!(rig.ok(&pull), printed);
    assert_has(
        rig.fails("plugin pull test --output mine/wharfage.toml"),
        "exists, and was not pulled",
    );
    assert_has(
        rig.fails(&format!("plugin pull other --token {ACME}")),
        "there is no plugin",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_pulled_route_gets_the_settings_of_its_local_counterpart() {
    let routes = |modes: [&str; 3]| {
        format!(
            "plugins.test.settings.mode = 'plain'
             routes = [
               {{ queue = 'q', task_type = 'A', handler = 'test', settings.mode = '{}', when.'/x' = 'y' }},
               {{ queue = 'q', task_type = 'A', handler = 'test', settings.mode = '{}' }},
               {{ queue = 'q', task_type = 'B', handler = 'test', settings.mode = '{}' }},
             ]",
            modes[0], modes[1], modes[2]
        )
    };
    let mut rig = Rig::new(&routes(["hidden"; 3])).await;
    let _host = rig.start_for_commands().await;
    rig.write("mine/wharfage.toml", routes(["first", "second", "third"]));

    rig.ok("plugin pull test --output mine/pulled.toml");

    let pulled = std::fs::read_to_string(rig.path("mine/pulled.toml")).unwrap();
    let pulled: Value = toml::from_str(&pulled).unwrap();
    assert_eq!(
        pluck(&pulled["routes"], "/settings/mode"),
        ["first", "second", "third"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_push_warns_of_a_build_that_is_older_than_its_source() {
    let mut rig = Rig::new("").await;
    let _host = rig.start_for_commands().await;
    rig.ok("plugin new mine --lang python");
    rig.write("mine/mine.wasm", test_plugin(1));
    let warnings = || rig.run("plugin push test mine", "").stderr;
    assert_eq!(warnings(), "");

    let source = std::fs::File::open(rig.path("mine/app.py")).unwrap();
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(60);
    source.set_modified(later).unwrap();

    assert_has(warnings(), "app.py has changed since");
}

/// Uploads a version, and starts the command that waits for it as a canary.
async fn start_canary(rig: &Rig, host: &Host, version: usize, flags: &str) -> Child {
    rig.write("upload.wasm", test_plugin(version));
    rig.ok("plugin push test upload.wasm");
    let mut command = rig.command(&format!("plugin promote test --canary 50% --wait {flags}"));
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the canary", async || {
        let plugin = host.api("GET /api/plugins/test", Value::Null).await;
        pluck(&plugin["releases"], "/action")
            .iter()
            .filter(|action| *action == "canary")
            .count()
            == version
    })
    .await;
    child
}

/// Sends tasks, which version 2 fails, until the command ends. Returns its status and its output.
async fn send_until_it_ends(rig: &Rig, mut child: Child) -> (bool, String) {
    wait_until("the command to end", async || {
        rig.send([json!({"fail": {"reason": "broken", "versions": [2]}})])
            .await;
        child.try_wait().unwrap().is_some()
    })
    .await;
    let output = child.wait_with_output().unwrap();
    (
        output.status.success(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_a_canary_succeeds_only_if_it_is_promoted() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let roles = || {
        json!(pluck(
            &rig.json("plugin versions test")["versions"],
            "/role"
        ))
    };

    let (ok, printed) =
        send_until_it_ends(&rig, start_canary(&rig, &host, 1, "--runs 5").await).await;
    assert!(ok, "{printed}");
    assert_has(printed, "was promoted");
    assert_eq!(roles(), json!(["previous", "active"]));

    let (ok, printed) =
        send_until_it_ends(&rig, start_canary(&rig, &host, 2, "--runs 5").await).await;
    assert!(!ok);
    assert_has(printed, "was rolled back: it failed");
    assert_eq!(roles(), json!(["previous", null, "active"]));

    let canary = start_canary(&rig, &host, 3, "--runs 1000000 --timeout 1s").await;
    let (ok, printed) = send_until_it_ends(&rig, canary).await;
    assert!(!ok);
    assert_has(&printed, "of 1000000 good runs");
    assert_has(&printed, "so it was rolled back");
    assert_eq!(roles(), json!(["previous", null, null, "active"]));
    assert_has(rig.fails("plugin promote test --wait"), "--canary");
}
