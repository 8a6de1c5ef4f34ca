//! Tests of the `document-sync` plugin through the broker. plugins/document-sync/tests.toml tests
//! how it maps fields to columns.

use std::collections::BTreeMap;

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

use crate::support::*;

const TABLES: [&str; 4] = ["CAMPAIGN", "VENDOR", "REPORT", "REPORT_HISTORY"];

pub async fn rig(engine: Engine, overlay: &str) -> (Rig, Database) {
    rig_from("config/document-sync.toml", engine, overlay).await
}

/// Makes a rig from one of the plugin's shipped configurations, with a new database.
async fn rig_from(file: &str, engine: Engine, overlay: &str) -> (Rig, Database) {
    let mut rig = Rig::shipped(file, "documentevent", overlay).await;
    for name in ["001_tables.sql", "001_tables.sqlserver.sql"] {
        let migration = format!("migrations/reporting/{name}");
        let script = std::fs::read(root().join("config").join(&migration)).unwrap();
        rig.write(&migration, script);
    }
    let database = Database::new(engine, &rig).await;
    let (url, dialect) = match &database {
        Database::Sqlite(_) => (database.url(), "sqlite"),
        Database::Postgres(_) => (database.url(), "postgres"),
        Database::SqlServer(server) => (server.connection_string(), "sqlserver"),
    };
    rig.env.extend([
        ("REPORTING_URL", url.clone()),
        ("SQL_CONNECTION_STRING", url),
        ("REPORTING_DIALECT", dialect.to_owned()),
    ]);
    (rig, database)
}

/// Makes 1,000 random events, in the order in which they happened. Events with the same `ts` are
/// ordered as the plugin orders them: CREATE, then UPDATE, then DELETE.
fn random_events(random_below: &mut impl FnMut(usize) -> usize) -> Vec<Value> {
    let mut events: Vec<_> = (0..1000)
        .map(|n| {
            let action = [0, 1, 1, 1, 1, 2][random_below(6)];
            let mut record = json!({
                "campaignId": format!("C{}", random_below(12)),
                "vendorId": random_below(4),
            });
            for field in ["status", "product", "brand", "name"] {
                if random_below(2) == 0 {
                    record[field] = format!("{field} {n:04}").into();
                }
            }
            record["margin"] = n.into();
            record["updatedDate"] = (1_767_000_000_000_i64 + n).into();
            let collection = ["campaigns", "campaigns", "campaigns", "vendors"][random_below(4)];
            let name = ["CREATE", "UPDATE", "DELETE"][action];
            (
                (n / 8, action),
                json!({"ts": n / 8, "collection": collection, "action": name, "record": record}),
            )
        })
        .collect();
    events.sort_by_key(|(order, _)| *order);
    events.into_iter().map(|(_, event)| event).collect()
}

/// Returns the rows that applying the campaigns' events one by one leaves. It shares no code with
/// the plugin.
fn campaigns_after(events: &[Value]) -> Vec<String> {
    // Each key maps to the time when its row was created, and to its status, product and brand.
    let mut rows: BTreeMap<String, (Value, [&str; 3])> = BTreeMap::new();
    for event in events
        .iter()
        .filter(|event| event["collection"] == "campaigns")
    {
        let record = &event["record"];
        let key = format!(
            "{}|{}",
            record["campaignId"].as_str().unwrap(),
            record["vendorId"]
        );
        // Two CREATEs in the same millisecond count as one CREATE with the fields of both.
        let is_simultaneous_create = event["action"] == "CREATE"
            && rows
                .get(&key)
                .is_some_and(|(created, _)| *created == event["ts"]);
        if event["action"] != "UPDATE" && !is_simultaneous_create {
            rows.remove(&key);
        }
        if event["action"] != "DELETE" {
            let (_, row) = rows
                .entry(key)
                .or_insert((event["ts"].clone(), ["", "", "QW"]));
            for (value, field) in row.iter_mut().zip(["status", "product", "brand"]) {
                *value = record[field].as_str().unwrap_or(value);
            }
        }
    }
    let mut rows: Vec<_> = rows
        .into_iter()
        .map(|(key, (_, row))| format!("{key}|{}", row.join("|")))
        .collect();
    rows.sort();
    rows
}

async fn sorted_rows(database: &Database, sql: &str) -> Vec<String> {
    let mut rows = database.rows(sql).await;
    rows.sort();
    rows
}

/// Counts the tasks that the host has finished or skipped.
fn count_settled(host: &Host) -> usize {
    let done = host.log().matches("\"message\":\"done\"").count();
    let skipped = host.log().matches("\"message\":\"skipped\"").count();
    done + skipped
}

