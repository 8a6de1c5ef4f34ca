//! Tests that take a plugin from an empty folder to a message from the broker, in each language and
//! with that language's real tools.

use std::{path::Path, process::Command};

use crate::{manual::code_blocks, support::*};

/// Every new handler publishes to the same queue, `picking`, so the tests take turns with it.
static PICKING_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Runs a command as an author would, with the machine's own environment. Asserts that it
/// succeeds with no warning, and returns all that it printed.
#[track_caller]
pub fn run_as_author(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_wharfage"))
        .args(arguments.split_whitespace())
        .current_dir(folder)
        .env("PATH", required_env("WHARFAGE_TEST_PLUGIN_PATH"))
        .env("CARGO_TARGET_DIR", root().join("plugins/target"))
        .env("XDG_CACHE_HOME", cache_folder())
        .envs(variables.iter().copied())
        .env_remove("SMTP_URL")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && !printed.to_lowercase().contains("warning"),
        "{arguments}:\n{printed}"
    );
    printed
}

async fn a_new_handler_and_classifier_pass_their_tests_and_serve_a_queue(language: &str) {
    let rig = Rig::new("").await;
    for (kind, name, cases) in [("handler", "My Picker", 5), ("classifier", "judge", 3)] {
        let folder = rig.path(name);
        std::fs::create_dir(&folder).unwrap();
        run_as_author(
            &folder,
            &format!("plugin new --lang {language} --kind {kind}"),
            &[],
        );
        run_as_author(&folder, "plugin build", &[]);
        assert_has(
            run_as_author(&folder, "plugin test", &[]),
            &format!("{cases} passed, 0 failed"),
        );
        assert_has(
            run_as_author(&folder, "plugin inspect", &[]),
            &format!("exports       {kind}\n"),
        );
    }
    let overlay = "
        queues.tasks.name = '${Q}'
        plugins.my-picker.path = 'My Picker/my-picker.wasm'
        plugins.judge.path = 'judge/judge.wasm'
        plugins.test.path = '${PLUGIN_DIR}/test_plugin.wasm'

        [[routes]]
        queue = 'tasks'
        task_type = 'TEST'
        handler = 'test'
        classifier = 'judge'

        [[routes]]
        queue = 'tasks'
        task_type = '*'
        handler = 'my-picker'
        settings.warehouse = '${Q}'
    ";
    let generated = std::fs::read_to_string(rig.path("My Picker/wharfage.toml")).unwrap();
    rig.configure_from(&generated, overlay);
    let _picking_guard = PICKING_LOCK.lock().await;
    let host = rig.start().await;

    rig.ok(&format!("publish {} judge/message.json", rig.queue));
    assert_eq!(
        rig.amqp.take_one("picking").await.json(),
        json!({"order": "A1", "quantity": 3, "warehouse": rig.queue})
    );
    rig.send([json!({"fail": {"reason": "over quota"}})]).await;
    let retry = host.wait_for("retrying", 1).await.remove(0);
    assert_eq!(retry["code"], "quota");
    assert_eq!(retry["wait"], "10m");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_readmes_plugin_and_route_handle_its_message() {
    let rig = Rig::new("").await;
    let readme = std::fs::read_to_string(root().join("README.md")).unwrap();
    let block = |language| code_blocks(&readme, language).remove(0);
    // The plugin needs a unique name, because all these tests build into one target folder.
    run_as_author(
        &rig.path(""),
        "plugin new picker --lang rust --name readme",
        &[],
    );
    rig.write("picker/src/lib.rs", block("rust"));
    run_as_author(&rig.path("picker"), "plugin build", &[]);
    std::fs::rename(rig.path("picker/readme.wasm"), rig.path("picker.wasm")).unwrap();
    rig.configure_from(&block("toml"), "queues.tasks.name = '${Q}'");
    let _picking_guard = PICKING_LOCK.lock().await;
    let _host = rig.start().await;

    let message = readme
        .split("echo '")
        .nth(1)
        .unwrap()
        .split('\'')
        .next()
        .unwrap();
    assert!(rig.run(&format!("publish {}", rig.queue), message).ok);

    assert_eq!(
        rig.amqp.take_one("picking").await.json(),
        json!({"order": "A1", "quantity": 3})
    );
}

#[test]
fn the_manuals_rust_plugin_asks_once_for_a_rate_and_books_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let page = std::fs::read_to_string(root().join("docs/plugins.md")).unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    run_as_author(folder.path(), "plugin new --name manual", &[]);
    write("src/lib.rs", &code_blocks(&page, "rust")[0]);
    write(
        "1_invoices.sql",
        "CREATE TABLE invoices (id TEXT, cents REAL)",
    );
    write(
        "wharfage.toml",
        "queues.q = {}
         routes = [{ queue = 'q', task_type = '*', handler = 'p' }]
         databases.books = { url = 'sqlite:books.db', migrations = '.' }
         [plugins.p]
         path = 'manual.wasm'
         settings.rate_url = 'http://127.0.0.1/{currency}'
         allow = { http = ['http://127.0.0.1'], kv = true, sql = ['books'] }",
    );
    write(
        "tests.toml",
        "[[cases]]
         name = 'twice'
         earlier = [{ id = 'A', currency = 'PLN', cents = 400 }]
         body = { id = 'B', currency = 'PLN', cents = 40 }
         http = [{ url = 'http://127.0.0.1/PLN', body = '0.25' }]
         [[cases.expect.queries]]
         sql = 'SELECT SUM(cents) AS total FROM invoices'
         rows = [{ total = 110.0 }]",
    );
    run_as_author(folder.path(), "plugin build", &[]);

    assert_has(run_as_author(folder.path(), "plugin test", &[]), "1 passed");
}

