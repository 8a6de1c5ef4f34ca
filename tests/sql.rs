//! Tests of a plugin's SQL. Those marked `on_every_engine` are the contract that SQLite, PostgreSQL
//! and SQL Server all keep.

use crate::support::*;

const CONFIG: &str =
    "databases.db = { url = '${DB}', migrations = 'migrations' }\nplugins.test.allow.sql = ['db']";

/// Makes a rig whose plugin may use a new database. Its first migration creates the table `items`,
/// and has the byte order mark and the CRLF that an editor on Windows may add.
pub async fn rig_with_database(engine: Engine, overlay: &str) -> (Rig, Database) {
    let mut rig = Rig::new(&format!("{CONFIG}\n{overlay}")).await;
    let database = Database::new(engine, &rig).await;
    rig.env.push(("DB", database.url()));
    rig.write(
        "migrations/1_items.sql",
        "\u{feff}CREATE TABLE items (n BIGINT PRIMARY KEY, name TEXT);\r\n",
    );
    rig.write(
        "migrations/1_items.sqlserver.sql",
        "\u{feff}CREATE TABLE items (n BIGINT PRIMARY KEY, name NVARCHAR(MAX));\r\nGO\r\n",
    );
    (rig, database)
}

/// Returns a call in which the test plugin executes a statement.
pub fn execute(statement: &str) -> Value {
    json!({"execute": ["db", statement, []]})
}

/// Returns a call in which the test plugin runs a query.
pub fn query(statement: &str) -> Value {
    json!({"query": ["db", statement, []]})
}

/// Waits until `words` appear anywhere in the host's health report.
pub async fn wait_until_health_says(host: &Host, words: &str) {
    wait_until(words, async || {
        host.health().await.to_string().contains(words)
    })
    .await;
}

on_every_engine!(values_come_back_and_a_failed_statement_leaves_the_transaction_going);
async fn values_come_back_and_a_failed_statement_leaves_the_transaction_going(engine: Engine) {
    let (rig, database) = rig_with_database(engine, "").await;
    let kinds = "CREATE TABLE kinds (a DOUBLE PRECISION, b TIMESTAMPTZ, c UUID, d JSON, \
        e BYTEA, f NUMERIC, g BOOLEAN)";
    rig.write("migrations/2_kinds.sql", kinds);
    let kinds = "CREATE TABLE kinds (a FLOAT, b DATETIMEOFFSET, c UNIQUEIDENTIFIER, \
        d NVARCHAR(MAX), e VARBINARY(MAX), f DECIMAL(3, 1), g BIT)";
    rig.write("migrations/2_kinds.sqlserver.sql", kinds);
    let _host = rig.start().await;
    let insert = |n: i64, name: &str| {
        let statement = "INSERT INTO items (name, n) VALUES ($2, $1)";
        json!({"execute": ["db", statement, [n, name]]})
    };
    let hostile = "'); DROP TABLE items; --";
    let uuid = "0a0b0c0d-0000-4000-8000-000000000001";
    let values = json!([
        0.1,
        {"timestamp": "2026-01-05T10:30:00+01:00"},
        {"uuid": uuid},
        {"json": "[1]"},
        {"blob": "ab"},
        {"decimal": "-12.5"},
        true,
    ]);

    let answers = rig
        .call_capabilities(json!([
            insert(i64::MAX, hostile),
            {"try": insert(i64::MAX, "again")},
            insert(1, "ż"),
            query("SELECT n, name, NULL FROM items ORDER BY n"),
            {"execute": ["db", "INSERT INTO kinds VALUES ($1, $2, $3, $4, $5, $6, $7)", values]},
            query("SELECT * FROM kinds"),
            {"execute": ["db", "UPDATE kinds SET a = $1, b = $2, e = $3", [null, null, null]]},
            execute("UPDATE items SET name = name"),
            {"try": execute("INSERT INTO items VALUES (2, 'new'), (1, 'again')")},
            {"try": {"query": ["db", "SELECT $1, $2", [1]]}},
        ]))
        .await;

    assert_eq!(answers[0], 1);
    let duplicate_key = match engine {
        Engine::Sqlite => "processing sqlite_1555",
        Engine::Postgres => "processing 23505",
        Engine::SqlServer => "processing 2627",
    };
    assert_has(answers[1].to_string(), duplicate_key);
    assert_eq!(
        answers[3],
        json!([[1, "ż", null], [i64::MAX, hostile, null]])
    );
    // SQLite has no decimal type and no boolean type.
    let (decimal, flag) = match engine {
        Engine::Sqlite => (json!(-12.5), json!(1)),
        Engine::Postgres | Engine::SqlServer => (json!("-12.5"), json!(true)),
    };
    assert_eq!(
        answers[5],
        json!([[
            0.1,
            "2026-01-05T09:30:00.000Z",
            uuid,
            "[1]",
            [97, 98],
            decimal,
            flag
        ]])
    );
    assert_eq!(answers[6..8], [1, 2]);
    assert_has(answers[8].to_string(), duplicate_key);
    assert_has(answers[9].to_string(), "processing ");
    wait_until("the commit", async || {
        database.rows("SELECT count(*) FROM items").await == ["2"]
    })
    .await;
}