on_every_engine!(a_thousand_events_shuffled_and_duplicated_give_the_same_tables_as_in_order);
async fn a_thousand_events_shuffled_and_duplicated_give_the_same_tables_as_in_order(
    engine: Engine,
) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let mut random_below = |limit: usize| random.next_u64() as usize % limit;
    let documents = random_events(&mut random_below);
    let reports = (0..100).map(|n| {
        let status = ["PROCESSING", "COMPLETED", "FAILED"][n % 3];
        json!({
            "reportId": n % 7,
            "status": status,
            "timestamp": n / 10,
            "metadata": {"reportType": format!("t{n}")},
        })
    });
    let in_order: Vec<_> = documents.iter().cloned().chain(reports).collect();
    // Every third event comes twice in the shuffled run.
    let mut shuffled = in_order.clone();
    shuffled.extend(in_order.iter().step_by(3).cloned());
    for last in (1..shuffled.len()).rev() {
        shuffled.swap(last, random_below(last + 1));
    }

    let mut results = Vec::new();
    for (events, overlay) in [
        (in_order, "queues.documentevent.prefetch = 1"),
        (shuffled, ""),
    ] {
        let (rig, database) = rig(engine, overlay).await;
        let host = rig.start().await;
        for (queue, field) in [("documentevent", "collection"), ("report", "reportId")] {
            let bodies = events
                .iter()
                .filter(|event| event.get(field).is_some())
                .map(Value::to_string);
            rig.amqp.publish(&rig.named(queue), bodies).await;
        }
        wait_for_count("the events", events.len(), async || count_settled(&host)).await;
        assert_eq!(count_settled(&host), events.len());

        let campaigns = sorted_rows(
            &database,
            "SELECT CAMPAIGN_ID, VENDOR_ID, STATUS, PRODUCT, CBRAND FROM CAMPAIGN",
        )
        .await;
        assert_eq!(campaigns, campaigns_after(&documents));
        assert_eq!(rig.amqp.depth(&rig.named("report_notices")).await, Some(33));
        let mut tables = Vec::new();
        for table in TABLES {
            tables.push(sorted_rows(&database, &format!("SELECT * FROM {table}")).await);
        }
        results.push(tables);
    }
    assert_eq!(results[0], results[1]);
    assert!(
        results[0].iter().all(|rows| !rows.is_empty()),
        "some rows stay"
    );
    // The events name 12 campaigns for each of 4 vendors.
    assert!(results[0][0].len() < 48, "some rows go");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_constraint_and_a_lost_connection_have_their_categories_and_are_mailed() {
    let overlay = "
        mail = { smtp_url = '${SMTP_URL}', from = 'wharfage@example.com' }
        alerts = { to = ['${Q}@example.com'], interval = '200ms' }
    ";
    let (mut rig, database) = rig(Engine::Postgres, overlay).await;
    rig.write(
        "migrations/reporting/002_rule.sql",
        "ALTER TABLE CAMPAIGN ADD CONSTRAINT positive CHECK (MARGIN > 0)",
    );
    let proxy = Proxy::to(&database.url()).await;
    rig.env.push(("REPORTING_URL", proxy.url.clone()));
    let host = rig.start().await;
    let event = |margin| {
        json!({
            "collection": "campaigns",
            "action": "CREATE",
            "record": {"campaignId": 1, "vendorId": 1, "margin": margin},
        })
    };

    rig.send([event(-1)]).await;
    assert_has(
        mails_to(rig.tag(), 1).await[0]["Text"].to_string(),
        "positive",
    );
    // 23514 is PostgreSQL's code for a violated check constraint.
    assert_eq!(
        rig.amqp.take_one(&rig.dlq).await.category_and_code(),
        "processing 23514"
    );
    assert_eq!(
        database.rows("SELECT count(*) FROM SYNC_STATE").await,
        ["0"]
    );

    proxy.set_up(false);
    rig.send([event(1)]).await;
    assert_eq!(
        rig.amqp.take_one(&rig.dlq).await.category_and_code(),
        "infrastructure unavailable"
    );
    assert_eq!(
        pluck(&host.events("retrying").into(), "/wait"),
        ["2s", "4s"]
    );
    assert_has(
        host.wait_for_health("plugins", "degraded").await,
        "database reporting is unavailable",
    );

    proxy.set_up(true);
    rig.send([event(1)]).await;
    host.wait_for("done", 1).await;
    host.wait_for_health("plugins", "healthy").await;
}

