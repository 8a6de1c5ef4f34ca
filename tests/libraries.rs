//! Tests of plugins that use their languages' usual libraries, and that make the usual mistakes.
//! Their source and their cases are in tests/careless.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use tempfile::TempDir;

use crate::{
    languages::{as_author, fail_as_author, run_as_author, run_unit_tests},
    recordings,
    support::*,
};

fn fixture(name: &str) -> String {
    std::fs::read_to_string(root().join("tests/careless").join(name)).unwrap()
}

fn write(folder: &TempDir, name: &str, text: impl AsRef<[u8]>) {
    std::fs::write(folder.path().join(name), text).unwrap();
}

/// Replaces a text, which must be there, in one of the plugin's files.
#[track_caller]
fn edit(folder: &TempDir, name: &str, from: &str, to: &str) {
    let text = std::fs::read_to_string(folder.path().join(name)).unwrap();
    assert_has(&text, from);
    write(folder, name, text.replacen(from, to, 1));
}

fn new_plugin(language: &str, name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    run_as_author(
        folder.path(),
        &format!("plugin new --lang {language} --name {name}"),
        &[],
    );
    let grants =
        "kv = true\nreply = true\nhttp = ['https://api.example.com', 'https://files.example.com']";
    edit(&folder, "wharfage.toml", "# kv = true", grants);
    folder
}

/// Runs the cases for careless code, for the language's libraries, and for each HTTP client.
fn assert_cases_pass(folder: &TempDir, language: &str, clients: &[&str]) {
    let mut cases = fixture("tests.toml") + &fixture(&format!("libraries-{language}.toml"));
    for client in clients {
        cases += &fixture("client.toml").replace("CLIENT", client);
    }
    write(folder, "tests.toml", &cases);
    let count = cases.matches("[[cases]]").count();
    assert_has(
        run_as_author(folder.path(), "plugin test", &[]),
        &format!("{count} passed"),
    );
}

/// The plugin publishes the time, and then random values from each source that it has.
fn assert_a_case_controls_the_clock_and_randomness(folder: &TempDir) {
    let case = |seed: &str| {
        format!(
            "[[cases]]\nname = 'a'\nnow = 2031-01-05T09:00:00Z\n{seed}\n\
             body = {{ type = 'ORDER_PLACED', do = 'show_clock_and_randomness' }}\n"
        )
    };
    write(
        folder,
        "seeds.toml",
        ["seed = 7", "seed = 7", "", ""].map(case).concat(),
    );
    let printed = run_as_author(folder.path(), "plugin test seeds.toml --json", &[]);
    let result: Value = serde_json::from_str(&printed).unwrap();

    let times = &result["cases"][0]["report"]["publish"][0]["body"];
    assert_has(times[0].to_string(), "2031-01-05T09:00:00");
    assert_has(times[1].to_string(), "2031");
    let random = pluck(&result["cases"], "/report/publish/1/body");
    assert_eq!(random[0], random[1]);
    for (one, other) in pluck(&random[2], "").iter().zip(pluck(&random[3], "")) {
        assert_ne!(*one, other);
    }
}

/// The plugin counts, in several places, the traces that earlier runs have left. With `reuse` it
/// must find traces in each place, which shows that it would find them in a fresh sandbox too.
#[tokio::main]
async fn assert_a_fresh_sandbox_keeps_nothing(folder: &TempDir) {
    let path = folder.path().join("careless.wasm");
    for reuse in [1, 9] {
        let overlay = format!("plugins.test = {{ path = {path:?}, reuse = {reuse} }}");
        let rig = Rig::new(&overlay).await;
        let _host = rig.start().await;
        for run in 0..3 {
            rig.send([json!({"do": "leave_traces", "to": rig.out})])
                .await;
            let report = rig.amqp.take_one(&rig.out).await.json();
            let counts: Vec<u64> = serde_json::from_value(report).unwrap();
            let has_traces: Vec<_> = counts.iter().map(|count| *count > 0).collect();
            assert_eq!(
                has_traces,
                [reuse > 1 && run > 0; 3],
                "run {run} of {reuse}"
            );
        }
    }
}