on_every_engine!(a_statement_with_an_unknown_column_leaves_the_transaction_going);
async fn a_statement_with_an_unknown_column_leaves_the_transaction_going(engine: Engine) {
    let (rig, database) = rig_with_database(engine, "").await;
    let host = rig.start().await;
    let insert = |n: u8| execute(&format!("INSERT INTO items VALUES ({n}, '')"));
    let wrong = json!({"try": execute("SELECT nothing FROM items")});

    let answers = rig
        .call_capabilities(json!([insert(1), wrong, insert(2)]))
        .await;

    assert_has(answers[1].to_string(), "nothing");
    host.wait_for("done", 1).await;
    assert_eq!(database.rows("SELECT count(*) FROM items").await, ["2"]);
}

on_every_engine!(a_plugin_cannot_end_the_transaction_or_reach_past_its_database);
async fn a_plugin_cannot_end_the_transaction_or_reach_past_its_database(engine: Engine) {
    let (rig, database) =
        rig_with_database(engine, "databases.other.url = 'sqlite:other.db'").await;
    let _host = rig.start().await;
    let store = rig.path("state/wharfage.db").display().to_string();
    let copy = rig.path("copy.db").display().to_string();
    let mut escapes = vec![
        "COMMIT".to_owned(),
        "/* */ end".to_owned(),
        "ROLLBACK".to_owned(),
        "RELEASE statement".to_owned(),
        "SELECT 1; COMMIT".to_owned(),
        "SELECT 1 COMMIT COMMIT".to_owned(),
        "EXEC ('COMMIT')".to_owned(),
        "DROP TABLE items".to_owned(),
        "SET search_path = other".to_owned(),
        format!("ATTACH '{store}' AS host"),
        format!("VACUUM INTO '{copy}'"),
        "PRAGMA writable_schema = ON".to_owned(),
    ];
    // SQL Server has no such function, and the host's store cannot be on it.
    if engine != Engine::SqlServer {
        escapes.push(format!("SELECT load_extension('{copy}')"));
        escapes.push("SELECT * FROM wharfage_keys".to_owned());
    }
    if engine == Engine::Sqlite {
        escapes.extend([
            "SELECT * FROM pragma_database_list".to_owned(),
            "DELETE FROM wharfage_migrations".to_owned(),
        ]);
    }
    let mut refusals: Vec<_> = escapes
        .iter()
        .map(|escape| (execute(escape), "processing "))
        .collect();
    refusals.push((
        json!({"query": ["other", "SELECT 1", []]}),
        "grant it in plugins.test.allow.sql",
    ));
    rig.assert_calls_fail(&refusals).await;

    // This task inserts a row, tries every escape and then fails. Its row must be rolled back.
    let mut calls = vec![execute("INSERT INTO items VALUES (1, 'a')")];
    calls.extend(escapes.iter().map(|escape| json!({"try": execute(escape)})));
    rig.send([json!({"calls": calls, "fail": {"reason": "invalid"}})])
        .await;
    assert_eq!(rig.amqp.take_one(&rig.dlq).await.reason(), "invalid");
    assert_eq!(database.rows("SELECT count(*) FROM items").await, ["0"]);
    assert!(!rig.path("copy.db").exists());
}

