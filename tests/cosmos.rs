//! Tests of `document-sync`'s look-up in Cosmos DB, against a server that records its requests.

use crate::{document_sync, support::*};

const SETTINGS: &str = "[plugins.document-sync]
    secrets.cosmos_connection_string = '${COSMOS}'
    allow.http = ['${COSMOS_ENDPOINT}']
    settings.cosmos_database = 'Sales'
    settings.cosmos_container = { vendors = 'All Vendors' }
    settings.cosmos_partition_key = { vendors = '/owner/name', campaigns = 'vendorId' }";

/// Starts a host whose plugin looks documents up at `server`. Returns the connection string too.
async fn start(server: &MockHttpServer) -> (Rig, Database, Host, String) {
    let overlay = format!("queues.documentevent.retry.delays = ['100ms']\n{SETTINGS}");
    let (mut rig, database) = document_sync::rig(Engine::Sqlite, &overlay).await;
    let connection_string = format!(
        "AccountEndpoint={}/;AccountKey=+/9tYWRlLXVwIGtleQ==;",
        server.url
    );
    rig.env.push(("COSMOS", connection_string.clone()));
    rig.env.push(("COSMOS_ENDPOINT", server.url.clone()));
    let host = rig.start().await;
    (rig, database, host, connection_string)
}

fn event(collection: &str, id: &str) -> Value {
    json!({
        "collection": collection,
        "action": "CREATE",
        "recordid": id,
        "owner": {"name": "Żuk 🐞"},
        "record": {"campaignId": id, "vendorId": 7},
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_point_read_is_signed_and_addressed_as_microsofts_sdk_does_it() {
    let server = MockHttpServer::start().await;
    let (rig, _database, host, connection_string) = start(&server).await;

    for (round, (collection, container, id, partition_key)) in [
        ("campaigns", "campaigns", "65a1-B", "7"),
        ("vendors", "All Vendors", "Żuk & Co 1", "\"Żuk 🐞\""),
    ]
    .into_iter()
    .enumerate()
    {
        rig.send([event(collection, id)]).await;
        host.wait_for("done", round + 1).await;
        let ours = server.requests().pop().unwrap();
        let date = ours.headers["x-ms-date"].to_str().unwrap();
        let arguments = [
            &connection_string,
            date,
            "Sales",
            container,
            id,
            partition_key,
        ];
        tokio::task::block_in_place(|| run_producer("cosmos_client.js", &arguments));
        let theirs = server.requests().pop().unwrap();

        assert_has(
            theirs.headers["user-agent"].to_str().unwrap(),
            "azure-cosmos-js",
        );
        assert_eq!(
            ours.headers["authorization"],
            theirs.headers["authorization"]
        );
        assert_eq!(ours.headers["x-ms-version"], theirs.headers["x-ms-version"]);
        let decoded = |call: &str| percent_encoding::percent_decode_str(call).collect::<Vec<u8>>();
        assert_eq!(decoded(&ours.call), decoded(&theirs.call));
        let [ours, theirs] = [ours, theirs].map(|request| {
            let header = request.headers["x-ms-documentdb-partitionkey"]
                .to_str()
                .unwrap();
            serde_json::from_str::<Value>(header).unwrap()
        });
        assert_eq!(ours, theirs);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn throttling_spends_no_attempt_and_only_a_missing_document_is_passed_over() {
    let server = MockHttpServer::start().await;
    let path = |id: &str| format!("/dbs/Sales/colls/campaigns/docs/{id}");
    for _ in 0..4 {
        server.answer(&path("busy"), 429, &[("x-ms-retry-after-ms", "200")], "");
    }
    server.answer(
        &path("busy"),
        200,
        &[],
        json!({"product": "loans", "_ts": 1}),
    );
    server.answer(&path("misplaced"), 404, &[("x-ms-substatus", "1003")], "");
    let (rig, database, host, _) = start(&server).await;

    rig.send(["busy", "missing", "misplaced"].map(|id| event("campaigns", id)))
        .await;

    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(
        letter.category_and_code(),
        "infrastructure cosmos_no_container"
    );
    host.wait_for("done", 2).await;
    let rows = database
        .rows("SELECT CAMPAIGN_ID, PRODUCT FROM CAMPAIGN ORDER BY 1")
        .await;
    assert_eq!(rows, ["busy|loans", "missing|"]);
    assert_eq!(host.events("held")[0]["wait"], "200ms");
}