/// Python's SDK seeds `random` only when a run first uses it, whichever function that is through.
#[tokio::main]
async fn assert_each_run_of_a_reused_instance_has_its_own_seed(folder: &TempDir) {
    let path = folder.path().join("careless.wasm");
    let rig = Rig::new(&format!("plugins.test = {{ path = {path:?}, reuse = 99 }}")).await;
    let _host = rig.start().await;
    for (function, arguments) in [
        ("random", json!([])),
        ("gauss", json!([])),
        ("getrandbits", json!([64])),
        ("randint", json!([0, u64::MAX])),
        ("getstate", json!([])),
        ("a copy", json!([0, 1])),
    ] {
        let task =
            json!({"do": "draw_numbers", "with": function, "arguments": arguments, "to": rig.out});
        let mut first_draws = Vec::new();
        for _ in 0..3 {
            rig.send([task.clone()]).await;
            let report = rig.amqp.take_one(&rig.out).await.json();
            // This is what any CPython draws after `random.seed(1)`.
            assert_has(report[1].to_string(), "0.134364244112401");
            assert!(!first_draws.contains(&report[0]), "{function}");
            first_draws.push(report[0].clone());
        }
    }
}

/// A replay has a fresh instance, so only the first of these runs starts as its replay does.
#[tokio::main]
async fn assert_a_reused_instances_runs_replay_with_their_random_values(folder: &TempDir) {
    let path = folder.path().join("careless.wasm");
    let overlay = format!("plugins.test = {{ path = {path:?}, reuse = 99 }}");
    let mut rig = Rig::new(&overlay).await;
    let host = rig.start_for_commands().await;
    for id in ["first", "second"] {
        let letter = recordings::fail(&host, &rig, id, json!({"do": "fail_at_random"})).await;
        let replay = format!("plugin replay {} {letter} {}", rig.queue, path.display());
        let printed = rig.run(&replay, "").stdout;
        assert_has(&printed, "drew 0.");
        assert_has(&printed, "The run is the same as the recorded one");
    }
}

#[test]
fn python() {
    let folder = new_plugin("python", "careless");
    edit(
        &folder,
        "requirements.txt",
        "pytest",
        "requests\nhttpx\nopenpyxl\npydantic>=2\npytest",
    );
    write(&folder, "app.py", "import pydantic\n");
    let printed = fail_as_author(folder.path(), "plugin build");
    assert_eq!(
        printed.lines().skip(2).collect::<Vec<_>>(),
        [
            "error: careless was not built: pydantic needs the native extension pydantic_core, which the \
          sandbox cannot run; use \"pydantic<2\", or dataclasses"
        ]
    );

    write(&folder, "app.py", "import yaml\n");
    assert_has(
        fail_as_author(folder.path(), "plugin build"),
        "not built: the plugin imports yaml, which is not installed; add its package to requirements.txt",
    );

    for file in ["app.py", "libraries.py", "test_app.py"] {
        write(&folder, file, fixture(file));
    }
    run_as_author(folder.path(), "plugin build", &[]);

    assert_cases_pass(&folder, "python", &["urllib", "requests", "httpx", "sdk"]);
    assert_a_case_controls_the_clock_and_randomness(&folder);
    assert_a_fresh_sandbox_keeps_nothing(&folder);
    assert_each_run_of_a_reused_instance_has_its_own_seed(&folder);
    assert_a_reused_instances_runs_replay_with_their_random_values(&folder);
    run_unit_tests(folder.path(), "python", 11);
}

#[test]
fn javascript() {
    let folder = new_plugin("js", "careless");
    edit(
        &folder,
        "package.json",
        r#""vitest":"#,
        r#""axios": "1", "zod": "4", "vitest":"#,
    );
    for file in ["index.js", "libraries.js", "index.test.js"] {
        write(&folder, file, fixture(file));
    }
    run_as_author(folder.path(), "plugin build", &[]);

    assert_cases_pass(&folder, "js", &["fetch", "axios"]);
    assert_a_case_controls_the_clock_and_randomness(&folder);
    assert_a_fresh_sandbox_keeps_nothing(&folder);
    run_unit_tests(folder.path(), "js", 5);
    write(
        &folder,
        "message.json",
        r#"{"type": "ORDER_PLACED", "do": "no await"}"#,
    );
    assert_has(
        fail_as_author(folder.path(), "plugin run --offline message.json"),
        "await each one",
    );

    let read_wit = || std::fs::read(folder.path().join("sdk/wit/plugin.wit")).unwrap();
    let wit_before = read_wit();
    edit(
        &folder,
        "index.js",
        "import ",
        "import fs from 'node:fs';\nglobalThis.fs = fs;\nimport ",
    );
    assert_has(
        fail_as_author(folder.path(), "plugin build"),
        "imports node:fs, which the sandbox does not have",
    );
    assert_eq!(read_wit(), wit_before);
    assert!(!folder.path().join("sdk/wit/deps").exists());
}