on_every_engine!(the_deadline_interrupts_a_statement_and_rows_have_a_limit);
async fn the_deadline_interrupts_a_statement_and_rows_have_a_limit(engine: Engine) {
    let (rig, database) = rig_with_database(
        engine,
        "plugins.test.timeout = '3s'\nqueues.q.retry.max_attempts = 1\nlimits.rows = '64KiB'",
    )
    .await;
    let _host = rig.start().await;
    let (endless, all_rows) = match engine {
        Engine::Sqlite | Engine::Postgres => (
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT",
            "n",
        ),
        // SQL Server stops a recursion at 100 levels, but 10^12 rows are as good as endless.
        Engine::SqlServer => (
            "WITH d (j) AS (SELECT j FROM (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)) \
             AS v (j)), k (i) AS (SELECT a.j FROM d a, d b, d c) SELECT",
            "(SELECT a.i FROM k a, k b, k c, k e WHERE a.i + b.i + c.i + e.i >= 0) AS n",
        ),
    };
    let insert = execute("INSERT INTO items VALUES (1, 'a')");

    rig.send([json!({"calls": [insert, query(&format!("{endless} count(*) FROM {all_rows}"))]})])
        .await;
    assert_eq!(
        rig.amqp.take_one(&rig.dlq).await.category_and_code(),
        "transient host.timeout"
    );
    rig.send([json!({"calls": [insert, {"try": query(&format!("{endless} i FROM {all_rows}"))}]})])
        .await;
    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(letter.category_and_code(), "infrastructure host.sql");
    assert_has(letter.reason(), "more than 64 KiB (limits.rows)");

    assert_eq!(
        rig.call_capabilities(json!([insert])).await,
        [1],
        "neither left its row or its lock"
    );
    if engine == Engine::Postgres {
        let running = "SELECT 1 FROM pg_stat_activity \
            WHERE datname = current_database() AND query LIKE 'WITH%'";
        wait_until("the server to stop", async || {
            database.rows(running).await.is_empty()
        })
        .await;
    }
}

on_every_engine!(migrations_run_once_when_asked_and_a_changed_or_broken_one_is_refused);
async fn migrations_run_once_when_asked_and_a_changed_or_broken_one_is_refused(engine: Engine) {
    let (rig, database) = rig_with_database(engine, "").await;
    rig.write(
        "migrations/2_seed.sql",
        "INSERT INTO items VALUES (1, 'seed')",
    );
    let (host, _replica) = tokio::join!(rig.start(), rig.start());
    assert_eq!(
        rig.call_capabilities(json!([query("SELECT name FROM items")]))
            .await,
        [json!([["seed"]])]
    );

    let wait_until_plugins_say = async |words: &str| {
        wait_until(words, async || {
            host.health().await["components"]["plugins"]
                .to_string()
                .contains(words)
        })
        .await
    };
    // A new file may be a draft, so the host does not apply it until it is asked to.
    rig.write(
        "migrations/10_more.sql",
        "INSERT INTO items VALUES (4, 'a draft')",
    );
    wait_until_plugins_say("send SIGHUP to apply them").await;
    for (file, script, words) in [
        (
            "10_more",
            "INSERT INTO items VALUES (2, 'half'); nonsense",
            "migration 10_more",
        ),
        ("10_more", "INSERT INTO items VALUES (3, 'more')", "healthy"),
        (
            "2_seed",
            "DELETE FROM items",
            "2_seed: it has changed since it was applied",
        ),
    ] {
        rig.write(&format!("migrations/{file}.sql"), script);
        host.signal("HUP");
        wait_until_plugins_say(words).await;
    }
    assert_eq!(
        database.rows("SELECT name FROM items ORDER BY n").await,
        ["seed", "more"]
    );
}

