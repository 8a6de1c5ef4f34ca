//! Tests that take a plugin from an empty folder to a message from the broker, in each language and
//! with that language's real tools.

use std::{ffi::OsStr, path::Path, process::Command};

use crate::{manual::code_blocks, support::*};

/// Every new handler publishes to the same queue, `picking`, so the tests take turns with it.
static PICKING_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Runs a command as an author would, with the machine's own environment. Asserts that it
/// succeeds with no warning, and returns all that it printed.
#[track_caller]
pub fn run_as_author(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> String {
    let mut command = as_author(env!("CARGO_BIN_EXE_wharfage"), folder, arguments);
    let (ok, printed) = finish(command.envs(variables.iter().copied()));
    assert!(
        ok && !printed.to_lowercase().contains("warning") && !printed.contains(" WARN "),
        "{arguments}:\n{printed}"
    );
    printed
}

/// Runs a command that must fail, as an author would, and returns all that it printed.
#[track_caller]
pub fn fail_as_author(folder: &Path, arguments: &str) -> String {
    let (ok, printed) = finish(&mut as_author(
        env!("CARGO_BIN_EXE_wharfage"),
        folder,
        arguments,
    ));
    assert!(!ok, "{arguments}:\n{printed}");
    printed
}

/// Runs a plugin's unit tests with its language's own runner, and asserts that `count` pass.
#[track_caller]
pub fn run_unit_tests(folder: &Path, language: &str, count: usize) {
    let mut command = match language {
        "rust" => as_author("cargo", folder, "test --lib"),
        "python" => as_author(folder.join(".venv/bin/pytest"), folder, ""),
        _ => as_author("npm", folder, "test"),
    };
    let (ok, printed) = finish(command.env("NO_COLOR", "1"));
    assert!(ok, "{printed}");
    assert_has(printed, &format!(" {count} passed"));
}

pub fn as_author(program: impl AsRef<OsStr>, folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments.split_whitespace())
        .current_dir(folder)
        .env("PATH", required_env("WHARFAGE_TEST_PLUGIN_PATH"))
        .env("CARGO_TARGET_DIR", root().join("plugins/target"))
        .env("XDG_CACHE_HOME", cache_folder())
        .env_remove("SMTP_URL");
    command
}

/// Runs a command to its end. Returns whether it succeeded, and all that it printed.
fn finish(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success(), printed)
}

async fn a_new_handler_and_classifier_pass_their_tests_and_serve_a_queue(language: &str) {
    let rig = Rig::new("").await;
    for (kind, name, cases, unit_tests) in [
        ("handler", "My Picker", 5, 2),
        ("classifier", "judge", 3, 1),
    ] {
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
        run_unit_tests(&folder, language, unit_tests);
    }
    if language == "ts" {
        rig.write(
            "My Picker/more.ts",
            "import { skipped } from './sdk/index.js';\nskipped(7);\n",
        );
        let printed = fail_as_author(&rig.path("My Picker"), "plugin build");
        assert_has(&printed, "more.ts(2,9): error TS2345");
        assert_has(&printed, "its types do not check");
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

/// JavaScript's templates have the same source, and libraries.rs builds a plugin from them.
#[tokio::test(flavor = "multi_thread")]
async fn new_plugins_in_typescript() {
    a_new_handler_and_classifier_pass_their_tests_and_serve_a_queue("ts").await;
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

async fn the_catalogue_example_passes_its_tests_and_imports_from_a_partner(language: &str) {
    let example = root().join("plugins/examples/catalogue");
    let folder = example.join(language);
    run_as_author(&folder, "plugin build", &[]);
    assert_has(
        run_as_author(&folder, "plugin test", &[]),
        "2 passed, 0 failed",
    );
    run_unit_tests(&folder, language, if language == "ts" { 2 } else { 1 });

    let api = MockHttpServer::start().await;
    let downloads = MockHttpServer::start().await;
    let catalogue = json!({"download": format!("{}/files/7", api.url)}).to_string();
    api.answer(
        "/token",
        200,
        &[],
        json!({"access_token": "the-token", "expires_in": 3600}),
    );
    api.answer_bytes(
        "/catalogues/spring",
        200,
        &[("content-encoding", "gzip")],
        gzip(catalogue.as_bytes()),
    );
    api.answer(
        "/files/7",
        302,
        &[("location", &format!("{}/7.zip", downloads.url))],
        "",
    );
    downloads.answer_bytes(
        "/7.zip",
        200,
        &[],
        std::fs::read(example.join("prices.zip")).unwrap(),
    );
    let overlay = format!(
        "databases.shop.migrations = '{0}/migrations'
         plugins.catalogue.path = '{0}/{language}/catalogue.wasm'
         plugins.reviewer.path = '${{PLUGIN_DIR}}/test_plugin.wasm'",
        example.display()
    );
    let mut rig = Rig::shipped(
        "plugins/examples/catalogue/wharfage.toml",
        "imports",
        &overlay,
    )
    .await;
    let database = Database::new(Engine::Postgres, &rig).await;
    rig.env.extend([
        ("API_URL", api.url.clone()),
        ("DOWNLOADS_URL", downloads.url.clone()),
        ("SHOP_URL", database.url()),
    ]);
    let host = rig.start_for_commands().await;

    let task = json!({"type": "IMPORT_CATALOGUE", "catalogue": "spring"}).to_string();
    assert!(rig.run("publish imports --header partner=ACME", task).ok);

    let held = host.wait_for("held", 1).await.remove(0);
    assert_eq!(
        [&held["task_type"], &held["partner"]],
        ["REVIEW_IMPORT", "ACME"]
    );
    let scheduled = eventually("the follow-up's history", async || {
        rig.json("tasks list reviews --state scheduled")["tasks"]
            .get(0)
            .cloned()
    })
    .await;
    let due: jiff::Timestamp = scheduled["nextRunAt"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        (due.as_millisecond() - now_ms() + 1_800_000) / 3_600_000,
        72
    );
    host.wait_for("done", 1).await;
    assert_eq!(
        database
            .rows("SELECT name, cents FROM prices ORDER BY sku")
            .await,
        ["Rope, 10 m|1250", "Żagiel|89900"]
    );
    assert_eq!(
        api.calls(),
        ["POST /token", "GET /catalogues/spring", "GET /files/7"]
    );
    assert_eq!(
        api.requests()[2].headers["authorization"],
        "Bearer the-token"
    );
    assert!(
        !downloads.requests()[0]
            .headers
            .contains_key("authorization")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_catalogue_example_in_rust() {
    the_catalogue_example_passes_its_tests_and_imports_from_a_partner("rust").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_catalogue_example_in_python() {
    the_catalogue_example_passes_its_tests_and_imports_from_a_partner("python").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_catalogue_example_in_typescript() {
    the_catalogue_example_passes_its_tests_and_imports_from_a_partner("ts").await;
}
