//! What users stored, and what they build on. A line that goes from a snapshot here, or changes, is a break.

use crate::support::*;

#[track_caller]
fn guard(name: &str, lines: impl IntoIterator<Item = String>) {
    let text = lines.into_iter().collect::<Vec<_>>().join("\n");
    insta::with_settings!({snapshot_path => "formats", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}

/// One line for each fact of a JSON document, leaving out its prose.
fn facts(path: &str, json: &Value) -> Vec<String> {
    match json {
        Value::Object(fields) if !fields.is_empty() => {
            let is_prose = |name: &str, value: &Value| {
                ["description", "summary"].contains(&name) && value.is_string()
            };
            let kept = fields.iter().filter(|(name, value)| !is_prose(name, value));
            let below: Vec<_> = kept
                .flat_map(|(name, value)| facts(&format!("{path} {name}"), value))
                .collect();
            if below.is_empty() {
                facts(path, &json!({}))
            } else {
                below
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            let step =
                |item: &Value| format!("{path} [{}]", item["name"].as_str().unwrap_or_default());
            items
                .iter()
                .flat_map(|item| facts(&step(item), item))
                .collect()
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
    guard(
        "wit",
        code.filter(|line| !line.is_empty()).map(str::to_owned),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_openapi_document_stays() {
    let host = Rig::new("").await.start_without_worker().await;
    let mut document = host.api("GET /api/openapi.json", Value::Null).await;
    document["info"].take();
    guard("openapi", facts("", &document));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_configurations_schema_stays() {
    guard(
        "configuration",
        facts("", &Rig::new("").await.json("schema")),
    );
}

/// Each command's usage, and each of its arguments with its variable, default and values.
fn command_line(rig: &Rig, command: &str) -> Vec<String> {
    let help = rig
        .command(&format!("{command} -h"))
        .env_clear()
        .env("COLUMNS", "1000")
        .output()
        .unwrap()
        .stdout;
    let (help, mut lines, mut heading) = (String::from_utf8(help).unwrap(), Vec::new(), "");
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
        match heading {
            "Commands:" if name == "help" => {}
            "Commands:" => lines.extend(command_line(rig, format!("{command} {name}").trim())),
            _ if !command.is_empty()
                && ["--help", "--config", "--json"]
                    .iter()
                    .any(|all| name.contains(all)) => {}
            _ => lines.push(format!("  {command}: {name}{}", notes.collect::<String>())),
        }
    }
    lines
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_stays() {
    guard("command_line", command_line(&Rig::new("").await, ""));
}

#[test]
fn the_names_of_headers_stay() {
    let source = std::fs::read_to_string(root().join("runtime/src/model/headers.rs")).unwrap();
    let names = source
        .split('"')
        .filter(|text| text.starts_with("x-"))
        .map(str::to_owned);
    guard("headers", names.collect::<std::collections::BTreeSet<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_archive_file_of_format_1_is_listed_and_restored_whole() {
    let (mut rig, file) = (Rig::new("").await, include_str!("formats/archive-1.json"));
    rig.write(
        "dlq_archives/2026/01/01/1767225660000_TEST_unknown_4f1c.json",
        file,
    );
    assert_eq!(
        each(&rig.json("archive list")["files"], "/taskType"),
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
    assert_eq!(
        json!([letter["errorMessage"], letter["retryCount"]]),
        json!(["invalid price", 2])
    );
    rig.ok(&format!("dlq archive q {}", letter["id"].as_str().unwrap()));
    let [old, new] = [
        file,
        &std::fs::read_to_string(&rig.archive_files()[1]).unwrap(),
    ]
    .map(|text| serde_json::from_str::<Value>(text).unwrap());
    assert_eq!(
        [&new["properties"], &new["exact"]["body_base64"]],
        [&old["properties"], &old["exact"]["body_base64"]]
    );
    for (name, value) in old["exact"]["headers"].as_object().unwrap() {
        assert_eq!(&new["exact"]["headers"][name], value, "{name}");
    }
}

on_both_engines!(a_store_of_schema_1_opens_whole);
async fn a_store_of_schema_1_opens_whole(engine: Engine) {
    // A tracker's id comes from its queue's name, so the two runs take turns with that queue.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let (_turn, mut rig) = (TURN.lock().await, Rig::new("").await);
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
        "store.url = '{}'\nqueues.q.name = 'store_1'\nplugins.test.allow.kv = true\nroutes = [{route}]",
        store.url()
    ));
    rig.queue = "store_1".to_owned();
    let mut host = rig.start_for_commands().await;

    let row = rig.json("trackers list")["trackers"][0].take();
    let facts = [
        "key",
        "status",
        "stage",
        "attempts",
        "lastError",
        "labels",
        "annotations",
    ]
    .map(|name| &row[name]);
    assert_eq!(
        json!(facts),
        json!([["log-7"], "processed", "downloaded", 2, "it timed out once", {"x-log": "7.igc"}, {"job": "J1"}])
    );
    assert_eq!(
        each(&rig.json("audit")["entries"], "/detail"),
        ["after the outage"]
    );
    assert_eq!(
        store
            .rows("SELECT at FROM wharfage_marks WHERE name = 'warning:store_1'")
            .await,
        ["1767225780000"]
    );
    let task = |key| json!({"partner": "ACME", "key": key, "calls": [{"get": "cursor"}], "report": rig.out});
    rig.send([task("log-7"), task("log-8")]).await;
    host.wait_for("duplicate", 1).await;
    assert_eq!(
        rig.amqp.take_one(&rig.out).await.json()["answers"],
        json!(["page 9"])
    );
    host.stop().await;
}
