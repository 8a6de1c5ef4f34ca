//! Tests of included files, each of which stands or falls alone.

use crate::support::*;

/// The main file's own route takes every TEST task that an included file does not.
const MAIN: &str = "include = ['partners/*.toml']
    plugins.test.settings.region = 'main'
    queues.q.retry.delays = ['100ms']";

/// Returns a partner's file. Its plugin reports `region`, which is one of its secrets.
pub fn partner_file(partner: &str, region: &str) -> String {
    format!(
        "[plugins.{partner}]
        path = '${{PLUGIN_DIR}}/test_plugin.wasm'
        owner = '{partner}'
        reuse = 1000
        secrets.region = '{region}'
        allow.publish = [{{ routing_key = '${{Q}}.out' }}]

        [[routes]]
        queue = 'q'
        task_type = '*'
        handler = '{partner}'

        [[admin.tokens]]
        name = '{partner}'
        token = 'the-token-of-{partner}'
        role = 'partner'
        partner = '{partner}'
        "
    )
}

fn with_own_plugin(file: String, path: &str) -> String {
    file.replace("${PLUGIN_DIR}/test_plugin.wasm", path)
}

/// Runs a partner's task, and returns the plugin's report.
async fn run_task(rig: &Rig, partner: &str) -> Value {
    rig.send([json!({"partner": partner, "report": rig.out})])
        .await;
    rig.amqp.take_one(&rig.out).await.json()
}

