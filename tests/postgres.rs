//! What only PostgreSQL has: its types, its URLs, its TLS modes, and poolers before it.

use crate::support::*;

const CONFIG: &str =
    "databases.db = { url = '${DB}', migrations = 'migrations' }\nplugins.test.allow.sql = ['db']";

async fn rig(migration: &str, overlay: &str) -> (Rig, Database) {
    let mut rig = Rig::new("").await;
    rig.configure_over(&[CONFIG, overlay]);
    let database = Database::new(Engine::Postgres, &rig).await;
    rig.env.push(("DB", database.url()));
    rig.write("migrations/1.sql", migration);
    (rig, database)
}

fn query(statement: &str, params: Value) -> Value {
    json!({"query": ["db", statement, params]})
}

fn list(items: Value) -> Value {
    json!({"json": items.to_string()})
}

fn name_of(database: &Database) -> String {
    database.url().rsplit_once('/').unwrap().1.to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_are_arrays_and_arrays_intervals_and_addresses_can_be_read() {
    let dump = "\\restrict Kq3x\n\nCREATE TYPE mood AS ENUM ('calm');\nCREATE TABLE notes (tags TEXT[], data JSONB);\n\n\\unrestrict Kq3x\n";
    let (rig, database) = rig(dump, "").await;
    let _host = rig.start().await;
    let tags = json!(["a,b", "\"quoted\" \\ {}", "NULL", null, "", "ż"]);
    let answers = rig
        .ask(json!([
            query(
                "SELECT n FROM generate_series(1, 5) n WHERE n = ANY($1)",
                json!([list(json!([2, 4]))])
            ),
            query("SELECT 1 WHERE 1 = ANY($1)", json!([list(json!([]))])),
            query(
                "INSERT INTO notes VALUES ($1, $2) RETURNING tags, data",
                json!([list(tags.clone()), list(json!([1]))])
            ),
            query(
                "SELECT $1::int[], $2::mood[], $3::jsonb[], ARRAY[1.10]",
                json!([
                    list(json!([[1, 2], [3, 4]])),
                    list(json!(["calm"])),
                    list(json!([[1], "a"]))
                ])
            ),
        ]))
        .await;
    assert_eq!(json!(answers[..2]), json!([[[2], [4]], []]));
    assert_eq!(answers[2], json!([[tags.to_string(), "[1]"]]));
    assert_eq!(
        answers[3],
        json!([[
            "[[1,2],[3,4]]",
            r#"["calm"]"#,
            r#"[[1],"a"]"#,
            r#"["1.10"]"#
        ]])
    );

    let intervals = [
        "0",
        "1 day",
        "14 mon 3 days 04:05:06.5",
        "-1 day +02:00",
        "-1 year 2 days -00:00:00.000001",
        "100 hours",
    ];
    let mut values = intervals.map(|text| format!("'{text}'::interval")).to_vec();
    values.extend(
        [
            "'10.0.0.1'::inet",
            "'10.0.0.1/8'::inet",
            "'2001:db8::1'::inet",
            "'10.0.0.1'::cidr",
        ]
        .map(String::from),
    );
    let select = format!("SELECT {}", values.join(", "));
    let row = rig.ask(json!([query(&select, json!([]))])).await[0][0].take();
    let texts: Vec<_> = row
        .as_array()
        .unwrap()
        .iter()
        .map(|text| text.as_str().unwrap())
        .collect();
    assert_eq!([texts.join("|")], database.rows(&select).await[..]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hosts_work_through_pgbouncer_by_a_list_of_hosts_and_by_a_socket() {
    let bouncer = OwnServer::pgbouncer().await;
    let schema = "CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE size AS ENUM ('big'); CREATE TABLE items (n INT, mood mood, size size)";
    let overlay = "store.url = '${STORE}'\nroutes = [{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/id'] }]";
    let (mut rig, database) = rig(schema, overlay).await;
    let store = Database::new(Engine::Postgres, &rig).await;
    let socket = bouncer.folder.path().display();
    let addresses = format!("127.0.0.1:{},127.0.0.1:{}", free_port(), bouncer.port);
    let by_socket = format!("host={socket}&port={}", bouncer.port);
    rig.env.extend([
        (
            "DB",
            format!(
                "postgres://postgres@{addresses}/{}?connect_timeout=30",
                name_of(&database)
            ),
        ),
        (
            "STORE",
            format!(
                "postgres://postgres:unused@/{}?{by_socket}&connect_timeout=30",
                name_of(&store)
            ),
        ),
    ]);
    let hosts = [rig.start().await, rig.start().await];

    let insert = |n: usize| match n % 3 {
        0 => query("INSERT INTO items (n) VALUES ($1)", json!([n])),
        1 => query(
            "INSERT INTO items (n, mood) VALUES ($1, $2)",
            json!([n, "calm"]),
        ),
        _ => query(
            "INSERT INTO items (n, size) VALUES ($1, $2)",
            json!([n, "big"]),
        ),
    };
    rig.send((0..150).map(|n| json!({"id": n, "calls": [insert(n)]})))
        .await;
    let count = |event| {
        hosts
            .iter()
            .map(|host| host.events(event).len())
            .sum::<usize>()
    };
    count_to("tasks", 150, async || {
        assert_eq!(
            ["retrying", "dead-lettered", "the store is unavailable"].map(count),
            [0; 3]
        );
        count("done")
    })
    .await;
    assert_eq!(
        database
            .rows("SELECT count(DISTINCT n), count(*) FROM items")
            .await,
        ["150|150"]
    );
}

/// Writes a file that only the server can read, through the server itself.
async fn put_file(server: &Database, name: &str, contents: &str) {
    let lines = format!("SELECT regexp_split_to_table('{contents}', '\n')");
    server
        .rows(&format!(
            "COPY ({lines}) TO PROGRAM 'umask 077; cat >{name}'"
        ))
        .await;
}

/// Gives the server a certificate, and waits until new connections meet it.
async fn serve(server: &Database, certificate: &Certificate) {
    put_file(server, "server.crt", &certificate.pem).await;
    put_file(server, "server.key", &certificate.key).await;
    let loaded = async || server.rows("SELECT pg_conf_load_time()").await;
    let before = loaded().await;
    server.rows("SELECT pg_reload_conf()").await;
    until("the server to reload", async || loaded().await != before).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn certificates_are_verified_as_psql_verifies_them_and_the_host_can_show_its_own() {
    let postgres = OwnServer::postgres().await;
    let url = |user: &str| format!("postgres://{user}@127.0.0.1:{}/postgres", postgres.port);
    let server = Database::Postgres(url("postgres"));
    let authority = Authority::new();
    put_file(&server, "ca.crt", &authority.pem()).await;
    put_file(
        &server,
        "pg_hba.conf",
        "hostssl all wharfage all cert\nhost all postgres all trust",
    )
    .await;
    for statement in [
        "CREATE USER wharfage SUPERUSER",
        "ALTER SYSTEM SET ssl = on",
        "ALTER SYSTEM SET ssl_ca_file = 'ca.crt'",
    ] {
        server.rows(statement).await;
    }
    let rig = Rig::new("").await;
    let client = authority.sign("wharfage");
    rig.write("cert.pem", client.pem);
    rig.write("key.pem", client.key);
    let store_says = async |user: &str, mode: &str, trusted: &str, more: &str| {
        rig.write("trusted.pem", trusted);
        rig.configure(&format!(
            "[store]\nurl = '{}?sslmode={mode}'\nca_file = 'trusted.pem'\n{more}",
            url(user)
        ));
        let host = Host::spawn(rig.command("run --only api")).await;
        let answered = async || {
            Some(host.health().await["components"]["store"]["message"].to_string())
                .filter(|text| !text.contains("no answer"))
        };
        eventually("the store's answer", answered).await
    };

    let own = Certificate::self_signed("127.0.0.1", &[]);
    serve(&server, &own).await;
    assert_has(
        store_says("postgres", "verify-full", &own.pem, "").await,
        "reachable",
    );
    assert_has(
        store_says("postgres", "verify-ca", &authority.pem(), "").await,
        "invalid peer certificate",
    );

    let elsewhere = Certificate::self_signed("127.0.0.1", &["db.example.com"]);
    serve(&server, &elsewhere).await;
    assert_has(
        store_says("postgres", "verify-full", &elsewhere.pem, "").await,
        "not valid for name",
    );

    serve(&server, &authority.sign("db.example.com")).await;
    assert_has(
        store_says("postgres", "verify-full", &authority.pem(), "").await,
        "not valid for name",
    );
    assert_has(
        store_says("postgres", "verify-ca", &Authority::new().pem(), "").await,
        "invalid peer certificate",
    );
    assert_has(
        store_says("wharfage", "verify-ca", &authority.pem(), "").await,
        "requires a valid client certificate",
    );
    let identity = "cert_file = 'cert.pem'\nkey_file = 'key.pem'";
    assert_has(
        store_says("wharfage", "verify-ca", &authority.pem(), identity).await,
        "reachable",
    );
}