#[tokio::test(flavor = "multi_thread")]
async fn new_plugins_in_rust() {
    a_new_handler_and_classifier_pass_their_tests_and_serve_a_queue("rust").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn new_plugins_in_python() {
    a_new_handler_and_classifier_pass_their_tests_and_serve_a_queue("python").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn new_plugins_in_javascript() {
    a_new_handler_and_classifier_pass_their_tests_and_serve_a_queue("js").await;
}

/// Builds and tests the plugin whose code is `source` in tests/careless, and returns its folder.
fn careless_code_gets_clear_errors_and_fresh_random_numbers(
    language: &str,
    source: &str,
) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str| run_as_author(folder.path(), arguments, &[]);
    run(&format!("plugin new --lang {language} --name careless"));
    for file in [source, "tests.toml"] {
        std::fs::copy(
            root().join("tests/careless").join(file),
            folder.path().join(file),
        )
        .unwrap();
    }
    let config = folder.path().join("wharfage.toml");
    std::fs::write(
        &config,
        std::fs::read_to_string(&config)
            .unwrap()
            .replace("# kv", "kv")
            .replace("# http", "http"),
    )
    .unwrap();
    run("plugin build");

    assert_has(run("plugin test"), "2 passed");
    std::fs::write(
        folder.path().join("message.json"),
        r#"{"type": "ORDER_PLACED", "do": "its own library"}"#,
    )
    .unwrap();
    let random_number = || {
        let mut outcome: Value =
            serde_json::from_str(&run("plugin run message.json --json")).unwrap();
        outcome["publish"][0]["body"].take()
    };
    assert_ne!(random_number(), random_number());
    folder
}

#[test]
fn careless_python() {
    careless_code_gets_clear_errors_and_fresh_random_numbers("python", "app.py");
}

#[test]
fn careless_javascript() {
    let folder = careless_code_gets_clear_errors_and_fresh_random_numbers("js", "index.js");
    std::fs::write(
        folder.path().join("message.json"),
        r#"{"type": "ORDER_PLACED", "do": "no await"}"#,
    )
    .unwrap();
    let mut run = Command::new(env!("CARGO_BIN_EXE_wharfage"));
    run.args(["plugin", "run", "--offline", "message.json"])
        .current_dir(&folder)
        .env("XDG_CACHE_HOME", cache_folder());
    assert_has(
        String::from_utf8(run.output().unwrap().stdout).unwrap(),
        "await each one",
    );

    let read_wit = || std::fs::read(folder.path().join("sdk/wit/plugin.wit")).unwrap();
    let wit_before = read_wit();
    let source = std::fs::read_to_string(folder.path().join("index.js")).unwrap();
    std::fs::write(
        folder.path().join("index.js"),
        format!("import fs from 'node:fs';\nglobalThis.fs = fs;\n{source}"),
    )
    .unwrap();
    let built = Command::new(env!("CARGO_BIN_EXE_wharfage"))
        .args(["plugin", "build"])
        .current_dir(&folder)
        .output();
    assert_has(
        String::from_utf8(built.unwrap().stderr).unwrap(),
        "imports node:fs, which the sandbox does not have",
    );
    assert_eq!(read_wit(), wit_before);
    assert!(!folder.path().join("sdk/wit/deps").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn init_writes_a_configuration_that_is_sound_once_its_plugin_is_built() {
    let rig = Rig::new("").await;
    assert_has(
        rig.fails("init"),
        "wharfage.toml exists already, so nothing was written",
    );
    assert!(!rig.path("plugins").exists());

    rig.ok("init site");
    run_as_author(&rig.path("site"), "plugin build", &[]);

    assert_has(run_as_author(&rig.path("site"), "check", &[]), "is sound");
    assert_has(
        run_as_author(&rig.path("site"), "plugin test", &[]),
        "5 passed",
    );
    assert_has(
        run_as_author(
            &rig.path("site/plugins/starter"),
            "plugin run message.json",
            &[],
        ),
        "to the queue picking",
    );
    assert_has(
        run_as_author(&rig.path("site/plugins/starter/src"), "plugin test", &[]),
        "5 passed",
    );
    assert_has(
        run_as_author(&rig.path("site"), "plugin new plugins/second", &[]),
        "site/wharfage.toml, and mend the path",
    );
}

async fn the_example_passes_its_tests_and_uses_every_capability_for_real(language: &str) {
    let examples = root().join("plugins/examples");
    run_as_author(&examples, &format!("plugin build {language}"), &[]);
    assert_has(
        run_as_author(&examples, "plugin test", &[("EXAMPLE", language)]),
        "11 passed, 0 failed",
    );

    let web = MockHttpServer::start().await;
    let folder = examples.display();
    web.answer("/PLN", 200, &[], json!({"euros": 0.25}));
    let overlay = format!(
        "databases.books.migrations = '{folder}/migrations'
         plugins.invoice.path = '{folder}/{language}/invoice.wasm'
         plugins.invoice.allow.files.texts = '{folder}/texts'"
    );
    let mut rig = Rig::shipped("plugins/examples/wharfage.toml", "invoices", &overlay).await;
    let database = Database::new(Engine::Postgres, &rig).await;
    rig.env.extend([
        ("RATES_URL", web.url.clone()),
        ("BOOKS_URL", database.url()),
    ]);
    let host = rig.start().await;
    let customer = json!({"email": format!("{}@example.com", rig.tag())});
    let invoice = |id| {
        json!({
            "type": "INVOICE_RECEIVED",
            "id": id,
            "currency": "PLN",
            "cents": 400,
            "customer": customer,
        })
    };
    for (id, count) in [("A", 1), ("B", 2)] {
        rig.send([invoice(id)]).await;
        host.wait_for("done", count).await;
    }

    assert_eq!(
        rig.amqp.take(&rig.named("ledger"), 2).await[1].json(),
        json!({"invoice": "B", "euroCents": 100, "total": 200})
    );
    assert_eq!(
        database
            .rows("SELECT id, euro_cents FROM invoices ORDER BY id")
            .await,
        ["A|100", "B|100"]
    );
    assert_has(
        mails_to(rig.tag(), 2).await[0]["Text"].to_string(),
        "invoice A at 1.00 €",
    );
    assert_eq!(web.calls(), ["GET /PLN"]);

    rig.configure_from(
        &std::fs::read_to_string(rig.path("wharfage.toml")).unwrap(),
        &format!("plugins.invoice.allow.http = ['http://*:{}']", web.port),
    );
    host.wait_for("reloaded", 1).await;
    rig.send([json!({
        "type": "INVOICE_RECEIVED",
        "id": "C",
        "currency": "SEK",
        "cents": 1,
        "customer": customer,
    })])
    .await;
    assert_has(
        rig.amqp.take_one(&rig.dlq).await.reason(),
        "a wildcard grants only public addresses",
    );
    assert_eq!(web.calls().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_in_python() {
    the_example_passes_its_tests_and_uses_every_capability_for_real("python").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_in_javascript() {
    the_example_passes_its_tests_and_uses_every_capability_for_real("js").await;
}