async fn audit_details(host: &Host, count: usize) -> Vec<String> {
    host.wait_for("audit", count).await;
    let entries = host.api("GET /api/audit", Value::Null).await["entries"].take();
    let describe =
        |entry: &Value| format!("{} {}", entry["action"], entry["detail"]).replace('"', "");
    pluck(&entries, "").iter().rev().map(describe).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn partners_come_change_and_go_and_each_reload_is_audited_without_its_secrets() {
    let rig = Rig::new(MAIN).await;
    rig.write("partners/a.toml", partner_file("A", "first"));
    rig.mount("secrets", &[("b", "hunter2\n")]);
    rig.write("partners/.b.toml", "an editor's copy");
    let host = rig.start().await;
    assert_eq!(run_task(&rig, "A").await["region"], "first");
    assert_eq!(run_task(&rig, "B").await["region"], "main");

    rig.write("partners/b.toml", partner_file("B", "${file:../secrets/b}"));
    host.wait_for("reloaded", 1).await;
    assert_eq!(run_task(&rig, "B").await["region"], "hunter2");
    assert_eq!(host.status_for("the-token-of-B").await, 200);

    rig.mount("secrets", &[("b", "hunter3\n")]);
    host.wait_for("reloaded", 2).await;
    assert_eq!(run_task(&rig, "B").await["region"], "hunter3");

    std::fs::remove_file(rig.path("partners/b.toml")).unwrap();
    host.wait_for("reloaded", 3).await;
    assert_eq!(run_task(&rig, "B").await["region"], "main");
    assert_eq!(host.status_for("the-token-of-B").await, 401);

    // A's instance has lived through all three reloads.
    assert_eq!(run_task(&rig, "A").await["calls"], 2);
    rig.configure_over(&[
        MAIN,
        "plugins.test.timeout = '1m'\nqueues.more = { name = '${Q}.more', consume = false }",
    ]);
    assert_eq!(
        audit_details(&host, 4).await,
        [
            "reload added partners/b.toml",
            "reload partners/b.toml: changed plugins.B.secrets.region",
            "reload removed partners/b.toml",
            "reload wharfage.toml: added queues.more and changed plugins.test.timeout",
        ]
    );
    assert!(!host.log().contains("hunter"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_starts_with_broken_files_and_holds_their_tasks_until_they_are_mended() {
    // With this delay, only the release after a mend brings a held task back.
    let rig = Rig::new(&MAIN.replace("100ms", "1h")).await;
    rig.write("partners/good.toml", partner_file("GOOD", "good"));
    rig.write(
        "partners/secret.toml",
        partner_file("SECRET", "${file:missing}"),
    );
    rig.write(
        "partners/plugin.toml",
        with_own_plugin(partner_file("PLUGIN", "plugin"), "own.wasm"),
    );
    rig.write("partners/own.wasm", &test_plugin(0)[..1000]);
    rig.write("partners/syntax.toml", "[plugins.SYNTAX");
    rig.write(
        "partners/typo.toml",
        partner_file("TYPO", "typo").replace("owner", "ownr"),
    );
    let broken = ["PLUGIN", "SECRET", "SYNTAX", "TYPO"];
    let host = rig.start().await;

    rig.send(broken.map(|partner| json!({"partner": partner, "report": rig.out})))
        .await;
    rig.send([json!({"type": "NEW", "partner": "NOBODY"})])
        .await;
    host.wait_for("held", 5).await;
    assert_eq!(run_task(&rig, "GOOD").await["region"], "good");
    assert_eq!(run_task(&rig, "OTHER").await["region"], "main");
    assert_eq!(host.status_for("the-token-of-PLUGIN").await, 401);
    let health = host.wait_for_health("plugins", "degraded").await;
    for words in [
        "partners/plugin.toml:2: plugin PLUGIN cannot be loaded",
        "partners/secret.toml:5: plugins.SECRET.secrets.region needs the file",
        "the tasks of partners/syntax.toml are held: partners/syntax.toml:1: not valid TOML",
        "unknown key plugins.TYPO.ownr",
    ] {
        assert_has(&health, words);
    }
    assert_has(
        rig.fails("check"),
        "partners/typo.toml:3: error: unknown key",
    );
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));

    rig.write("partners/missing", "secret");
    rig.write("partners/syntax.toml", partner_file("SYNTAX", "syntax"));
    rig.write("partners/typo.toml", partner_file("TYPO", "typo"));
    assert_has(
        rig.fails("check"),
        "partners/plugin.toml:2: error: plugin PLUGIN cannot be loaded",
    );
    rig.write("partners/own.wasm", test_plugin(0));

    let reports = rig.amqp.take(&rig.out, 4).await;
    let mut regions: Vec<_> = reports
        .iter()
        .map(|report| report.json()["region"].to_string())
        .collect();
    regions.sort();
    assert_eq!(
        regions,
        broken.map(|partner| format!("\"{}\"", partner.to_lowercase()))
    );
    assert!(reports.iter().all(|report| report.json()["attempt"] == 1));
    assert_has(
        rig.amqp.take_one(&rig.dlq).await.reason(),
        "no route for task type \"NEW\"",
    );
    host.wait_for_health("plugins", "healthy").await;
    assert_has(rig.ok("check"), "5 included files");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_file_keeps_its_last_good_version_and_blocks_no_other_file() {
    let rig = Rig::new(MAIN).await;
    rig.write(
        "partners/m.toml",
        with_own_plugin(partner_file("M", "${file:region}"), "m.wasm"),
    );
    rig.write("partners/m.wasm", test_plugin(0));
    rig.write("partners/region", "kept");
    let host = rig.start().await;
    let change_another = async |region: &str| {
        rig.write("partners/z.toml", partner_file("Z", region));
        wait_until("the other file's change", async || {
            run_task(&rig, "Z").await["region"] == region
        })
        .await;
        assert_eq!(run_task(&rig, "M").await["region"], "kept");
    };

    rig.write("partners/m.wasm", "damaged");
    host.wait_until_degraded_by(
        "plugins",
        "the last good version of partners/m.toml is still serving",
    )
    .await;
    change_another("one").await;

    // The last good version outlives its secret's file, even when the main file changes under it.
    std::fs::remove_file(rig.path("partners/region")).unwrap();
    rig.configure_over(&[MAIN, "plugins.test.settings.region = 'new'"]);
    wait_until("the main file's change", async || {
        run_task(&rig, "X").await["region"] == "new"
    })
    .await;
    change_another("two").await;

    // A new file cannot take a name from one that is serving, although it is read first.
    rig.write(
        "partners/a.toml",
        partner_file("M", "thief").replace("the-token", "another-token"),
    );
    host.wait_until_degraded_by("plugins", "a plugin named M is in partners/m.toml too")
        .await;
    assert_eq!(run_task(&rig, "M").await["region"], "kept");
    std::fs::remove_file(rig.path("partners/a.toml")).unwrap();

    rig.write("partners/m.toml", "");
    host.wait_until_degraded_by("plugins", "it is empty").await;

    rig.write("wharfage.toml", "[queues");
    host.wait_until_degraded_by("plugins", "the old configuration is still serving")
        .await;
    change_another("three").await;
    assert_has(
        audit_details(&host, 1).await[0].clone(),
        "refuseReload the last good version of partners/m.toml",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mended_files_tasks_meet_its_released_version_and_never_its_own_file() {
    let mut rig = Rig::new(MAIN).await;
    rig.write("partners/a.toml", partner_file("A", "${file:region}"));
    rig.write("partners/region", "eu");
    rig.write("fix.wasm", test_plugin(1));
    let mut host = rig.start_for_commands().await;
    rig.ok("plugin push A fix.wasm");
    rig.ok("plugin promote A");
    host.stop().await;
    std::fs::remove_file(rig.path("partners/region")).unwrap();
    let host = rig.start().await;
    rig.send((0..50).map(|_| json!({"partner": "A", "report": rig.out})))
        .await;
    host.wait_for("held", 50).await;

    rig.write("partners/region", "eu");

    for report in rig.amqp.take(&rig.out, 50).await {
        assert_eq!(report.json()["version"], "version:0001");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partner_add_writes_a_file_that_a_running_host_takes_up() {
    let rig = Rig::new("").await;
    assert_has(
        rig.fails("partner add ACME"),
        "add include = [\"partners/*.toml\"]",
    );
    rig.configure(MAIN);
    rig.write("builds/acme.wasm", test_plugin(0));
    let host = rig.start().await;

    assert_has(
        rig.ok("partner add A\"/../${B} --plugin builds/acme.wasm"),
        "wrote partners/a-b.toml",
    );
    host.wait_for("reloaded", 1).await;
    rig.send([json!({"type": "ANY", "partner": "A\"/../${B}"})])
        .await;

    assert_eq!(host.wait_for("done", 1).await[0]["plugin"], "a-b");
    let written = std::fs::read_to_string(rig.path("partners/a-b.toml")).unwrap();
    assert_has(written, "path = \"../builds/acme.wasm\"");
    assert_has(rig.ok("check"), "2 plugins, 1 included file");
    assert_has(
        rig.fails("partner add a.b"),
        "partners/a-b.toml exists already",
    );
    assert_has(
        rig.fails("partner add TEST"),
        "a plugin named test is in wharfage.toml too",
    );
    assert_has(
        rig.fails("partner add C --queue nope"),
        "there is no queue \"nope\"",
    );
    assert_has(
        rig.fails("partner add C --plugin wharfage.toml"),
        "is not WebAssembly",
    );
    assert_has(rig.ok("partner add C"), "Put the plugin at partners/c.wasm");
}

#[tokio::test(flavor = "multi_thread")]
async fn check_names_a_misplaced_table_and_warns_of_a_file_that_takes_everyones_tasks() {
    let rig = Rig::new(MAIN).await;
    rig.write("partners/a.toml", "[queues.mine]");
    assert_has(rig.fails("check"), "an included file holds only");

    rig.write(
        "partners/a.toml",
        "routes = [{ queue = 'q', task_type = '*', handler = 'test' }]",
    );
    rig.write("partners/b.toml", partner_file("B", "b"));
    let checked = rig.run("check", "");
    assert!(checked.ok, "{checked:?}");
    assert_has(
        checked.stderr,
        "partners/b.toml:11: warning: route \"b:q/*\" gets no task, because route \"a:q/*\"",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn at_a_start_a_copy_spares_its_original_and_a_syntax_error_spares_forwarding() {
    let rig = Rig::new(&format!(
        "{MAIN}\nqueues.q.unmatched = {{ forward = '${{Q}}.old' }}"
    ))
    .await;
    rig.write("partners/m.toml", partner_file("M", "original"));
    rig.write("partners/a-copy.toml", partner_file("M", "copy"));
    rig.write("partners/broken.toml", "[plugins");
    let misspelt = "[[routes]]
        queue = 'q'
        task_type = '*'
        when = { '/partner' = 'E' }
        handler = 'tset'";
    rig.write("partners/europe.toml", misspelt);
    let host = rig.start().await;

    rig.send([
        json!({"type": "OLD", "partner": "X"}),
        json!({"id": "e", "partner": "E"}),
    ])
    .await;

    assert_eq!(
        rig.amqp.take_one(&rig.named("old")).await.json()["type"],
        "OLD"
    );
    assert_eq!(host.wait_for("held", 1).await[0]["task"], "e");
    assert_eq!(run_task(&rig, "M").await["region"], "original");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mistyped_pattern_or_a_lost_folder_takes_no_partner_away_and_an_empty_folder_does() {
    let rig = Rig::new(MAIN).await;
    rig.write("partners/a.toml", partner_file("A", "own"));
    let host = rig.start().await;

    rig.configure(&MAIN.replace("partners/", "partner/"));
    host.wait_until_degraded_by("plugins", "the folder partner in `include` does not exist")
        .await;
    assert_has(
        rig.run("check", "").stderr,
        "warning: the folder partner in `include`",
    );
    assert_eq!(run_task(&rig, "A").await["region"], "own");

    rig.configure(MAIN);
    std::fs::rename(rig.path("partners"), rig.path("lost")).unwrap();
    host.wait_until_degraded_by("plugins", "the folder partners in `include` does not exist")
        .await;
    assert_eq!(run_task(&rig, "A").await["region"], "own");

    std::fs::create_dir(rig.path("partners")).unwrap();
    host.wait_for_health("plugins", "healthy").await;
    assert_eq!(run_task(&rig, "A").await["region"], "main");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_partners_tasks_wait_for_its_plugin_to_compile_and_meet_no_other_route() {
    let rig = Rig::new(&format!("{MAIN}\ncache.path = 'cache'")).await;
    rig.write("partners/new.wasm", test_plugin(7));
    let host = rig.start().await;

    rig.write(
        "partners/new.toml",
        with_own_plugin(partner_file("NEW", "own"), "new.wasm"),
    );

    // On a fast machine the compile ends within the reload, and the file takes effect at once.
    wait_until("the host to see the file", async || {
        !host.events("compiling").is_empty() || !host.events("reloaded").is_empty()
    })
    .await;
    assert_eq!(run_task(&rig, "NEW").await["version"], "version:0007");
    host.wait_for_health("plugins", "healthy").await;
    assert_eq!(
        audit_details(&host, 1).await,
        ["reload added partners/new.toml"]
    );
}
