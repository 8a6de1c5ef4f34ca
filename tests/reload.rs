//! Tests of changing plugins and configuration under a running host.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::support::*;

/// This overlay loads the plugin from the rig's folder, where a test can replace it.
const LOCAL_PLUGIN: &str = "plugins.test.path = 'test.wasm'";

async fn rig_with_local_plugin() -> Rig {
    let rig = Rig::new(LOCAL_PLUGIN).await;
    rig.write("test.wasm", test_plugin(0));
    rig
}

/// Sends a task, and returns the version and the `region` setting of the plugin that ran it.
async fn version_and_region(rig: &Rig) -> String {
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
    let rig = rig_with_local_plugin().await;
    rig.configure_over(&[LOCAL_PLUGIN, "cache.path = 'cache'"]);
    rig.write("files/other", "");
    let mut host = rig.start().await;
    rig.send([json!({"wait_for": "go", "report": rig.out})])
        .await;
    host.wait_for("run 1", 1).await;

    rig.write("test.wasm", test_plugin(1));
    host.wait_for("reloaded", 1).await;
    assert_eq!(version_and_region(&rig).await, "version:0001 -");
    rig.write("files/go", "");
    assert_eq!(
        rig.amqp.take_one(&rig.out).await.json()["version"],
        "version:0000"
    );

    assert_eq!(
        pluck(&host.events("loaded").into(), "/cached"),
        [false, false]
    );
    host.stop().await;
    assert_eq!(rig.start().await.events("loaded")[0]["cached"], true);
}

#[tokio::test(flavor = "multi_thread")]
async fn routes_grants_and_delays_change_with_no_restart() {
    let rig = rig_with_local_plugin().await;
    let host = rig.start().await;
    let route = "[[routes]]
        queue = 'q'
        task_type = '{TEST,NEW}'
        handler = 'test'
        retry.delays = ['250ms']";

    rig.configure_over(&[LOCAL_PLUGIN, route, "plugins.test.allow.kv = true"]);
    host.wait_for("reloaded", 1).await;
    rig.send([
        json!({"type": "NEW", "calls": [{"get": "a"}], "fail": {"reason": "timeout", "times": 1}}),
    ])
    .await;
    host.wait_for("done", 1).await;
    assert_eq!(host.events("retrying")[0]["wait"], "250ms");

    rig.configure(LOCAL_PLUGIN);
    host.wait_for("reloaded", 2).await;
    rig.assert_calls_fail(&[(json!({"get": "a"}), "plugins.test.allow.kv")])
        .await;
    host.signal("HUP");
    host.wait_for("nothing to reload", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_is_wrong_the_old_version_serves_and_health_says_why() {
    let rig = rig_with_local_plugin().await;
    let host = rig.start().await;
    let assert_refused = async |words: &str| {
        host.wait_until_degraded_by("plugins", words).await;
        assert_eq!(version_and_region(&rig).await, "version:0000 -");
    };

    let classifier = std::fs::read(plugin_folder().join("partner_errors.wasm")).unwrap();
    for (file, words) in [
        (&test_plugin(1)[..50_000], "cut short"),
        (b"", "is empty"),
        (&classifier, "does not export"),
    ] {
        rig.write("test.wasm", file);
        assert_refused(words).await;
    }
    std::fs::remove_file(rig.path("test.wasm")).unwrap();
    assert_refused("No such file").await;
    let pin = format!(
        "plugins.test = {{ sha256 = '{}', settings.region = 'eu' }}",
        hex::encode(Sha256::digest(test_plugin(2)))
    );
    rig.configure_over(&[LOCAL_PLUGIN, &pin]);
    rig.write("test.wasm", test_plugin(1));
    assert_refused("not the pinned").await;
    rig.write("wharfage.toml", "[queues.q");
    assert_refused("not valid TOML").await;
    rig.configure_over(&[LOCAL_PLUGIN, "plugins.test.timeuot = '1s'"]);
    assert_refused("timeuot").await;

    rig.write("test.wasm", test_plugin(2));
    rig.configure_over(&[LOCAL_PLUGIN, &pin, "limits.hops = 7"]);
    host.wait_until_degraded_by("plugins", "a restart is needed for limits")
        .await;
    assert_eq!(version_and_region(&rig).await, "version:0002 eu");
    rig.configure_over(&[LOCAL_PLUGIN, &pin]);
    host.wait_for_health("plugins", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_reloads_under_load_lose_no_message_and_leave_memory_flat() {
    const RELOADS: usize = 200;
    const TASKS_PER_RELOAD: usize = 20;
    let rig = rig_with_local_plugin().await;
    let mut command = rig.command("run");
    command.env("WHARFAGE_LOG", "info,plugin=warn");
    let host = Host::spawn(command).await;
    host.wait_until_ready().await;
    let mut resident_kib = Vec::new();
    let mut reserved_kib = Vec::new();
    for round in 1..=RELOADS {
        let tasks = (0..TASKS_PER_RELOAD).map(|n| {
            json!({
                "id": format!("{round}.{n}"),
                "report": rig.out,
                "fail": {"reason": "timeout", "times": n % 2},
            })
        });
        rig.send(tasks).await;
        // Two rounds in every ten begin with a broken file, which the host must refuse.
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
            LOCAL_PLUGIN,
            &format!("plugins.test.settings.region = 'r{round}'"),
        ]);
        host.signal("HUP");
        host.wait_for("loaded", round + 1).await;
        resident_kib.push(host.memory_kib("RssAnon"));
        reserved_kib.push(host.memory_kib("VmSize"));
    }

    let mut ids = BTreeSet::new();
    let mut versions = BTreeSet::new();
    let is_last = |report: &Received| {
        versions.insert(report.json()["version"].to_string());
        ids.insert(report.json()["id"].to_string()) && ids.len() == RELOADS * TASKS_PER_RELOAD
    };
    assert_eq!(
        rig.amqp.take_until(&rig.out, 500, is_last).await.len(),
        RELOADS * TASKS_PER_RELOAD,
        "none ran twice"
    );
    assert_eq!(versions.len(), 4);
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));

    // An old version may still be running at any one reading, so the test compares the lowest
    // reading of 25 early rounds with the lowest of the last 25.
    let lowest = |readings: &[u64]| *readings.iter().min().unwrap();
    let early_resident = lowest(&resident_kib[50..75]);
    let late_resident = lowest(&resident_kib[175..]);
    let early_reserved = lowest(&reserved_kib[50..75]);
    let late_reserved = lowest(&reserved_kib[175..]);
    let summary = format!(
        "KiB after 50 and after 175 reloads: resident {early_resident} and {late_resident}, \
         reserved {early_reserved} and {late_reserved}"
    );
    println!("{summary}");
    assert!(late_resident < early_resident + (24 << 10), "{summary}");
    assert!(late_reserved < early_reserved * 3 / 2, "{summary}");
}
