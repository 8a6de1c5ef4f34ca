//! Tests of what only PostgreSQL has: its types, its URLs, its TLS modes and its poolers.

use crate::support::*;

const CONFIG: &str =
    "databases.db = { url = '${DB}', migrations = 'migrations' }\nplugins.test.allow.sql = ['db']";

/// Makes a rig whose plugin may use a new database, which has this one migration.
async fn rig_with_database(migration: &str, overlay: &str) -> (Rig, Database) {
    let mut rig = Rig::new("").await;
    rig.configure_over(&[CONFIG, overlay]);
    let database = Database::new(Engine::Postgres, &rig).await;
    rig.env.push(("DB", database.url()));
    rig.write("migrations/1.sql", migration);
    (rig, database)
}

/// Returns a call in which the test plugin runs a query.
fn query(statement: &str, params: Value) -> Value {
    json!({"query": ["db", statement, params]})
}

/// Returns a statement's parameter that the plugin passes as JSON.
fn json_param(items: Value) -> Value {
    json!({"json": items.to_string()})
}

fn database_name(database: &Database) -> String {
    database.url().rsplit_once('/').unwrap().1.to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_are_arrays_and_arrays_intervals_and_addresses_can_be_read() {
    // The migration has the `\restrict` lines that pg_dump writes.
    let dump = "\\restrict Kq3x\n\n\
        CREATE TYPE mood AS ENUM ('calm');\n\
        CREATE TABLE notes (tags TEXT[], data JSONB);\n\n\
        \\unrestrict Kq3x\n";
    let (rig, database) = rig_with_database(dump, "").await;
    let _host = rig.start().await;
    let tags = json!(["a,b", "\"quoted\" \\ {}", "NULL", null, "", "ż"]);
    let answers = rig
        .call_capabilities(json!([
            query(
                "SELECT n FROM generate_series(1, 5) n WHERE n = ANY($1)",
                json!([json_param(json!([2, 4]))])
            ),
            query("SELECT 1 WHERE 1 = ANY($1)", json!([json_param(json!([]))])),
            query(
                "INSERT INTO notes VALUES ($1, $2) RETURNING tags, data",
                json!([json_param(tags.clone()), json_param(json!([1]))])
            ),
            query(
                "SELECT $1::int[], $2::mood[], $3::jsonb[], ARRAY[1.10]",
                json!([
                    json_param(json!([[1, 2], [3, 4]])),
                    json_param(json!(["calm"])),
                    json_param(json!([[1], "a"]))
                ])
            ),
        ]))
        .await;
    assert_eq!(answers[0], json!([[2], [4]]));
    assert_eq!(answers[1], json!([]));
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

    // The plugin must read each interval and address as the text that PostgreSQL gives for it.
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
    let row = rig
        .call_capabilities(json!([query(&select, json!([]))]))
        .await[0][0]
        .take();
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
    let pgbouncer = PrivateServer::pgbouncer().await;
    let schema = "CREATE TYPE mood AS ENUM ('calm'); \
        CREATE TYPE size AS ENUM ('big'); \
        CREATE TABLE items (n INT, mood mood, size size)";
    let overlay = "
        store.url = '${STORE}'
        routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/id'] }]
    ";
    let (mut rig, database) = rig_with_database(schema, overlay).await;
    let store = Database::new(Engine::Postgres, &rig).await;
    // Nothing listens at the first address, so the host must go on to the second.
    let addresses = format!("127.0.0.1:{},127.0.0.1:{}", free_port(), pgbouncer.port);
    let database_url = format!(
        "postgres://postgres@{addresses}/{}?connect_timeout=30",
        database_name(&database)
    );
    let socket_folder = pgbouncer.folder.path().display();
    let by_socket = format!("host={socket_folder}&port={}", pgbouncer.port);
    let store_url = format!(
        "postgres://postgres:unused@/{}?{by_socket}&connect_timeout=30",
        database_name(&store)
    );
    rig.env.extend([("DB", database_url), ("STORE", store_url)]);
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
    let count_events = |event| {
        hosts
            .iter()
            .map(|host| host.events(event).len())
            .sum::<usize>()
    };
    wait_for_count("tasks", 150, async || {
        for event in ["retrying", "dead-lettered", "the store is unavailable"] {
            assert_eq!(count_events(event), 0, "{event}");
        }
        count_events("done")
    })
    .await;
    assert_eq!(
        database
            .rows("SELECT count(DISTINCT n), count(*) FROM items")
            .await,
        ["150|150"]
    );
}

/// Has the server write a file in its data folder, which only the server's own user can read.
async fn put_file(server: &Database, name: &str, contents: &str) {
    let lines = format!("SELECT regexp_split_to_table('{contents}', '\n')");
    server
        .rows(&format!(
            "COPY ({lines}) TO PROGRAM 'umask 077; cat >{name}'"
        ))
        .await;
}

/// Gives the server a certificate, and waits until new connections are served with it.
async fn install_certificate(server: &Database, certificate: &Certificate) {
    put_file(server, "server.crt", &certificate.pem).await;
    put_file(server, "server.key", &certificate.key).await;
    let config_load_time = async || server.rows("SELECT pg_conf_load_time()").await;
    let before = config_load_time().await;
    server.rows("SELECT pg_reload_conf()").await;
    wait_until("the server to reload", async || {
        config_load_time().await != before
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn certificates_are_verified_as_psql_verifies_them_and_the_host_can_present_its_own() {
    let postgres = PrivateServer::postgres().await;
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
    // This starts a host with these TLS settings, and returns what health says about its store.
    let store_health = async |user: &str, mode: &str, trusted: &str, extra_config: &str| {
        rig.write("trusted.pem", trusted);
        rig.configure(&format!(
            "[store]\nurl = '{}?sslmode={mode}'\nca_file = 'trusted.pem'\n{extra_config}",
            url(user)
        ));
        let host = Host::spawn(rig.command("run --only api")).await;
        eventually("the store's answer", async || {
            let message = host.health().await["components"]["store"]["message"].to_string();
            (!message.contains("no answer")).then_some(message)
        })
        .await
    };

    // A certificate with no alternative name is matched by its common name.
    let self_signed = Certificate::self_signed("127.0.0.1", &[]);
    install_certificate(&server, &self_signed).await;
    assert_has(
        store_health("postgres", "verify-full", &self_signed.pem, "").await,
        "reachable",
    );
    assert_has(
        store_health("postgres", "verify-ca", &authority.pem(), "").await,
        "invalid peer certificate",
    );

    // The common name does not count once the certificate has an alternative name.
    let for_other_name = Certificate::self_signed("127.0.0.1", &["db.example.com"]);
    install_certificate(&server, &for_other_name).await;
    assert_has(
        store_health("postgres", "verify-full", &for_other_name.pem, "").await,
        "not valid for name",
    );

    // `verify-full` checks the name and the authority. `verify-ca` checks only the authority.
    install_certificate(&server, &authority.sign("db.example.com")).await;
    assert_has(
        store_health("postgres", "verify-full", &authority.pem(), "").await,
        "not valid for name",
    );
    assert_has(
        store_health("postgres", "verify-ca", &Authority::new().pem(), "").await,
        "invalid peer certificate",
    );
    // The user `wharfage` must present a client certificate.
    assert_has(
        store_health("wharfage", "verify-ca", &authority.pem(), "").await,
        "requires a valid client certificate",
    );
    let identity = "cert_file = 'cert.pem'\nkey_file = 'key.pem'";
    assert_has(
        store_health("wharfage", "verify-ca", &authority.pem(), identity).await,
        "reachable",
    );
}
