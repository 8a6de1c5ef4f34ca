//! What the released host stored must open whole. The files in `formats/` are its own output.

use sha2::{Digest, Sha256};

use crate::support::*;

/// The digest of the released migrations, in the order of [`RELEASED_MIGRATIONS`].
const RELEASED_MIGRATIONS_SHA256: &str =
    "a4b943dcc065bba8dce78a013fed81277a31bd2935978b0dcf51016ca30723ec";
const RELEASED_MIGRATIONS: [&str; 5] = ["001", "002", "002.sqlite", "002.postgres", "003"];

const TRACKED_ROUTE: &str = "routes = [{ name = 'tracked', queue = 'q', task_type = 'TEST', \
                             handler = 'test', track.key = ['/key'] }]";

fn migration(name: &str) -> String {
    let folder = root().join("runtime/src/storage/store/migrations");
    std::fs::read_to_string(folder.join(format!("{name}.sql"))).unwrap()
}

/// Moves a fixture's times to a few minutes ago, so that nothing in it has expired.
fn with_recent_times(fixture: &str) -> String {
    fixture.replace("17985154", &(now_ms() / 100_000 - 2).to_string())
}

/// Publishes the messages of one list in `headers-1.json` as the released host left them.
async fn publish_stored_messages(rig: &Rig, list: &str, queue: &str) {
    let fixture = with_recent_times(include_str!("formats/headers-1.json"));
    let fixture: Value = serde_json::from_str(&fixture).unwrap();
    for message in pluck(&fixture[list], "") {
        let stored = &message["properties"];
        let mut properties = BasicProperties::default()
            .with_delivery_mode(2)
            .with_headers(table(message["headers"].clone()));
        if let Some(priority) = stored["priority"].as_u64() {
            properties = properties.with_priority(priority as u8);
        }
        if let Some(id) = stored["correlation_id"].as_str() {
            properties = properties.with_correlation_id(id.into());
        }
        let body = message["body"].as_str().unwrap().as_bytes();
        rig.amqp.publish_to("", queue, body, properties).await;
    }
}

/// Builds a store of schema 3 with rows in every table.
async fn store_of_schema_3(engine: Engine, rig: &Rig) -> Database {
    let is_sqlite = engine == Engine::Sqlite;
    let blob = |bytes: &[u8]| {
        if is_sqlite {
            format!("X'{}'", hex::encode(bytes))
        } else {
            format!("'\\x{}'", hex::encode(bytes))
        }
    };
    let digest = |version| hex::encode(Sha256::digest(test_plugin(version)));
    let triggers = if is_sqlite {
        "002.sqlite"
    } else {
        "002.postgres"
    };

    let mut script = "CREATE TABLE wharfage_schema (version BIGINT PRIMARY KEY);".to_owned();
    for name in ["001", "002", triggers, "003"] {
        script += &migration(name).replace("@BLOB@", if is_sqlite { "BLOB" } else { "BYTEA" });
    }
    script += &with_recent_times(include_str!("formats/store-3.sql"))
        .replace("@CURSOR_BYTES@", &blob(b"page 9"))
        .replace("@UPLOAD_BYTES@", &blob(&test_plugin(1)))
        .replace("@UPLOAD_DIGEST@", &digest(1))
        .replace("@FILE_DIGEST@", &digest(0));
    if is_sqlite {
        script += "INSERT INTO wharfage_search (rowid, search) SELECT rowid, search FROM wharfage_letters;
                   UPDATE wharfage_indexed SET last_row = 2;";
    }

    let store = Database::new(engine, rig).await;
    match &store {
        Database::Sqlite(path) => {
            let connection = rusqlite::Connection::open(path).unwrap();
            connection.execute_batch(&script).unwrap();
        }
        _ => drop(store.rows(&script).await),
    }
    store
}

#[test]
fn the_released_migrations_are_never_edited() {
    let scripts = RELEASED_MIGRATIONS.map(migration).concat();
    assert_eq!(
        hex::encode(Sha256::digest(scripts)),
        RELEASED_MIGRATIONS_SHA256
    );
}

