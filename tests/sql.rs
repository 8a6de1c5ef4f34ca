//! A plugin's SQL, which is to behave alike on both engines.

use crate::support::*;

const CONFIG: &str =
    "databases.db = { url = '${DB}', migrations = 'migrations' }\nplugins.test.allow.sql = ['db']";

async fn rig(engine: Engine, overlay: &str) -> (Rig, Database) {
    let mut rig = Rig::new(&format!("{CONFIG}\n{overlay}")).await;
    let database = Database::new(engine, &rig).await;
    rig.env.push(("DB", database.url()));
    rig.write(
        "migrations/1_items.sql",
        "\u{feff}CREATE TABLE items (n BIGINT PRIMARY KEY, name TEXT);\r\n",
    );
    (rig, database)
}

fn execute(statement: &str) -> Value {
    json!({"execute": ["db", statement, []]})
}

fn query(statement: &str) -> Value {
    json!({"query": ["db", statement, []]})
}

on_both_engines!(values_come_back_and_a_failed_statement_leaves_the_transaction_going);
async fn values_come_back_and_a_failed_statement_leaves_the_transaction_going(engine: Engine) {
    let (rig, database) = rig(engine, "").await;
    let kinds = "CREATE TABLE kinds (a DOUBLE PRECISION, b TIMESTAMPTZ, c UUID, d JSON, e BYTEA, f NUMERIC, g BOOLEAN)";
    rig.write("migrations/2_kinds.sql", kinds);
    let _host = rig.start().await;
    let insert = |n: i64, name: &str| json!({"execute": ["db", "INSERT INTO items (name, n) VALUES ($2, $1)", [n, name]]});
    let (hostile, uuid) = (
        "'); DROP TABLE items; --",
        "0a0b0c0d-0000-4000-8000-000000000001",
    );
    let values = json!([0.1, {"timestamp": "2026-01-05T10:30:00+01:00"}, {"uuid": uuid}, {"json": "[1]"}, {"blob": "ab"}, {"decimal": "-12.5"}, true]);

    let answers = rig
        .ask(json!([
            insert(i64::MAX, hostile),
            {"try": insert(i64::MAX, "again")},
            {"try": execute("SELECT nothing FROM items")},
            insert(1, "ż"),
            query("SELECT n, name, NULL FROM items ORDER BY n"),
            {"execute": ["db", "INSERT INTO kinds VALUES ($1, $2, $3, $4, $5, $6, $7)", values]},
            query("SELECT * FROM kinds"),
        ]))
        .await;

    assert_eq!(
        (&answers[0], &answers[4]),
        (
            &json!(1),
            &json!([[1, "ż", null], [i64::MAX, hostile, null]])
        )
    );
    assert_has(
        answers[1].to_string(),
        if engine == Engine::Sqlite {
            "processing sqlite_1555"
        } else {
            "processing 23505"
        },
    );
    assert_has(answers[2].to_string(), "nothing");
    let (decimal, flag) = if engine == Engine::Sqlite {
        (json!(-12.5), json!(1))
    } else {
        (json!("-12.5"), json!(true))
    };
    assert_eq!(
        answers[6],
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
    until("the commit", async || {
        database.rows("SELECT count(*) FROM items").await == ["2"]
    })
    .await;
}

on_both_engines!(a_plugin_cannot_end_the_transaction_or_reach_past_its_database);
async fn a_plugin_cannot_end_the_transaction_or_reach_past_its_database(engine: Engine) {
    let (rig, database) = rig(engine, "databases.other.url = 'sqlite:other.db'").await;
    let _host = rig.start().await;
    let (store, copy) = (
        rig.path("state/wharfage.db").display().to_string(),
        rig.path("copy.db").display().to_string(),
    );
    let mut escapes = vec![
        "COMMIT".to_owned(),
        "/* */ end".to_owned(),
        "ROLLBACK".to_owned(),
        "RELEASE statement".to_owned(),
        "SELECT 1; COMMIT".to_owned(),
        "DROP TABLE items".to_owned(),
        "SET search_path = other".to_owned(),
        format!("ATTACH '{store}' AS host"),
        format!("VACUUM INTO '{copy}'"),
        "PRAGMA writable_schema = ON".to_owned(),
        format!("SELECT load_extension('{copy}')"),
        "SELECT * FROM wharfage_keys".to_owned(),
    ];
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
    rig.refuses(&refusals).await;

    let attempts = escapes.iter().map(|escape| json!({"try": execute(escape)}));
    let calls: Vec<_> = [execute("INSERT INTO items VALUES (1, 'a')")]
        .into_iter()
        .chain(attempts)
        .collect();
    rig.send([json!({"calls": calls, "fail": {"reason": "invalid"}})])
        .await;
    assert_eq!(rig.amqp.take_one(&rig.dlq).await.reason(), "invalid");
    assert_eq!(
        (
            database.rows("SELECT count(*) FROM items").await,
            rig.path("copy.db").exists()
        ),
        (vec!["0".into()], false)
    );
}

on_both_engines!(the_deadline_interrupts_a_statement_and_rows_have_a_limit);
async fn the_deadline_interrupts_a_statement_and_rows_have_a_limit(engine: Engine) {
    let (rig, database) = rig(
        engine,
        "plugins.test.timeout = '3s'\nqueues.q.retry.max_attempts = 1\nlimits.rows = '64KiB'",
    )
    .await;
    let _host = rig.start().await;
    let endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT";
    let insert = execute("INSERT INTO items VALUES (1, 'a')");

    rig.send([json!({"calls": [insert, query(&format!("{endless} count(*) FROM n"))]})])
        .await;
    assert_eq!(
        rig.amqp.take_one(&rig.dlq).await.kind(),
        "transient host.timeout"
    );
    rig.send([json!({"calls": [insert, {"try": query(&format!("{endless} i FROM n"))}]})])
        .await;
    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(letter.kind(), "infrastructure host.sql");
    assert_has(letter.reason(), "more than 64 KiB (limits.rows)");

    assert_eq!(
        rig.ask(json!([insert])).await,
        [1],
        "neither left its row or its lock"
    );
    if engine == Engine::Postgres {
        let running = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'WITH%'";
        until("the server to stop", async || {
            database.rows(running).await.is_empty()
        })
        .await;
    }
}

on_both_engines!(migrations_run_once_when_asked_and_a_changed_or_broken_one_is_refused);
async fn migrations_run_once_when_asked_and_a_changed_or_broken_one_is_refused(engine: Engine) {
    let (rig, database) = rig(engine, "").await;
    rig.write(
        "migrations/2_seed.sql",
        "INSERT INTO items VALUES (1, 'seed')",
    );
    let (host, _replica) = tokio::join!(rig.start(), rig.start());
    assert_eq!(
        rig.ask(json!([query("SELECT name FROM items")])).await,
        [json!([["seed"]])]
    );

    let says = async |words: &str| {
        until(words, async || {
            host.health().await["components"]["plugins"]
                .to_string()
                .contains(words)
        })
        .await
    };
    rig.write(
        "migrations/10_more.sql",
        "INSERT INTO items VALUES (4, 'a draft')",
    );
    says("send SIGHUP to apply them").await;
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
        says(words).await;
    }
    assert_eq!(
        database.rows("SELECT name FROM items ORDER BY n").await,
        ["seed", "more"]
    );
}

