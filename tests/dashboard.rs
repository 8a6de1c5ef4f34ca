//! Tests of the dashboard in Chromium. Each test starts a host, and runs a script from
//! tests/browser against it. The script's own comments say what it checks.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::support::*;

/// The dashboard must show this HTML as text, wherever a message carries it.
const MARKUP: &str = r#"<img src=x onerror="document.title='hacked'"><b id="injected">bold</b>"#;

/// A second queue, which stays empty.
const OTHER_QUEUE: &str = "queues.other = { name = '${Q}.other', consume = false }\n";

/// Gives the queue a label, and retries that do not come by themselves. The route `calls` has a
/// breaker that stays open, and the route `tracked` keeps trackers.
const PARTNER_ROUTES: &str = "
    [queues.q]
    labels = { customer = '/customer' }
    retry = { delays = ['1h'], max_attempts = 3 }

    [[routes]]
    name = 'calls'
    queue = 'q'
    task_type = 'CALL'
    handler = 'test'
    breaker = { failures = 2, probe_every = '1h' }

    [[routes]]
    name = 'tracked'
    queue = 'q'
    task_type = 'TEST'
    handler = 'test'
    track = { key = ['/id'] }
";

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_signs_in_finds_a_letter_retries_it_does_a_dry_run_and_purges() {
    let rig = Rig::new(OTHER_QUEUE).await;
    let host = rig.start().await;
    // The browser script searches for this letter and retries it.
    let needle = json!({
        "type": "TEST",
        "id": "needle",
        "partner": MARKUP,
        "note": MARKUP,
        "report": rig.out,
        "fail": {"reason": format!("timeout {MARKUP}"), "unless": "mended"},
    });
    // This number is too large for a `Value`, so it goes in as text.
    let body = needle
        .to_string()
        .replacen('{', r#"{"big": 12345678901234567890123, "#, 1);
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            body.as_bytes(),
            BasicProperties::default().with_headers(table(json!({MARKUP: MARKUP}))),
        )
        .await;
    rig.send(
        (0..60)
            .map(|n| json!({"fail": {"reason": if n < 40 { "invalid" } else { "cannot parse" }}})),
    )
    .await;
    host.wait_for("dead-lettered", 61).await;
    // With this file in place, the retried task succeeds.
    rig.write("files/mended", "");

    run_script("operator.js", &rig, &host).await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "needle");
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
    assert_eq!(rig.archive_files().len(), 2);
    let audit = host.api("GET /api/audit", Value::Null).await["entries"].take();
    assert_eq!(pluck(&audit, "/action"), ["purge", "archive", "retry"]);
    assert_eq!(pluck(&audit, "/count"), [58, 2, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_releases_a_fix_redrives_and_edits_and_an_operator_pauses() {
    let plugin = "[plugins.test]
        owner = 'ACME'
        settings = { region = 'setting-value' }
        secrets = { api_key = 'secret-value' }";
    let rig = Rig::new(&format!("{OTHER_QUEUE}{plugin}")).await;
    let host = rig.start().await;
    // These tasks fail only in version 0 of the plugin, so version 1 is their fix.
    rig.send((0..12).map(|n| {
        json!({
            "partner": "ACME",
            "fail": {"reason": format!("cannot parse {n} {MARKUP}"), "versions": [0]},
        })
    }))
    .await;
    rig.send(
        ["ACME", "RIVAL"].map(|partner| json!({"partner": partner, "fail": {"reason": "invalid"}})),
    )
    .await;
    host.wait_for("dead-lettered", 14).await;
    rig.write("fix.wasm", test_plugin(1));

    run_script("partner.js", &rig, &host).await;

    host.wait_for("done", 13).await;
    let mut actions = pluck(
        &host.api("GET /api/audit", Value::Null).await["entries"],
        "/action",
    );
    actions.reverse();
    assert_eq!(
        actions,
        [
            "push",
            "trial",
            "promote",
            "startRedrive",
            "endRedrive",
            "edit",
            "pause",
            "resume",
            "rollback"
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_sees_a_sources_lag_and_releases_a_blocked_key() {
    let kafka = Kafka::start(1);
    let overlay = "queues.q = { order_by = '/key', retry.delays = ['1h'] }
        schedules = [
            { name = 'n', cron = '0 0 1 1 *', time_zone = 'Europe/Warsaw', queue = 'full', body = 1 },
        ]
        [queues.full]
        name = '${Q}.full'
        kind = 'classic'
        consume = false
        arguments = { x-max-length = 1, x-overflow = 'reject-publish' }\n";
    let rig = Rig::new(&format!("{overlay}{}", kafka.source("full"))).await;
    kafka
        .producer
        .send((0..4).map(|n| KafkaRecord::new(n, n)))
        .await;
    let host = rig.start().await;
    rig.send([json!({"key": MARKUP, "fail": {"reason": "timeout"}})])
        .await;
    host.wait_for("retrying", 1).await;

    run_script("sources.js", &rig, &host).await;

    rig.send([json!({"key": MARKUP})]).await;
    host.wait_for("done", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_action_does_once_what_its_dialog_showed_and_loses_no_typing() {
    let labels = "queues.q.labels = { customer = '/customer' }";
    let rig = Rig::new(&format!("{labels}\n{OTHER_QUEUE}")).await;
    let host = rig.start().await;
    rig.write("fix.wasm", test_plugin(1));

    run_script("dialogs.js", &rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn results_are_honest_and_things_have_names() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    rig.write("broken.wasm", test_plugin(1));

    run_script("results.js", &rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_agrees_with_its_address_survives_slow_replies_and_forgets_at_sign_out() {
    let rig = Rig::new("queues.q.labels = { customer = '/customer' }").await;
    let host = rig.start().await;

    run_script("navigation.js", &rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partners_outage_leads_from_the_first_screen_to_each_task_and_its_end() {
    let partner = MockHttpServer::start().await;
    partner.answer("/down", 503, &[], "down for maintenance");
    partner.answer("/stock", 200, &[], r#"{"inStock":0}"#);
    let grant = format!("plugins.test.allow.http = ['{}']", partner.url);
    let rig = Rig::new(&format!("{grant}{PARTNER_ROUTES}")).await;
    let host = rig.start().await;
    rig.write("partner-url", &partner.url);

    run_script("tasks.js", &rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_shows_outages_of_the_broker_the_store_and_the_host_and_recovers() {
    let broker = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    let store = Proxy::to(&new_postgres_store().await).await;
    // The host must come back on the same port.
    let listen = format!("admin.listen = '127.0.0.1:{}'", free_port());
    let mut rig = Rig::new(&format!("{listen}\nstore.url = '{}'", store.url)).await;
    rig.env.push(("AMQP_URL", broker.url.clone()));
    let mut host = rig.start().await;

    let script = Script::new("outages.js", &rig, &host);
    script
        .run(async |request| match request {
            "cut the broker" => broker.set_up(false),
            "restore the broker" => broker.set_up(true),
            "cut the store" => store.set_up(false),
            "restore the store" => store.set_up(true),
            "stop the host" => host.stop().await,
            "start the host" => host = rig.start().await,
            _ => panic!("the script asked to {request}"),
        })
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_screen_and_dialog_is_accessible_and_readable_at_every_width() {
    let rig = Rig::new(&format!("plugins.test.owner = 'ACME'{PARTNER_ROUTES}")).await;
    let host = rig.start().await;
    rig.write("fix.wasm", test_plugin(1));

    run_script("appearance.js", &rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn people_sign_in_through_a_provider_and_every_kind_of_bad_answer_is_refused() {
    let port = free_port();
    let issuer = format!("http://127.0.0.1:{}", free_port());
    let overlay = format!(
        "[admin]
        listen = '127.0.0.1:{port}'
        public_url = 'http://127.0.0.1:{port}'

        [admin.oidc]
        issuer = '{issuer}'
        client_id = 'wharfage'
        client_secret = 'a secret/with+odd:characters'
        roles = [
            {{ claim = 'groups', value = 'ops', role = 'admin' }},
            {{ claim = 'organisation', role = 'partner' }},
        ]"
    );
    let rig = Rig::new(&overlay).await;
    rig.write("issuer", &issuer);
    let host = rig.start().await;

    let script = Script::new("sign-in.js", &rig, &host);
    script
        .run(async |request| {
            assert_eq!(request, "change the partners' rule");
            rig.configure(&overlay.replace("organisation", "company"));
            host.wait_for("reloaded", 1).await;
        })
        .await;

    let entries = host
        .api("GET /api/audit?search=example.com", Value::Null)
        .await["entries"]
        .take();
    let described = pluck(&entries, "")
        .into_iter()
        .map(|entry| format!("{} {}", entry["actor"], entry["action"]).replace('"', ""));
    assert_eq!(
        described.rev().collect::<Vec<_>>(),
        [
            "olga@example.com signIn",
            "olga@example.com pause",
            "pat@example.com signIn"
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn many_plugins_are_paged_and_searched() {
    let plugin = |n| {
        format!(
            "plugins.p{n} = {{ path = '${{PLUGIN_DIR}}/test_plugin.wasm', owner = 'PARTNER-{n}' }}\n"
        )
    };
    let rig = Rig::new(&(0..60).map(plugin).collect::<String>()).await;
    let host = rig.start().await;

    run_script("many-plugins.js", &rig, &host).await;
}

/// Runs a script that asks nothing of the test.
async fn run_script(name: &str, rig: &Rig, host: &Host) {
    let script = Script::new(name, rig, host);
    script
        .run(async |request| panic!("the script asked to {request}"))
        .await;
}

/// A script from tests/browser, with the settings that tests/browser/host.js reads.
struct Script(Command);

impl Script {
    fn new(name: &str, rig: &Rig, host: &Host) -> Self {
        let settings = json!({
            "url": host.url,
            "queue": rig.queue,
            "folder": rig.path(""),
            "tokens": {"admin": ADMIN, "viewer": VIEWER, "partner": ACME},
            "markup": MARKUP,
        });
        let mut command = Command::new("node");
        command
            .arg(root().join("tests/browser").join(name))
            .arg(settings.to_string())
            .env("WHARFAGE_CHROMIUM", required_env("WHARFAGE_CHROMIUM"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        Self(command)
    }

    /// Runs the script, which must succeed. Each line that it prints is a request, such as to cut
    /// the broker. The script waits until `serve` has done that.
    async fn run(mut self, mut serve: impl AsyncFnMut(&str)) {
        let mut child = self.0.spawn().unwrap();
        let mut requests = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut replies = child.stdin.take().unwrap();
        let serving = async {
            while let Some(request) = requests.next_line().await.unwrap() {
                serve(&request).await;
                replies.write_all(b"done\n").await.unwrap();
            }
        };
        let (output, ()) = tokio::join!(child.wait_with_output(), serving);
        let output = output.unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
