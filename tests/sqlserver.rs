//! Tests of what is particular to SQL Server. sql.rs has the contract that every engine keeps.
//!
//! A test whose name ends in `on_sqlserver` needs a server, so only scripts/test-sqlserver runs it.

use crate::{
    sql::{execute, query, rig_with_database, wait_until_health_says},
    support::*,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_down_is_unavailable_and_a_forbidden_word_is_refused_all_the_same() {
    let port = free_port();
    let url = format!("'Server=127.0.0.1,{port};Database=d;User Id=u;Password=hunter2'");
    let rig = Rig::new(&format!("store.url = {url}")).await;
    assert_has(rig.fails("check"), "store.url cannot be on SQL Server");

    rig.configure(&format!(
        "databases.db.url = {url}\nplugins.test.allow.sql = ['db']"
    ));
    let host = rig.start().await;

    rig.assert_calls_fail(&[
        (query("SELECT 1"), "infrastructure unavailable"),
        (execute("COMMIT"), "processing denied"),
        (execute("SELECT 1 COMMIT"), "processing denied"),
    ])
    .await;
    host.wait_until_degraded_by("plugins", "database db is unavailable")
        .await;
    assert!(!host.log().contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/test-sqlserver runs this"]
async fn a_procedure_cannot_end_the_transaction_unnoticed_on_sqlserver() {
    let overlay = "queues.q.retry.max_attempts = 1";
    let (rig, database) = rig_with_database(Engine::SqlServer, overlay).await;
    let procedures = [
        (
            "tidy",
            "BEGIN TRANSACTION; INSERT INTO items VALUES (9, 'tidy'); COMMIT",
        ),
        ("commits", "COMMIT"),
        ("rolls_back", "ROLLBACK"),
        (
            "writes_on",
            "ROLLBACK; INSERT INTO items VALUES (8, 'stray')",
        ),
        (
            "begins_again",
            "ROLLBACK; BEGIN TRANSACTION; BEGIN TRANSACTION",
        ),
        ("leaves_one_open", "BEGIN TRANSACTION"),
    ];
    let script = procedures.map(|(name, body)| format!("CREATE PROCEDURE {name} AS {body}\nGO\n"));
    rig.write("migrations/2_procedures.sql", script.concat());
    let _host = rig.start().await;
    let insert = |n: u8| execute(&format!("INSERT INTO items VALUES ({n}, '')"));

    for (name, _) in &procedures[1..] {
        // The task ignores the errors, and would succeed if the host did not notice.
        let call = execute(&format!("EXEC {name}"));
        rig.send([json!({"calls": [insert(1), {"try": call}, {"try": insert(2)}]})])
            .await;
        let letter = rig.amqp.take_one(&rig.dlq).await;
        assert_eq!(
            letter.category_and_code(),
            "infrastructure host.sql",
            "{name}"
        );
        assert_has(
            letter.reason(),
            "the statement ended the host's transaction",
        );
        assert_eq!(
            database.rows("SELECT count(*) FROM items").await,
            ["0"],
            "{name}"
        );
    }

    rig.call_capabilities(json!([insert(1), execute("EXEC tidy")]))
        .await;
    let has_both = async || database.rows("SELECT n FROM items ORDER BY n").await == ["1", "9"];
    wait_until("the commit", has_both).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/test-sqlserver runs this"]
async fn a_migration_may_pair_its_own_begin_and_commit_on_sqlserver() {
    let (rig, database) = rig_with_database(Engine::SqlServer, "").await;
    let paired = "BEGIN TRANSACTION;\nGO\nINSERT INTO items VALUES (1, 'a');\nGO\nCOMMIT;\nGO";
    rig.write("migrations/2_paired.sql", paired);
    let host = rig.start().await;
    assert_eq!(
        rig.call_capabilities(json!([query("SELECT n FROM items")]))
            .await,
        [json!([[1]])]
    );

    rig.write("migrations/3_unpaired.sql", "DELETE FROM items; COMMIT");
    host.signal("HUP");
    wait_until_health_says(&host, "do not pair up").await;
    assert_eq!(database.rows("SELECT n FROM items").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/test-sqlserver runs this"]
async fn a_cut_connection_is_replaced_and_an_unknown_certificate_is_refused_on_sqlserver() {
    let (mut rig, database) = rig_with_database(Engine::SqlServer, "").await;
    let proxy = Proxy::to(&database.url()).await;
    rig.env.push(("DB", proxy.url.clone()));
    let mut host = rig.start().await;
    let times = "SELECT CAST('2026-01-05 10:30:00.997' AS DATETIME), CAST('2026-01-05' AS DATE), \
        CAST('2026-01-05 10:30:00 +02:00' AS DATETIMEOFFSET), CAST(7 AS TINYINT)";
    let expected = json!([[
        "2026-01-05T10:30:00.997Z",
        "2026-01-05",
        "2026-01-05T08:30:00.000Z",
        7
    ]]);
    for runs in 1..=2 {
        assert_eq!(
            rig.call_capabilities(json!([query(times)])).await[0],
            expected
        );
        host.wait_for("done", runs).await;
        proxy.set_up(false);
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        proxy.set_up(true);
    }
    assert!(host.events("retrying").is_empty());
    assert!(proxy.connections().total > 2);
    host.stop().await;

    // The server's certificate is not for this address, whoever signed it.
    rig.env.push(("DB", proxy.url.replace("=true", "=false")));
    let host = rig.start().await;
    wait_until_health_says(&host, "to trust this server").await;
    assert!(!host.log().contains("tiberius"));
}