on_both_engines!(the_hosts_store_is_refused_under_any_name);
async fn the_hosts_store_is_refused_under_any_name(engine: Engine) {
    let (mut rig, database) = rig(engine, "store.url = '${STORE}'").await;
    rig.env.push(("STORE", database.url()));
    assert_has(rig.fails("check"), "is the host's own store");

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
        Database::Postgres(url) => Proxy::to(url).await.url,
    };
    rig.env.push(("DB", alias));
    rig.configure(&format!("{CONFIG}\nstore.url = '${{STORE}}'"));
    let _host = rig.start().await;
    rig.refuses(&[(
        query("SELECT * FROM wharfage_keys"),
        "it holds the host's own store",
    )])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_sqlites_one_writer_spends_no_attempt() {
    let (rig, database) = rig(
        Engine::Sqlite,
        "plugins.test.timeout = '3s'\nqueues.q.retry.max_attempts = 1",
    )
    .await;
    let host = rig.start().await;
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
    let (rig, database) = rig(Engine::Sqlite, "").await;
    let fill = "CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (a REFERENCES a ON DELETE CASCADE);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)";
    let rebuild = "PRAGMA foreign_keys = OFF; CREATE TABLE new (id INTEGER PRIMARY KEY, more); INSERT INTO new SELECT id, 0 FROM a;
        DROP TABLE a; ALTER TABLE new RENAME TO a";
    rig.write("migrations/2_fill.sql", fill);
    rig.write("migrations/3_rebuild.sql", rebuild);
    let host = rig.start().await;

    assert_eq!(
        rig.ask(json!([query("SELECT a FROM b")])).await,
        [json!([[1]])]
    );
    rig.refuses(&[(query("INSERT INTO b VALUES (2)"), "FOREIGN KEY")])
        .await;

    rig.write("migrations/4_orphan.sql", "DELETE FROM a");
    host.signal("HUP");
    until("the refusal", async || {
        host.health()
            .await
            .to_string()
            .contains("rows of b that break a foreign key")
    })
    .await;
    assert_eq!(database.rows("SELECT id FROM a").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_takes_a_dump_and_a_changed_table_and_refuses_a_migrations_own_commit() {
    let (rig, database) = rig(Engine::Postgres, "").await;
    rig.write(
        "migrations/2_dump.sql",
        "SELECT pg_catalog.set_config('search_path', '', false); CREATE TABLE public.a (n int)",
    );
    let host = rig.start().await;
    let all = || json!([query("SELECT * FROM a")]);
    assert_eq!(rig.ask(all()).await, [json!([])]);

    database
        .rows("ALTER TABLE a ADD m int; INSERT INTO a VALUES (1, 2)")
        .await;
    assert_eq!(rig.ask(all()).await, [json!([[1, 2]])]);

    rig.write("migrations/3_own.sql", "BEGIN; DELETE FROM a; COMMIT;");
    host.signal("HUP");
    until("the refusal", async || {
        host.health()
            .await
            .to_string()
            .contains("take out its BEGIN and COMMIT")
    })
    .await;
    assert_eq!(database.rows("SELECT n FROM a").await, ["1"]);
}
