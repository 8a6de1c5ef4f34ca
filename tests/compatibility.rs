//! Tests of the formats that users have stored and the interfaces that they build on. Removing or
//! changing a line of one of these snapshots is a breaking change.

use crate::support::*;

/// Asserts that `lines` match the snapshot of this name in tests/formats.
#[track_caller]
fn assert_matches_snapshot(name: &str, lines: impl IntoIterator<Item = String>) {
    let text = lines.into_iter().collect::<Vec<_>>().join("\n");
    insta::with_settings!({
        snapshot_path => "formats",
        prepend_module_to_snapshot => false,
        omit_expression => true
    }, {
        insta::assert_snapshot!(name, text);
    });
}

/// Flattens a JSON document into one line for each value, and leaves out its prose.
fn flatten(path: &str, json: &Value) -> Vec<String> {
    match json {
        Value::Object(fields) if !fields.is_empty() => {
            let mut lines = Vec::new();
            for (name, value) in fields {
                let is_prose =
                    ["description", "summary"].contains(&name.as_str()) && value.is_string();
                if !is_prose {
                    lines.extend(flatten(&format!("{path} {name}"), value));
                }
            }
            // An object that holds only prose still gets a line.
            if lines.is_empty() {
                flatten(path, &json!({}))
            } else {
                lines
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            let mut lines = Vec::new();
            for item in items {
                let name = item["name"].as_str().unwrap_or_default();
                lines.extend(flatten(&format!("{path} [{name}]"), item));
            }
            lines
        }
        leaf => vec![format!(
            "{} = {leaf}",
            path.trim_start().replace(" properties ", " .")
        )],
    }
}

#[test]
fn the_wit_stays() {
    let wit = std::fs::read_to_string(root().join("wit/plugin.wit")).unwrap();
    let code = wit
        .lines()
        .map(|line| line.split("//").next().unwrap().trim_end());
    assert_matches_snapshot(
        "wit",
        code.filter(|line| !line.is_empty()).map(str::to_owned),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_openapi_document_stays() {
    let host = Rig::new("").await.start_without_worker().await;
    let mut document = host.api("GET /api/openapi.json", Value::Null).await;
    document["info"].take();
    assert_matches_snapshot("openapi", flatten("", &document));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_configurations_schema_stays() {
    assert_matches_snapshot(
        "configuration",
        flatten("", &Rig::new("").await.json("schema")),
    );
}

/// Describes a command and all its subcommands. Each gets a line for its usage, and a line for each
/// argument, with the argument's environment variable, default and possible values.
fn command_line(rig: &Rig, command: &str) -> Vec<String> {
    let help = rig
        .command(&format!("{command} -h"))
        .env_clear()
        .env("COLUMNS", "1000")
        .output()
        .unwrap()
        .stdout;
    let help = String::from_utf8(help).unwrap();
    let mut lines = Vec::new();
    let mut heading = "";
    for line in help.lines() {
        let Some(entry) = line.strip_prefix("  ").map(str::trim_start) else {
            lines.extend(line.strip_prefix("Usage: ").map(str::to_owned));
            heading = line;
            continue;
        };
        let (name, about) = entry.split_once("  ").unwrap_or((entry, ""));
        let notes = about
            .split('[')
            .skip(1)
            .filter_map(|note| Some(format!(" [{}]", note.split_once(']')?.0)));
        let is_global_flag = ["--help", "--config", "--env-file", "--json"]
            .iter()
            .any(|flag| name.contains(flag));
        match heading {
            "Commands:" if name == "help" => {}
            "Commands:" => lines.extend(command_line(rig, format!("{command} {name}").trim())),
            // The global flags are listed once, under the top-level command.
            _ if is_global_flag && !command.is_empty() => {}
            _ => lines.push(format!("  {command}: {name}{}", notes.collect::<String>())),
        }
    }
    lines
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_stays() {
    assert_matches_snapshot("command_line", command_line(&Rig::new("").await, ""));
}

#[test]
fn the_names_of_headers_stay() {
    let source = std::fs::read_to_string(root().join("runtime/src/model/headers.rs")).unwrap();
    let names = source
        .split('"')
        .filter(|text| text.starts_with("x-"))
        .map(str::to_owned);
    assert_matches_snapshot("headers", names.collect::<std::collections::BTreeSet<_>>());
}

in_both_places!(an_archive_file_of_format_1_is_listed_and_restored_whole);

async fn an_archive_file_of_format_1_is_listed_and_restored_whole(place: Place) {
    let mut rig = Rig::new("").await;
    let archive = Archive::new(place, &mut rig).await;
    let file = include_str!("formats/archive-1.json");
    archive
        .write("2026/01/01/1767225660000_TEST_unknown_4f1c.json", file)
        .await;
    assert_eq!(
        pluck(&rig.json("archive list")["files"], "/taskType"),
        ["TEST"]
    );
    let _host = rig.start_without_worker().await;

    rig.ok("archive restore 4f1c --queue q");
    let message = rig.amqp.take_one(&rig.queue).await;
    assert_eq!(
        message.body,
        b"{\"type\": \"TEST\", \"id\": 12345678901234567890123, \"price\": 1.10}\n"
    );
    assert_eq!(
        message.typed_header("i64"),
        Some(&AMQPValue::LongLongInt(-9_007_199_254_740_993))
    );

    rig.ok("archive restore 4f1c --queue q --to-dlq");
    let letter = rig.json("dlq list q --refresh")["messages"][0].take();
    assert_eq!(letter["errorMessage"], "invalid price");
    assert_eq!(letter["retryCount"], 2);
    rig.ok(&format!("dlq archive q {}", letter["id"].as_str().unwrap()));
    let new_file = archive.read(&archive.files().await[1]).await;
    let old: Value = serde_json::from_str(file).unwrap();
    let new: Value = serde_json::from_slice(&new_file).unwrap();
    assert_eq!(new["properties"], old["properties"]);
    assert_eq!(new["exact"]["body_base64"], old["exact"]["body_base64"]);
    for (name, value) in old["exact"]["headers"].as_object().unwrap() {
        assert_eq!(&new["exact"]["headers"][name], value, "{name}");
    }
}

on_both_engines!(a_store_of_schema_1_opens_whole);
async fn a_store_of_schema_1_opens_whole(engine: Engine) {
    // A tracker's id comes from its queue's name, so the two runs take turns with that queue.
    static QUEUE_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _queue_guard = QUEUE_LOCK.lock().await;
    let mut rig = Rig::new("").await;
    let store = Database::new(engine, &rig).await;
    let blob = if engine == Engine::Sqlite {
        "BLOB"
    } else {
        "BYTEA"
    };
    for statement in include_str!("formats/store-1.sql")
        .replace("@BLOB@", blob)
        .split_terminator(";\n")
    {
        store.rows(statement).await;
    }
    let route = "{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/key'] }";
    rig.configure(&format!(
        "store.url = '{}'
         queues.q.name = 'store_1'
         plugins.test.allow.kv = true
         routes = [{route}]",
        store.url()
    ));
    rig.queue = "store_1".to_owned();
    let mut host = rig.start_for_commands().await;

    let row = rig.json("trackers list")["trackers"][0].take();
    assert_eq!(row["key"], json!(["log-7"]));
    assert_eq!(row["status"], "processed");
    assert_eq!(row["stage"], "downloaded");
    assert_eq!(row["attempts"], 2);
    assert_eq!(row["lastError"], "it timed out once");
    assert_eq!(row["labels"], json!({"x-log": "7.igc"}));
    assert_eq!(row["annotations"], json!({"job": "J1"}));
    assert_eq!(
        pluck(&rig.json("audit")["entries"], "/detail"),
        ["after the outage"]
    );
    assert_eq!(
        store
            .rows("SELECT at FROM wharfage_marks WHERE name = 'warning:store_1'")
            .await,
        ["1767225780000"]
    );
    let task = |key| {
        json!({
            "partner": "ACME",
            "key": key,
            "calls": [{"get": "cursor"}],
            "report": rig.out,
        })
    };
    rig.send([task("log-7"), task("log-8")]).await;
    host.wait_for("duplicate", 1).await;
    assert_eq!(
        rig.amqp.take_one(&rig.out).await.json()["answers"],
        json!(["page 9"])
    );
    host.stop().await;
}
