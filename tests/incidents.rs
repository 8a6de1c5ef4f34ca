//! The story of an incident, in each plugin language. A task crashes in production, the world moves
//! on, and the partner turns the failure into a regression test with nothing but its token.

use crate::{languages::run_as_author, support::*};

const SECRET: &str = "the-partners-client-secret";
const ACCESS_TOKEN: &str = "an-access-token-for-one-hour";

/// One language's version of the plugin in tests/incident.
struct Source {
    language: &'static str,
    file: &'static str,
    /// Where the file goes in a new project.
    path: &'static str,
    /// Words from the reason for the crash.
    crash: &'static str,
    /// The wrong code, and what corrects it.
    fix: (&'static str, &'static str),
}

async fn a_partner_reproduces_a_crash_fixes_it_and_keeps_it_as_a_test(source: Source) {
    let web = MockHttpServer::start().await;
    web.answer("/login", 200, &[], json!({"access_token": ACCESS_TOKEN}));
    web.answer("/rate", 200, &[], 3);
    web.answer("/stock", 200, &[], 0);
    web.answer("/stock", 200, &[], 5);
    let mut rig = Rig::new("").await;
    let shop = Database::new(Engine::Postgres, &rig).await;
    shop.rows("CREATE TABLE prices AS SELECT 'A1' AS sku, 100 AS cents, 10 AS discount")
        .await;

    // The partner's project is away from the host's folder, and has no configuration.
    let project = tempfile::tempdir().unwrap();
    let folder = project.path();
    let name = format!("quotes-{}", source.language);
    let wasm = folder.join(format!("{name}.wasm"));
    let code = std::fs::read_to_string(root().join("tests/incident").join(source.file)).unwrap();
    let build = |code: &str| {
        std::fs::write(folder.join(source.path), code).unwrap();
        run_as_author(folder, "plugin build", &[]);
    };
    run_as_author(
        folder,
        &format!("plugin new --lang {} --name {name}", source.language),
        &[],
    );
    for generated in ["wharfage.toml", "tests.toml"] {
        std::fs::remove_file(folder.join(generated)).unwrap();
    }
    build(&code);
    std::fs::copy(&wasm, rig.path("old.wasm")).unwrap();

    rig.configure(&format!(
        "queues.q.retry.max_attempts = 1
        databases.shop.url = '{}'
        [plugins.test]
        path = 'old.wasm'
        owner = 'ACME'
        settings = {{ api = '{url}', quotes = '${{Q}}.out' }}
        secrets.secret = '{SECRET}'
        allow = {{ http = ['{url}'], sql = ['shop'] }}",
        shop.url(),
        url = web.url,
    ));
    let mut host = rig.start().await;
    rig.send([json!({"id": "order-1", "partner": "ACME", "sku": "A1"})])
        .await;
    let reason = host.wait_for("dead-lettered", 1).await[0]["reason"].clone();
    assert_has(reason.as_str().unwrap(), source.crash);
    let first_line = host.events("pricing A1")[0]["text"].clone();

    // There is stock now, the prices have changed, and the host has restarted.
    shop.rows("UPDATE prices SET cents = 999").await;
    host.stop().await;
    let mut host = rig.start_for_commands().await;
    let requests = web.calls().len();
    assert_eq!(requests, 3);

    let partner = |arguments: &str| {
        let mut command = rig.command(arguments);
        command.current_dir(folder).env("WHARFAGE_TOKEN", ACME);
        let output = command.output().unwrap();
        let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.success(), printed)
    };
    let partner_json = |arguments: &str| {
        let (ok, [stdout, stderr]) = partner(&format!("{arguments} --json"));
        (ok, serde_json::from_str::<Value>(&stdout).expect(&stderr))
    };
    let (_, task) = partner_json(&format!("tasks show {} order-1", rig.queue));
    // The plugin's debugging line is only in the recording.
    let lines = pluck(&task["logs"], "/text");
    assert_eq!(lines[0], first_line);
    assert!(!lines.contains(&json!("0 in stock")), "{task}");
    let replay = format!(
        "plugin replay {} {}",
        rig.queue,
        task["letterId"].as_str().unwrap()
    );

    let (ok, crashed) = partner_json(&replay);
    assert!(!ok);
    assert_eq!(crashed["reason"], reason);
    assert_eq!(crashed["difference"], Value::Null);
    assert_eq!(pluck(&crashed["calls"], "/source"), ["recorded"; 5]);
    // This line has the time and the random numbers in it.
    assert_eq!(crashed["logs"][0]["text"], first_line);
    assert_eq!(crashed["logs"][1]["text"], "0 in stock");
    let (_, trial) = partner_json("plugin trial test file");
    assert_eq!(trial["wouldFail"], 1, "{trial}");
    assert_eq!(trial["sources"], json!({"recording": 1}));

    let (wrong, right) = source.fix;
    assert_has(&code, wrong);
    build(&code.replace(wrong, right));
    let (ok, [printed, _]) = partner(&format!("{replay} --save-case"));
    assert!(ok, "{printed}");
    assert_has(
        &printed,
        "The run first differs at call 6\n  then: (nothing)",
    );
    assert_has(
        &printed,
        &format!("now:  publish to {} {{\"each\":", rig.out),
    );
    assert_has(&printed, "270}");

    host.stop().await;
    let (ok, [printed, _]) = partner("plugin test");
    assert!(ok && printed.contains("1 passed"), "{printed}");
    let (ok, [printed, _]) = partner(&format!(
        "plugin test --plugin {}",
        rig.path("old.wasm").display()
    ));
    assert!(!ok && printed.contains(source.crash), "{printed}");

    assert_eq!(web.calls().len(), requests);
    let saved = std::fs::read_dir(folder.join("recordings")).unwrap().next();
    let saved = std::fs::read_to_string(saved.unwrap().unwrap().path()).unwrap();
    assert_has(&saved, "/login");
    assert!(
        !saved.contains(SECRET) && !saved.contains(ACCESS_TOKEN),
        "{saved}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn in_rust() {
    a_partner_reproduces_a_crash_fixes_it_and_keeps_it_as_a_test(Source {
        language: "rust",
        file: "lib.rs",
        path: "src/lib.rs",
        crash: "attempt to divide by zero",
        fix: ("/ stock;", "/ stock.max(1);"),
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_python() {
    a_partner_reproduces_a_crash_fixes_it_and_keeps_it_as_a_test(Source {
        language: "python",
        file: "app.py",
        path: "app.py",
        crash: "by zero",
        fix: ("// stock", "// max(stock, 1)"),
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_javascript() {
    a_partner_reproduces_a_crash_fixes_it_and_keeps_it_as_a_test(Source {
        language: "js",
        file: "index.js",
        path: "index.js",
        crash: "by zero",
        fix: ("BigInt(stock)", "BigInt(stock || 1)"),
    })
    .await;
}
