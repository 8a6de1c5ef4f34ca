//! Tests of the `check` and `publish` commands, and of how the host starts up.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn check_reports_the_files_errors_before_it_compiles_and_run_refuses_with_the_same() {
    let rig = Rig::new("").await;
    let module = std::fs::read(plugin_folder().join("partner_errors.wasm")).unwrap();
    rig.write("errors.wasm", &module);
    rig.write("half.wasm", &module[..module.len() / 2]);
    rig.write("empty-module.wasm", b"\0asm\x01\0\0\0");
    rig.write("text.wasm", "not wasm");
    let config = r#"[queues.q]
prefech = 1
[plugins]
errors.path = "errors.wasm"
missing.path = "missing.wasm"
text.path = "text.wasm"
half.path = "half.wasm"
bare.path = "empty-module.wasm"
pinned = { path = "text.wasm", sha256 = "0000000000000000000000000000000000000000000000000000000000000000" }
[[routes]]
queue = "q"
task_type = "*"
handler = "errors"
classifier = "bare"
[[routes]]
queue = "q"
task_type = "A"
handler = "text"
[[routes]]
queue = "q"
task_type = "B"
handler = "eror"
"#;
    rig.write("wharfage.toml", config);
    std::fs::create_dir_all(rig.path("state/cache")).unwrap();

    let of_file = rig.fails("check");
    assert_eq!(rig.fails("run"), of_file);
    assert!(!rig.path("state/cache/compiled").exists());
    let json: Value = serde_json::from_str(&rig.run("check --json", "").stdout).unwrap();
    assert_eq!(json["ok"], false);
    assert_eq!(json["problems"][0]["line"], 2);
    assert_eq!(json["problems"][0]["hint"], "did you mean `prefetch`?");

    let without_bad_routes = &config[..config.match_indices("[[routes]]").nth(1).unwrap().0];
    rig.write(
        "wharfage.toml",
        without_bad_routes.replace("prefech", "prefetch"),
    );
    let report = format!("{of_file}\n{}", rig.fails("check"));

    let folder = rig.path("");
    let filters = vec![
        (folder.to_str().unwrap(), ""),
        ("cut short: .*", "cut short: …"),
    ];
    insta::with_settings!({filters => filters}, {
        insta::assert_snapshot!("check", report);
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shipped_configuration_passes_check() {
    let mut rig = Rig::new("").await;
    rig.env.extend([
        ("DEMO_DIR", rig.path("").display().to_string()),
        ("DEMO_PORT", "0".into()),
        ("DEMO_TOKEN", "one".into()),
        ("DEMO_SKY_TOKEN", "other".into()),
        ("SMTP_URL", required_env("WHARFAGE_TEST_SMTP_URL")),
        ("PARTNER_API", "http://127.0.0.1:1".into()),
        (
            "SQL_CONNECTION_STRING",
            "sqlserver://a:b@127.0.0.1/c".into(),
        ),
        (
            "EVENT_HUBS_CONNECTION_STRING",
            "Endpoint=sb://127.0.0.1/;SharedAccessKeyName=a;SharedAccessKey=b".into(),
        ),
        (
            "COSMOS_CONNECTION_STRING",
            "AccountEndpoint=https://127.0.0.1;AccountKey=a2V5".into(),
        ),
        ("COSMOS_ENDPOINT", "https://127.0.0.1".into()),
        ("COSMOS_DATABASE", "shop".into()),
    ]);
    let files: Vec<_> = std::fs::read_dir(root().join("config"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == "toml")
        })
        .collect();
    assert!(files.len() >= 2);
    for file in files {
        let output = rig.command("check --config").arg(&file).output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{file:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dotenv_fills_in_what_the_environment_lacks() {
    let rig = Rig::new("queues.q.name = '${Q}.${STAGE}'").await;
    rig.write(".env", "\u{feff}Q=ignored\r\nSTAGE=dev\r\n");

    assert_has(
        rig.ok("topology show"),
        &format!("{}.dev_failed", rig.queue),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn env_files_take_the_place_of_dotenv_and_must_exist() {
    let rig = Rig::new("queues.q.name = '${STAGE}.${REGION}.${TEAM:-none}'").await;
    rig.write(".env", "STAGE=dev\nREGION=home\nTEAM=ours");
    rig.write("common.env", "STAGE=any\nREGION=eu");
    rig.write("live.env", "STAGE=live");

    assert_has(
        rig.ok("topology show --env-file common.env --env-file live.env"),
        "live.eu.none_failed",
    );
    assert_has(
        rig.fails("check --env-file common.env --env-file lvie.env"),
        "lvie.env: error: there is no such file",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn publish_sends_all_of_its_input_or_none() {
    let rig = Rig::new("").await;

    assert_has(
        rig.run("publish q", "{}\n{oops}\n").stderr,
        "nothing was published from standard input: it is not JSON or JSON Lines: \
         key must be a string at line 2",
    );
    assert_has(
        rig.run("publish no-such-queue", "{}").stderr,
        "there is no queue \"no-such-queue\"",
    );
    let lines: String = (0..1000).map(|n| format!("{{\"n\": {n}.0}}\r\n")).collect();
    assert_eq!(
        rig.run("publish q -H from=test", &lines).stdout,
        format!("published 1000 messages to {}\n", rig.queue)
    );
    assert!(rig.run("publish q --raw", b"\xff\0").ok);

    let received = rig.amqp.take(&rig.queue, 1001).await;
    for (message, line) in received.iter().zip(lines.lines()) {
        assert_eq!(message.body, line.as_bytes());
        assert_eq!(message.header("from"), "test");
    }
    assert_eq!(received[0].properties.delivery_mode(), &Some(2));
    assert_eq!(received[1000].body, b"\xff\0");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_text_log_keeps_a_plugins_words_on_one_line() {
    let rig = Rig::new("").await;
    rig.ok("topology apply");
    rig.send([json!({"log": ["one\nERROR forged \u{1b}[2J", 1], "report": rig.out})])
        .await;
    // `Host` always asks for a JSON log, so this test starts the process itself.
    let mut host = tokio::process::Command::from(rig.command("run"))
        .stderr(std::fs::File::create(rig.path("log")).unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    rig.amqp.take_one(&rig.out).await;
    host.kill().await.unwrap();

    assert_has(
        std::fs::read_to_string(rig.path("log")).unwrap(),
        r#"text="one\nERROR forged \u{1b}[2J""#,
    );
}