on_every_engine!(tables_that_already_exist_keep_their_rows_names_and_other_columns);
async fn tables_that_already_exist_keep_their_rows_names_and_other_columns(engine: Engine) {
    let overlay = "[plugins.document-sync.settings.tables.CAMPAIGN]
        name = 'Campaigns'
        columns = { CAMPAIGN_ID = 'Code', CBRAND = 'Brand', TYPE = '', PRODUCT = '', COST_TYPE = '', \
        PIXEL = '', TIER = '', CREATE_DTG = '', UPDATE_DTG = '' }";
    let (rig, database) = rig(engine, overlay).await;
    for statement in [
        "CREATE TABLE Campaigns (Code VARCHAR(9), VENDOR_ID INT, Brand VARCHAR(9), \
         STATUS VARCHAR(9), MARGIN DECIMAL(5, 2), Notes VARCHAR(9), PRIMARY KEY (Code, VENDOR_ID))",
        "INSERT INTO Campaigns VALUES ('C1', 7, 'ZED', 'active', 1.5, 'kept')",
        "CREATE TABLE VENDOR (VENDOR_ID INT PRIMARY KEY, NAME VARCHAR(9), STATUS VARCHAR(9), \
         CREATE_DTG DATE, UPDATE_DTG DATE)",
        "INSERT INTO VENDOR (VENDOR_ID, NAME) VALUES (7, 'Old')",
    ] {
        database.rows(statement).await;
    }
    let host = rig.start().await;
    let update = |collection: &str, record: Value| json!({"collection": collection, "action": "UPDATE", "record": record});
    let mut moved = update(
        "campaigns",
        json!({"campaignId": "C2", "vendorId": 8, "tier": 1}),
    );

    rig.send([
        update(
            "campaigns",
            json!({"campaignId": "C1", "vendorId": 7, "status": "paused"}),
        ),
        update(
            "campaigns",
            json!({"campaignId": "C2", "vendorId": 7, "margin": 2}),
        ),
        update("vendors", json!({"vendorId": 7, "status": "active"})),
    ])
    .await;
    host.wait_for("done", 3).await;
    moved["oldRecord"] = json!({"vendorId": 7});
    rig.send([moved]).await;
    host.wait_for("done", 4).await;

    let campaigns = "SELECT Code, VENDOR_ID, Brand, STATUS, CAST(MARGIN * 10 AS INT), Notes \
        FROM Campaigns";
    assert_eq!(
        sorted_rows(&database, campaigns).await,
        ["C1|7|ZED|paused|15|kept", "C2|8|QW||20|"]
    );
    assert_eq!(
        database.rows("SELECT NAME, STATUS FROM VENDOR").await,
        ["Old|active"]
    );
}

on_every_engine!(changing_only_the_letter_case_of_a_key_keeps_the_row);
async fn changing_only_the_letter_case_of_a_key_keeps_the_row(engine: Engine) {
    let (rig, database) = rig(engine, "").await;
    let host = rig.start().await;

    rig.send([json!({
        "collection": "vendors",
        "action": "UPDATE",
        "record": {"vendorId": "ABC", "name": "Kept"},
        "oldRecord": {"vendorId": "abc"},
    })])
    .await;

    host.wait_for("done", 1).await;
    assert_eq!(database.rows("SELECT NAME FROM VENDOR").await, ["Kept"]);
}

on_every_engine!(the_azure_configuration_takes_events_from_four_hubs_to_their_rows);
async fn the_azure_configuration_takes_events_from_four_hubs_to_their_rows(engine: Engine) {
    let hubs = ["documentevent", "report", "generatedreport", "applog"];
    let kafka = Kafka::with_topics(&hubs, 2);
    let front = KafkaFront::to(&kafka).await;
    let port = front.port;
    let event_hubs =
        format!("Endpoint=sb://127.0.0.1:{port}/;SharedAccessKeyName=a;SharedAccessKey=b");
    front.accept_login("$ConnectionString", &event_hubs);
    let cosmos = MockHttpServer::start().await;
    let document = json!({"id": "v7", "vendorId": 7, "name": "Looked up"});
    cosmos.answer("/dbs/sales/colls/vendors/docs/v7", 200, &[], document);
    let (mut rig, database) = rig_from("config/document-sync-azure.toml", engine, "").await;
    rig.write("ca.pem", &front.ca);
    rig.env.extend([
        ("EVENT_HUBS_CONNECTION_STRING", event_hubs),
        (
            "COSMOS_CONNECTION_STRING",
            format!("AccountEndpoint={}/;AccountKey=a2V5;", cosmos.url),
        ),
        ("COSMOS_ENDPOINT", cosmos.url.clone()),
        ("COSMOS_DATABASE", "sales".to_owned()),
        ("SSL_CERT_FILE", rig.path("ca.pem").display().to_string()),
    ]);
    let an_hour_ago = now_ms() - 3_600_000;
    let vendor = json!({
        "collection": "vendors",
        "action": "CREATE",
        "recordid": "v7",
        "ts": an_hour_ago,
        "record": {"vendorId": 7, "status": "active"},
    });
    kafka
        .producer
        .send_to(hubs[0], [KafkaRecord::new("", vendor)])
        .await;
    for hub in &hubs[1..] {
        let report = json!({"reportId": hub, "status": "PROCESSING"});
        kafka
            .producer
            .send_to(hub, [KafkaRecord::new("", report)])
            .await;
    }

    let host = rig.start().await;

    host.wait_for("done", 4).await;
    assert_eq!(
        database.rows("SELECT NAME, STATUS FROM VENDOR").await,
        ["Looked up|active"]
    );
    let reports = sorted_rows(&database, "SELECT REPORT_ID FROM REPORT").await;
    assert_eq!(reports, ["applog", "generatedreport", "report"]);
    let metrics = host.get("/metrics").await.1;
    let sum = format!("wharfage_sync_lag_seconds_sum{{queue=\"{}\"}} ", rig.queue);
    let line = metrics.lines().find_map(|line| line.strip_prefix(&sum));
    let lag_ms = line.unwrap().parse::<f64>().unwrap() * 1000.0;
    assert!(
        (3_600_000..=now_ms() - an_hour_ago).contains(&(lag_ms as i64)),
        "{lag_ms}"
    );
}
