//! Changing plugins and configuration under a running host.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::support::*;

const OWN_FILE: &str = "plugins.test.path = 'test.wasm'";

async fn rig() -> Rig {
    let rig = Rig::new(OWN_FILE).await;
    rig.write("test.wasm", test_plugin(0));
    rig
}

/// The version and the `region` that a message meets now.
async fn serving(rig: &Rig) -> String {
    rig.send([json!({"report": rig.out})]).await;
    let report = rig.amqp.take_one(&rig.out).await.json();
    format!(
        "{} {}",
        report["version"].as_str().unwrap(),
        report["region"].as_str().unwrap_or("-")
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_task_finishes_on_the_old_version_and_compiled_code_is_cached() {
    let rig = rig().await;
    rig.configure_over(&[OWN_FILE, "cache.path = 'cache'"]);
    rig.write("files/other", "");
    let mut host = rig.start().await;
    rig.send([json!({"wait_for": "go", "report": rig.out})])
        .await;
    host.wait_for("run 1", 1).await;

    rig.write("test.wasm", test_plugin(1));
    host.wait_for("reloaded", 1).await;
    assert_eq!(serving(&rig).await, "version:0001 -");
    rig.write("files/go", "");
    assert_eq!(
        rig.amqp.take_one(&rig.out).await.json()["version"],
        "version:0000"
    );

    assert_eq!(
        each(&host.events("loaded").into(), "/cached"),
        [false, false]
    );
    host.stop().await;
    assert_eq!(rig.start().await.events("loaded")[0]["cached"], true);
}

#[tokio::test(flavor = "multi_thread")]
async fn routes_grants_and_delays_change_with_no_restart() {
    let rig = rig().await;
    let host = rig.start().await;
    let route = "routes = [{ queue = 'q', task_type = '{TEST,NEW}', handler = 'test', retry.delays = ['250ms'] }]";

    rig.configure_over(&[OWN_FILE, route, "plugins.test.allow.kv = true"]);
    host.wait_for("reloaded", 1).await;
    rig.send([
        json!({"type": "NEW", "calls": [{"get": "a"}], "fail": {"reason": "timeout", "times": 1}}),
    ])
    .await;
    host.wait_for("done", 1).await;
    assert_eq!(host.events("retrying")[0]["wait"], "250ms");

    rig.configure(OWN_FILE);
    host.wait_for("reloaded", 2).await;
    rig.refuses(&[(json!({"get": "a"}), "plugins.test.allow.kv")])
        .await;
    host.signal("HUP");
    host.wait_for("nothing to reload", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_is_wrong_the_old_version_serves_and_health_says_why() {
    let rig = rig().await;
    let host = rig.start().await;
    let shows = async |words: &str| {
        until(words, async || {
            host.wait_for_health("plugins", "degraded")
                .await
                .contains(words)
        })
        .await;
        assert_eq!(serving(&rig).await, "version:0000 -");
    };

    let classifier = std::fs::read(plugin_folder().join("partner_errors.wasm")).unwrap();
    for (file, words) in [
        (&test_plugin(1)[..50_000], "cut short"),
        (b"", "is empty"),
        (&classifier, "does not export"),
    ] {
        rig.write("test.wasm", file);
        shows(words).await;
    }
    std::fs::remove_file(rig.path("test.wasm")).unwrap();
    shows("No such file").await;
    let pin = format!(
        "plugins.test = {{ sha256 = '{}', settings.region = 'eu' }}",
        hex::encode(Sha256::digest(test_plugin(2)))
    );
    rig.configure_over(&[OWN_FILE, &pin]);
    rig.write("test.wasm", test_plugin(1));
    shows("not the pinned").await;
    rig.write("wharfage.toml", "[queues.q");
    shows("not valid TOML").await;
    rig.configure_over(&[OWN_FILE, "plugins.test.timeuot = '1s'"]);
    shows("timeuot").await;

    rig.write("test.wasm", test_plugin(2));
    rig.configure_over(&[OWN_FILE, &pin, "limits.hops = 7"]);
    let needs = async || {
        host.wait_for_health("plugins", "degraded")
            .await
            .contains("a restart is needed for limits")
    };
    until("health to name the setting", needs).await;
    assert_eq!(serving(&rig).await, "version:0002 eu");
    rig.configure_over(&[OWN_FILE, &pin]);
    host.wait_for_health("plugins", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_reloads_under_load_lose_no_message_and_leave_memory_flat() {
    const RELOADS: usize = 200;
    const EACH: usize = 20;
    let rig = rig().await;
    let mut command = rig.command("run");
    command.env("WHARFAGE_LOG", "info,plugin=warn");
    let host = Host::spawn(command).await;
    host.wait_until_ready().await;
    let mut memory = Vec::new();
    for round in 1..=RELOADS {
        let tasks = (0..EACH).map(
            |n| json!({"id": format!("{round}.{n}"), "report": rig.out, "fail": {"reason": "timeout", "times": n % 2}}),
        );
        rig.send(tasks).await;
        match round % 10 {
            3 => rig.write("test.wasm", &test_plugin(0)[..round * 500]),
            7 => rig.write("wharfage.toml", format!("nonsense {round}")),
            _ => {}
        }
        if matches!(round % 10, 3 | 7) {
            let refusals = host.events("not reloaded").len();
            host.signal("HUP");
            host.wait_for("not reloaded", refusals + 1).await;
        }
        rig.write("test.wasm", test_plugin(round % 4));
        rig.configure_over(&[
            OWN_FILE,
            &format!("plugins.test.settings.region = 'r{round}'"),
        ]);
        host.signal("HUP");
        host.wait_for("loaded", round + 1).await;
        memory.push(["RssAnon", "VmSize"].map(|name| host.memory(name)));
    }

    let (mut ids, mut versions) = (BTreeSet::new(), BTreeSet::new());
    let is_last = |report: &Received| {
        versions.insert(report.json()["version"].to_string());
        ids.insert(report.json()["id"].to_string()) && ids.len() == RELOADS * EACH
    };
    assert_eq!(
        rig.amqp.take_until(&rig.out, 500, is_last).await.len(),
        RELOADS * EACH,
        "none ran twice"
    );
    assert_eq!(
        (versions.len(), rig.amqp.depth(&rig.dlq).await),
        (4, Some(0))
    );
    // An old version may still be running at any one reading, so these are the least of each stretch.
    let least =
        |rounds: &[[u64; 2]], figure: usize| rounds.iter().map(|both| both[figure]).min().unwrap();
    let [resident, reserved] = [0, 1].map(|figure| {
        (
            least(&memory[50..75], figure),
            least(&memory[175..], figure),
        )
    });
    println!("KiB after 50 and after 175 reloads: resident {resident:?}, reserved {reserved:?}");
    assert!(
        resident.1 < resident.0 + (24 << 10),
        "resident KiB: {resident:?}"
    );
    assert!(
        reserved.1 < reserved.0 * 3 / 2,
        "reserved KiB: {reserved:?}"
    );
}