on_both_engines!(the_hosts_store_is_refused_under_any_name);
async fn the_hosts_store_is_refused_under_any_name(engine: Engine) {
    let (mut rig, database) = rig_with_database(engine, "store.url = '${STORE}'").await;
    rig.env.push(("STORE", database.url()));
    assert_has(rig.fails("check"), "is the host's own store");

    // A host creates the store's tables. The plugin then gets that database under another URL.
    rig.configure("store.url = '${STORE}'");
    let mut host = rig.start().await;
    host.wait_for_health("store", "healthy").await;
    host.stop().await;
    let alias = match &database {
        Database::Sqlite(path) => {
            std::fs::copy(path, rig.path("alias.db")).unwrap();
            std::fs::copy(path.with_extension("db-wal"), rig.path("alias.db-wal")).ok();
            "sqlite:alias.db".to_owned()
        }
        server => Proxy::to(&server.url()).await.url,
    };
    rig.env.push(("DB", alias));
    rig.configure(&format!("{CONFIG}\nstore.url = '${{STORE}}'"));
    let _host = rig.start().await;
    rig.assert_calls_fail(&[(
        query("SELECT * FROM wharfage_keys"),
        "it holds the host's own store",
    )])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_sqlites_one_writer_spends_no_attempt() {
    let (rig, database) = rig_with_database(
        Engine::Sqlite,
        "plugins.test.timeout = '3s'\nqueues.q.retry.max_attempts = 1",
    )
    .await;
    let host = rig.start().await;
    // Each of these two tasks opens a transaction, and holds the database until it times out.
    rig.send((0..2).map(|_| json!({"calls": [query("SELECT 1")], "crash": "spin"})))
        .await;
    host.wait_for("run 1", 1).await;
    rig.send(
        (0..50)
            .map(|n| json!({"calls": [execute(&format!("INSERT INTO items VALUES ({n}, '')"))]})),
    )
    .await;

    host.wait_for("done", 50).await;
    rig.amqp.wait_for_depth(&rig.dlq, 2).await;
    assert_eq!(database.rows("SELECT count(*) FROM items").await, ["50"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sqlite_migration_that_rebuilds_a_table_keeps_the_rows_that_refer_to_it() {
    let (rig, database) = rig_with_database(Engine::Sqlite, "").await;
    let fill = "CREATE TABLE a (id INTEGER PRIMARY KEY);
        CREATE TABLE b (a REFERENCES a ON DELETE CASCADE);
        INSERT INTO a VALUES (1);
        INSERT INTO b VALUES (1)";
    let rebuild = "PRAGMA foreign_keys = OFF;
        CREATE TABLE new (id INTEGER PRIMARY KEY, more);
        INSERT INTO new SELECT id, 0 FROM a;
        DROP TABLE a;
        ALTER TABLE new RENAME TO a";
    rig.write("migrations/2_fill.sql", fill);
    rig.write("migrations/3_rebuild.sql", rebuild);
    let host = rig.start().await;

    assert_eq!(
        rig.call_capabilities(json!([query("SELECT a FROM b")]))
            .await,
        [json!([[1]])]
    );
    rig.assert_calls_fail(&[(query("INSERT INTO b VALUES (2)"), "FOREIGN KEY")])
        .await;

    rig.write("migrations/4_orphan.sql", "DELETE FROM a");
    host.signal("HUP");
    wait_until_health_says(&host, "rows of b that break a foreign key").await;
    assert_eq!(database.rows("SELECT id FROM a").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_takes_a_dump_and_a_changed_table_and_refuses_a_migrations_own_commit() {
    let (rig, database) = rig_with_database(Engine::Postgres, "").await;
    rig.write(
        "migrations/2_dump.sql",
        "SELECT pg_catalog.set_config('search_path', '', false); CREATE TABLE public.a (n int)",
    );
    let host = rig.start().await;
    let select_all = || json!([query("SELECT * FROM a")]);
    assert_eq!(rig.call_capabilities(select_all()).await, [json!([])]);

    // The same query must still work after the table gains a column behind the host's back.
    database
        .rows("ALTER TABLE a ADD m int; INSERT INTO a VALUES (1, 2)")
        .await;
    assert_eq!(rig.call_capabilities(select_all()).await, [json!([[1, 2]])]);

    rig.write("migrations/3_own.sql", "BEGIN; DELETE FROM a; COMMIT;");
    host.signal("HUP");
    wait_until_health_says(&host, "take out its BEGIN and COMMIT").await;
    assert_eq!(database.rows("SELECT n FROM a").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_postgres_connection_is_reset_between_runs_and_replaced_if_it_dies_while_idle() {
    let config =
        "databases.db = { url = '${DB}', connections = 1 }\nplugins.test.allow.sql = ['db']";
    let mut rig = Rig::new(config).await;
    let database = Database::new(Engine::Postgres, &rig).await;
    let proxy = Proxy::to(&database.url()).await;
    rig.env.push(("DB", proxy.url.clone()));
    let host = rig.start().await;
    let look = query(
        "SELECT pg_backend_pid(), current_setting('transaction_isolation'), \
         (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())",
    );
    let leave_traces = query(
        "SELECT set_config('default_transaction_isolation', 'serializable', false), \
         pg_advisory_lock(7)",
    );

    let first = rig
        .call_capabilities(json!([look, leave_traces, look]))
        .await;
    assert_ne!(first[2], first[0]);
    host.wait_for("done", 1).await;
    let second = rig.call_capabilities(json!([look])).await;
    host.wait_for("done", 2).await;
    assert_eq!(second[0], first[0]);

    proxy.stall();
    let notice_and_recover = async {
        host.wait_for("an idle connection to a database is replaced", 1)
            .await;
        proxy.set_up(true);
    };
    let (third, ()) = tokio::join!(rig.call_capabilities(json!([look])), notice_and_recover);
    assert_ne!(third[0][0][0], first[0][0][0]);
    assert!(host.events("retrying").is_empty());
}
