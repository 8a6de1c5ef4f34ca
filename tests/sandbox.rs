//! Tests of the sandbox, in which a plugin can harm only its own message.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_crash_fails_only_its_own_message_and_says_which_it_was() {
    let rig = Rig::new(
        "plugins.test = { timeout = '3s', memory = '16MiB', reuse = 100 }
         queues.q.retry.max_attempts = 1",
    )
    .await;
    let _host = rig.start().await;
    for (crash, kind, reason_parts) in [
        (
            "spin",
            "transient host.timeout",
            &["plugin test timed out after 3s (plugins.test.timeout)"][..],
        ),
        (
            "allocate",
            "processing host.memory",
            &["went over its memory limit of 16 MiB (plugins.test.memory)"],
        ),
        (
            "recurse",
            "processing host.stack_overflow",
            &["overflowed its stack", "at test_plugin::recurse"],
        ),
        (
            "recurse_lightly",
            "processing host.stack_overflow",
            &["overflowed its stack", "at test_plugin::recurse_lightly"],
        ),
        (
            "panic",
            "processing host.panic",
            &[
                "panicked at test-plugin/src/lib.rs:",
                "the wharf is on fire\n  at test_plugin::crash",
            ],
        ),
    ] {
        rig.send([
            json!({"id": "before", "report": rig.out}),
            json!({"id": crash, "report": rig.out, "crash": crash}),
            json!({"id": "after", "report": rig.out}),
        ])
        .await;

        let letter = rig.amqp.take_one(&rig.dlq).await;
        assert_eq!(letter.category_and_code(), kind, "{}", letter.reason());
        assert_eq!(letter.json()["id"], crash, "{}", letter.reason());
        assert_eq!(letter.header("x-wharfage-classified-by"), "host");
        for part in reason_parts {
            assert_has(letter.reason(), part);
        }
        // The two other tasks publish their reports, and the crashed task's report is discarded.
        for report in rig.amqp.take(&rig.out, 2).await {
            assert_ne!(report.json()["id"], crash);
        }
    }
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
    assert_eq!(rig.amqp.depth(&rig.out).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_more_spinners_than_cores_the_host_answers_and_other_messages_flow() {
    let spinners = 4 * std::thread::available_parallelism().unwrap().get();
    let rig = Rig::new(&format!(
        "plugins.test = {{ timeout = '10m', concurrency = {} }}",
        spinners + 8
    ))
    .await;
    let host = rig.start().await;
    rig.send((0..spinners).map(|_| json!({"crash": "spin"})))
        .await;
    host.wait_for("run ", spinners).await;

    // These tasks outnumber the prefetch. They all finish only if their acknowledgements do not
    // wait for the spinning tasks.
    rig.send((0..700).map(|_| json!({"report": rig.out}))).await;

    rig.amqp.take(&rig.out, 700).await;
    assert_eq!(host.get("/live").await.0, 200);
    assert!(
        host.events("retrying").is_empty(),
        "the spinners are still spinning"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_is_reused_up_to_its_limit_but_never_across_partners_or_after_a_trap() {
    // Each number is how many tasks the instance has run, including the task that reports it.
    for (settings, expected) in [
        ("reuse = 1", [1, 1, 1, 1, 1, 1, 1]),
        ("reuse = 3", [1, 2, 1, 3, 1, 1, 2]),
        ("reuse = 3, concurrency = 1", [1, 2, 1, 1, 2, 1, 1]),
    ] {
        let rig = Rig::new(&format!("plugins.test = {{ {settings} }}")).await;
        let _host = rig.start().await;
        let mut runs_of_instance = Vec::new();
        for partner in ["A", "A", "B", "A", "A", "crash", "A", "B"] {
            if partner == "crash" {
                rig.send([json!({"partner": "A", "crash": "panic"})]).await;
                rig.amqp.take_one(&rig.dlq).await;
            } else {
                rig.send([json!({"partner": partner, "report": rig.out})])
                    .await;
                runs_of_instance.push(rig.amqp.take_one(&rig.out).await.json()["calls"].clone());
            }
        }
        assert_eq!(runs_of_instance, expected, "{settings}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_component_runs_like_a_plain_module() {
    let rig = Rig::new("plugins.test.path = 'component.wasm'").await;
    let module = std::fs::read(plugin_folder().join("test_plugin.wasm")).unwrap();
    let component = wit_component::ComponentEncoder::default()
        .module(&module)
        .unwrap()
        .encode()
        .unwrap();
    rig.write("component.wasm", component);
    let _host = rig.start().await;

    rig.send([json!({"id": "a", "report": rig.out})]).await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "a");
}

#[tokio::test(flavor = "multi_thread")]
async fn plugins_run_where_the_address_space_is_capped() {
    let rig = Rig::new("").await;
    let mut capped = std::process::Command::new("sh");
    capped
        .args([
            "-c",
            "ulimit -v 8000000 && exec \"$0\" run",
            env!("CARGO_BIN_EXE_wharfage"),
        ])
        .current_dir(rig.path(""))
        .envs(rig.env.clone());
    let host = Host::spawn(capped).await;
    host.wait_until_ready().await;

    rig.send((0..100).map(|_| json!({"report": rig.out}))).await;

    rig.amqp.take(&rig.out, 100).await;
    assert_eq!(host.events("no address space for a pool").len(), 1);
}