#[test]
fn rust() {
    let folder = new_plugin("rust", "careless");
    let crates = "[dependencies]
        log = '0.4'
        old-rand = { package = 'rand', version = '0.8' }
        rand = '0.10'
        tracing = { version = '0.1', default-features = false }
        uuid = { version = '1', features = ['v4', 'v7'] }";
    edit(&folder, "Cargo.toml", "[dependencies]", crates);
    write(&folder, "src/lib.rs", fixture("lib.rs"));
    write(&folder, "tests.toml", fixture("libraries-rust.toml"));

    let mut build = as_author(
        env!("CARGO_BIN_EXE_wharfage"),
        folder.path(),
        "plugin build",
    );
    // These flags add nothing, but make cargo ignore those in the plugin's .cargo/config.toml.
    let built = build.env("RUSTFLAGS", "").output().unwrap();
    let printed = String::from_utf8(built.stderr).unwrap();
    assert!(built.status.success(), "{printed}");
    assert_has(
        printed,
        "src/lib.rs:23: Uuid::now_v7 of the crate uuid will panic",
    );
    assert_has(run_as_author(folder.path(), "plugin test", &[]), "2 passed");
    assert_a_case_controls_the_clock_and_randomness(&folder);
    assert_a_fresh_sandbox_keeps_nothing(&folder);

    edit(
        &folder,
        "Cargo.toml",
        "[dependencies]",
        "[dependencies]\nchrono = '0.4'",
    );
    assert_has(
        fail_as_author(folder.path(), "plugin build"),
        "the crate chrono brings in wasm-bindgen, which needs a browser; give it default-features = false",
    );
}

/// Returns a function that reads what a watch prints until it next waits for a change.
fn rounds_of(printed: impl std::io::Read) -> impl FnMut() -> String {
    let mut lines = BufReader::new(printed).lines().map(Result::unwrap);
    move || {
        let round = lines
            .by_ref()
            .take_while(|line| !line.starts_with("watching"));
        round.collect::<Vec<_>>().join("\n")
    }
}

#[test]
fn a_watch_builds_again_only_for_a_change_of_source_and_outlives_a_mistake() {
    let folder = new_plugin("rust", "watched");
    let (reader, writer) = std::io::pipe().unwrap();
    // `timeout` ends the watch if the test fails, and also a test that waits for a round in vain.
    let arguments = format!("900 {} plugin test --watch", env!("CARGO_BIN_EXE_wharfage"));
    let mut watch = as_author("timeout", folder.path(), &arguments)
        .stdout(writer.try_clone().unwrap())
        .stderr(Stdio::from(writer))
        .spawn()
        .unwrap();
    let mut next_round = rounds_of(reader);
    let mut rounds = vec![next_round()];
    for (file, from, to) in [
        ("tests.toml", "quantity = 3", "quantity = 6"),
        (
            "src/lib.rs",
            r#""quantity": order.quantity"#,
            r#""quantity": twice"#,
        ),
        ("src/lib.rs", "twice", "2 * order.quantity"),
    ] {
        edit(&folder, file, from, to);
        rounds.push(next_round());
    }
    signal(&watch, "TERM");
    watch.wait().unwrap();

    assert_has(&rounds[0], "5 passed, 0 failed");
    assert_has(&rounds[1], "4 passed, 1 failed");
    assert!(!rounds[1].contains("building"), "{}", rounds[1]);
    assert_has(&rounds[2], "watched was not built");
    assert!(!rounds[2].contains("passed"), "{}", rounds[2]);
    assert_has(&rounds[3], "5 passed, 0 failed");
}