on_both_engines!(a_store_of_schema_3_opens_whole);
async fn a_store_of_schema_3_opens_whole(engine: Engine) {
    // The rows name their queue, so the runs on the two engines take turns with that queue.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TURN.lock().await;
    let mut rig = Rig::new("").await;
    let store = store_of_schema_3(engine, &rig).await;
    rig.write("test.wasm", test_plugin(0));
    rig.configure(&format!(
        "store.url = '{}'\n{TRACKED_ROUTE}
         queues.q = {{ name = 'store_3', retry.delays = ['1h'] }}
         plugins.test = {{ path = 'test.wasm', allow.kv = true }}",
        store.url()
    ));
    rig.queue = "store_3".to_owned();
    rig.ok("topology apply");
    publish_stored_messages(&rig, "deadLetters", "store_3_failed").await;
    let breakers = store
        .rows("SELECT partner, reason FROM wharfage_breakers")
        .await;
    assert_eq!(breakers, ["DELTA|timeout"]);
    let mut host = rig.start_for_commands().await;

    let trackers = rig.json("trackers list")["trackers"].take();
    assert_eq!(
        pluck(&trackers, "/status"),
        [
            "processing",
            "processed",
            "processing",
            "failed",
            "failed",
            "processed"
        ]
    );
    assert_eq!(trackers[5]["annotations"], json!({"job": "J1"}));
    assert_eq!(
        pluck(&rig.json("audit")["entries"], "/action"),
        [
            "pause",
            "rollback",
            "promote",
            "push",
            "endRedrive",
            "startRedrive"
        ]
    );
    let found = rig.json("dlq list q --search price")["messages"].take();
    assert_eq!(pluck(&found, "/id"), ["5fecc42157274451883da7b591c39b54"]);
    assert_eq!(pluck(&rig.json("dlq groups q")["groups"], "/count"), [1, 1]);
    assert_has(rig.ok("redrive list q"), "ee2196b0d6af");
    assert_has(
        rig.ok("redrive show q ee2196b0d6af"),
        "0 of 1 succeeded, 1 failed again",
    );
    assert_has(rig.ok("holds q"), "maintenance");
    let marks = "SELECT count(*) FROM wharfage_marks WHERE name = 'alert:store_3:warning'";
    assert_eq!(store.rows(marks).await, ["1"]);

    // The stored release remembers that its canary was rolled back, and the upload still runs.
    assert_has(
        rig.fails("plugin promote test"),
        "the canary d0893ce550db was rolled back",
    );
    let plugin = rig.json("plugin versions test");
    assert_eq!(
        pluck(&plugin["versions"], "/name"),
        ["the configured file", "v1"]
    );
    assert_eq!(pluck(&plugin["releases"], "/action"), ["rollback"]);
    let upload = hex::encode(Sha256::digest(test_plugin(1)));
    rig.ok(&format!("plugin promote test {upload}"));
    let task = |partner, key| json!({"partner": partner, "key": key, "calls": [{"get": "cursor"}], "report": rig.out});
    rig.send([
        task("ACME", "log-7"),
        task("GAMMA", "new"),
        task("ACME", "new"),
    ])
    .await;
    let report = rig.amqp.take_one(&rig.out).await.json();
    assert_eq!(report["version"], "version:0001");
    assert_eq!(report["answers"], json!(["page 9"]));
    host.wait_for("duplicate", 1).await;
    assert_eq!(host.wait_for("held", 1).await[0]["why"], "it is paused");

    host.stop().await;
    for queue in ["store_3", "store_3_failed", "store_3.retry.1h"] {
        rig.amqp.delete(queue).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_wait_with_header_set_1_go_on_where_they_were() {
    let rig = Rig::new(&format!("{TRACKED_ROUTE}\nqueues.q.max_hold = '3h'")).await;
    rig.ok("topology apply");
    publish_stored_messages(&rig, "waiting", &rig.named("retry.100ms")).await;

    let host = rig.start().await;

    let mut letters = rig.amqp.take(&rig.dlq, 2).await;
    letters.sort_by_key(|letter| letter.header("x-wharfage-task-id").to_string());
    let [deferring, retrying] = &letters[..] else {
        unreachable!()
    };
    // This task had one attempt behind it, so it ran only twice more.
    assert_eq!(host.run_times("retrying").len(), 2);
    assert_eq!(
        pluck(&retrying.header("x-wharfage-history"), "/attempt"),
        [1, 2, 3]
    );
    assert_eq!(
        retrying.header("x-wharfage-original-routing-key"),
        "logs.acme"
    );
    assert_eq!(
        retrying.header("x-wharfage-original-cc"),
        json!(["elsewhere"])
    );
    assert_eq!(
        retrying.header("x-wharfage-original-expiration"),
        "86400000"
    );
    assert_has(
        retrying.header("traceparent").to_string(),
        "0af7651916cd43dd",
    );
    // This task finished the 250 ms that were left of its wait. It had been held for two hours
    // already, so one more hour went past `max_hold`.
    assert_eq!(deferring.category_and_code(), "transient host.max_hold");
    let mut legs = host.events("held");
    legs.retain(|event| event["task"] == "deferring");
    assert_eq!(pluck(&legs.into(), "/wait"), ["250ms", "150ms", "100ms"]);
    assert_eq!(host.wait_for("done", 1).await[0]["task"], "paused");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recording_of_format_1_still_replays() {
    let rig = Rig::new("").await;
    rig.write("recording.json", include_str!("formats/recording-1.json"));
    rig.write("old.wasm", test_plugin(0));
    rig.write("new.wasm", test_plugin(1));
    rig.write(
        "cases.toml",
        "[[cases]]
         name = 'recorded'
         recording = 'recording.json'
         expect.publish = [{ body = { read = 'contents', region = 'north', partner = 'ACME' } }]",
    );

    assert_has(
        rig.ok("plugin test cases.toml --plugin new.wasm"),
        "1 passed",
    );
    let old = rig.run("plugin test cases.toml --plugin old.wasm", "");
    assert_has(old.stdout, "no [redacted]");
}
