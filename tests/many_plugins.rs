//! Tests of what many plugins cost together.

use crate::support::*;

/// Gives each of `count` partners a file, with a plugin of its own that has the test plugin's code.
fn add_partners(rig: &Rig, count: usize, settings: &str) {
    for n in 0..count {
        let file = format!(
            "plugins.p{n} = {{ path = '${{PLUGIN_DIR}}/test_plugin.wasm', owner = 'P{n}', {settings} }}
            routes = [{{ queue = 'q', task_type = '*', handler = 'p{n}' }}]"
        );
        rig.write(&format!("partners/p{n}.toml"), file);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_plugins_share_one_copy_of_their_code_and_one_pool_but_no_instance() {
    let rig = Rig::new("include = ['partners/*.toml']").await;
    let alone = rig.start().await;
    let [reserved, resident] = ["VmSize", "RssAnon"].map(|name| alone.memory_kib(name));
    drop(alone);
    add_partners(
        &rig,
        1000,
        "reuse = 10, allow.publish = [{ routing_key = '${Q}.out' }]",
    );

    let host = rig.start().await;

    assert_eq!(host.events("no address space"), [Value::Null; 0]);
    assert!(host.memory_kib("VmSize") < reserved + (4 << 20));
    let kib_per_plugin = host.memory_kib("RssAnon").saturating_sub(resident) / 1000;
    assert!(kib_per_plugin < 150, "each takes {kib_per_plugin} KiB");
    assert!(host.open_descriptors() < 100);
    rig.send(
        (0..1000)
            .step_by(10)
            .map(|n| json!({"partner": format!("P{n}"), "report": rig.out})),
    )
    .await;
    for report in rig.amqp.take(&rig.out, 100).await {
        assert_eq!(report.json()["calls"], 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn forty_growing_plugins_stay_within_the_limit_and_each_gets_all_of_its_own_memory() {
    let rig = Rig::new(
        "include = ['partners/*.toml']
        limits.plugin_memory = '128MiB'
        plugins.test.memory = '32MiB'
        queues.q.retry.max_attempts = 1",
    )
    .await;
    add_partners(&rig, 40, "memory = '32MiB'");
    let host = rig.start().await;
    rig.call_capabilities(json!([])).await;
    let peak_before = host.memory_kib("VmHWM");

    rig.send((0..80).map(|n| json!({"partner": format!("P{}", n % 40), "crash": "allocate"})))
        .await;

    for letter in rig.amqp.take(&rig.dlq, 80).await {
        assert_has(
            letter.reason(),
            "went over its memory limit of 32 MiB (plugins.p",
        );
    }
    // Without the limit, the runs together take over 2 GiB. The pool of instances keeps a few MiB
    // of each that has ended.
    let growth_mib = (host.memory_kib("VmHWM") - peak_before) >> 10;
    assert!(growth_mib < 768, "it grew by {growth_mib} MiB");
    assert_has(
        host.get("/metrics").await.1,
        "wharfage_plugin_pool_bytes{kind=\"limit\"} 134217728",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_instances_make_way_and_a_run_that_needs_more_than_the_whole_limit_is_told_so() {
    let rig = Rig::new(
        "limits.plugin_memory = '16MiB'\nplugins.test.reuse = 100\nqueues.q.retry.max_attempts = 1",
    )
    .await;
    assert_has(
        rig.run("check", "").stderr,
        "plugins.test.memory is more than all plugins may use together",
    );
    let host = rig.start().await;

    // These partners' instances cannot all stay idle in 16 MiB.
    for n in 0..30 {
        rig.call_capabilities_as(json!(format!("P{n}")), json!([]))
            .await;
    }
    rig.send([json!({"crash": "allocate"})]).await;

    assert_has(
        rig.amqp.take_one(&rig.dlq).await.reason(),
        "memory limit of 16 MiB (limits.plugin_memory)",
    );
    assert_eq!(host.events("held"), [Value::Null; 0]);
}
