//! Tests of whole configuration files, and a helper with which other tests make a configuration.

use std::{path::Path, time::Duration};

use super::*;

/// Reads a configuration, and panics if it has an error.
pub fn config(source: &str) -> Arc<Config> {
    config_in(source, Environment::default())
}

fn config_in(source: &str, environment: Environment) -> Arc<Config> {
    let draft = Draft::parse(
        Path::new("/etc/wharfage/wharfage.toml"),
        source,
        environment,
    )
    .unwrap();
    draft.accept().unwrap_or_else(|report| panic!("{report}"))
}

/// Returns the problems of a configuration, as `wharfage check` prints them.
pub(super) fn report(source: &str) -> String {
    match Draft::parse(Path::new("wharfage.toml"), source, Environment::default()) {
        Ok(draft) => draft.report.to_string(),
        Err(report) => report.to_string(),
    }
}

#[test]
fn each_bad_file_gets_the_report_beside_it() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("runtime/src/config/bad");
    let files = std::fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = files
        .filter(|file| file.extension().is_some_and(|ending| ending == "toml"))
        .collect();
    assert!(!files.is_empty());
    for file in files {
        let report = report(&std::fs::read_to_string(&file).unwrap());
        assert!(!report.contains("hunter2"), "{report}");
        insta::with_settings!({
            snapshot_path => &folder,
            prepend_module_to_snapshot => false,
            omit_expression => true
        }, {
            insta::assert_snapshot!(file.file_stem().unwrap().to_str().unwrap(), report);
        });
    }
}

#[test]
fn a_bare_queue_gets_the_documented_defaults() {
    let config = config("[queues.q]");
    let queue = &config.queues[0];
    let waits: Vec<_> = queue
        .wait_delays
        .iter()
        .map(|delay| queue.wait_queue(*delay))
        .collect();
    assert_eq!(
        waits,
        ["q.retry.5s", "q.retry.30s", "q.retry.5m", "q.retry.30m"]
    );
    assert_eq!(queue.retry.max_attempts, 5);
    assert_eq!(queue.prefetch, 512);
    assert_eq!(queue.kind, QueueKind::Quorum);
    assert_eq!(queue.dead_letter_queue, "q_failed");
    assert_eq!(queue.archive_queue, "q_archive");
    assert_eq!(queue.retention, Some(Duration::from_secs(365 * 86_400)));
    assert_eq!(
        config.archive.path.to_string(),
        "/etc/wharfage/dlq_archives"
    );
}

#[test]
fn the_environment_fills_in_and_overrides_the_file() {
    let environment = Environment::from([
        ("PREFIX", "dev_"),
        ("N", "7"),
        ("AMQP_URL", "amqps://b.example"),
        ("DLQ_RETENTION_DAYS", "2"),
    ]);
    let source = r#"
        broker.urls = ["amqp://a.example"]
        [queues.q]
        name = "${PREFIX}q"
        prefetch = "${N}"
        retention = "forever"
        arguments = { x-max-length = "${N}" }
    "#;
    let config = config_in(source, environment);
    let queue = &config.queues[0];
    assert_eq!(
        config.broker.urls,
        [Secret::new("amqps://b.example".into())]
    );
    assert_eq!(queue.name, "dev_q");
    assert_eq!(queue.dead_letter_queue, "dev_q_failed");
    assert_eq!(queue.prefetch, 7);
    assert_eq!(queue.retention, Some(Duration::from_secs(2 * 86_400)));
    assert_eq!(queue.arguments["x-max-length"], crate::model::Value::I64(7));
}

#[test]
fn settings_reach_a_plugin_as_text_or_json_and_secrets_do_not_print() {
    let config = config(
        r#"
        [queues.q]
        [plugins.p]
        path = "p.wasm"
        settings = { region = "eu", n = 0x10, map = { a = [1.5, true, "x"] } }
        secrets = { key = "hunter2" }
    "#,
    );
    let settings = &config.plugins["p"].settings;
    assert_eq!(settings["region"], "eu");
    assert_eq!(settings["n"], "16");
    assert_eq!(settings["map"], r#"{"a":[1.5,true,"x"]}"#);
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn narrower_routes_may_come_before_wider_ones() {
    let report = report(
        r#"
        queues.q.partner_from = "/partner"
        plugins = { p.path = "p.wasm", acme = { path = "a.wasm", owner = "ACME" } }
        routes = [
          { queue = "q", task_type = "LOG", handler = "acme" },
          { queue = "q", task_type = "LOG", when = { "/partner" = ["ACME", "B"] }, handler = "p" },
          { queue = "q", task_type = "LOG", handler = "p" },
          { queue = "q", task_type = "LOG_?", handler = "p" },
          { queue = "q", task_type = "LOG_*", handler = "p" },
          { queue = "q", task_type = "*", handler = "p" },
        ]
    "#,
    );
    assert_eq!(report, "");
}

#[test]
fn the_store_keeps_rows_forever_until_a_reload_says_otherwise() {
    let running = config("[queues.q]");
    assert_eq!(running.retention.trackers, None);
    assert_eq!(running.retention.audit, None);

    let mut new = Config::clone(&config(
        "store = { keep_trackers = '2h', keep_audit = '1d' }\n[queues.q]",
    ));
    assert!(diff::keep_until_restart(&mut new, &running).is_empty());
    let retention = new.retention;
    assert_eq!(retention.trackers, Some(Duration::from_secs(2 * 3600)));
    assert_eq!(retention.audit, Some(Duration::from_secs(86_400)));
}

#[test]
fn one_queues_name_cannot_be_anothers_key() {
    assert!(report("queues = { a.name = 'b', b.name = 'c' }").contains("another queue's key"));
}
