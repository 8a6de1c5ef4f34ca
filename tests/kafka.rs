//! Tests of the Kafka source and the Event Hubs preset, against librdkafka's mock cluster.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

/// With this, the copied messages stay in the work queue, where a test can take them.
const NOT_CONSUMED: &str = "routes = []\nqueues.q.consume = false\n";

async fn source_of(host: &Host) -> Value {
    host.api("GET /api/sources", Value::Null).await["sources"][0].clone()
}

async fn wait_for_lag(host: &Host, lag: u64) {
    wait_until(&format!("a lag of {lag}"), async || {
        source_of(host).await["lag"] == lag
    })
    .await;
}

async fn wait_for_partitions(host: &Host, count: usize) {
    let has_them = async || source_of(host).await["assignedHere"] == count;
    wait_until(&format!("{count} partitions"), has_them).await;
}

fn numbered(numbers: std::ops::Range<usize>) -> impl Iterator<Item = KafkaRecord> {
    numbers.map(|number| KafkaRecord::new(number % 101, number))
}

async fn take_numbers(rig: &Rig, count: usize) -> Vec<Value> {
    let messages = rig.amqp.take(&rig.queue, count).await;
    messages.iter().map(Received::json).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_thousand_records_survive_kills_a_rebalance_and_outages_of_both_brokers() {
    let kafka = Kafka::start(8);
    let mut broker = PrivateBroker::new();
    broker.start().await;
    let mut rig = Rig::on(
        &broker.url(),
        &format!("{NOT_CONSUMED}{}", kafka.source("q")),
    )
    .await;
    rig.ok("topology apply");
    // Each fault comes while a new part of the records is being copied.
    let produce_and_see_copying = async |rig: &Rig, part: usize| {
        kafka
            .producer
            .send(numbered(part * 20_000..(part + 1) * 20_000))
            .await;
        let has_begun = async || rig.amqp.depth(&rig.queue).await > Some(part as u32 * 20_000);
        wait_until("the first copies", has_begun).await;
    };

    let mut first = rig.start().await;
    produce_and_see_copying(&rig, 0).await;
    first.kill();

    let mut second = rig.start().await;
    produce_and_see_copying(&rig, 1).await;
    let third = rig.start().await;
    wait_for_partitions(&second, 4).await;
    wait_for_partitions(&third, 4).await;

    produce_and_see_copying(&rig, 2).await;
    broker.kill();
    // The second half of the part is sure to meet the outage.
    kafka.producer.send(numbered(60_000..70_000)).await;
    third
        .wait_until_degraded_by("sources", "RabbitMQ has not confirmed a record")
        .await;
    broker.start().await;
    rig.amqp = Amqp::connect(&broker.url()).await;

    kafka.producer.send(numbered(70_000..80_000)).await;
    kafka.set_up(false);
    third
        .wait_until_degraded_by("sources", "Kafka does not answer")
        .await;
    assert_eq!(source_of(&third).await["lag"], Value::Null);
    assert!(
        !third
            .get("/metrics")
            .await
            .1
            .contains("source_lag_records{")
    );
    kafka.set_up(true);

    produce_and_see_copying(&rig, 4).await;
    second.kill();
    wait_for_partitions(&third, 8).await;
    wait_for_lag(&third, 0).await;
    third.wait_for_health("sources", "healthy").await;

    let depth = rig.amqp.depth(&rig.queue).await.unwrap();
    let mut numbers = BTreeSet::new();
    let mut next_offsets = BTreeMap::new();
    for message in rig.amqp.take(&rig.queue, depth as usize).await {
        numbers.insert(message.json().as_u64().unwrap());
        let partition = message.header("x-kafka-partition").as_i64().unwrap();
        let offset = message.header("x-kafka-offset").as_i64().unwrap();
        let next = next_offsets.entry(partition).or_insert(0);
        assert!(
            offset <= *next,
            "partition {partition} jumps from {next} to {offset}"
        );
        *next = (offset + 1).max(*next);
    }
    assert_eq!(numbers, (0..100_000).collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_becomes_a_task_and_one_that_rabbitmq_cannot_take_is_archived() {
    let kafka = Kafka::start(1);
    let overlay = format!(
        "queues.q.task_type_from = 'header:kind'
        queues.q.partner_from = 'header:x-kafka-key'
        plugins.test.settings.echo = '${{Q}}.out'
        {}",
        kafka.source("q")
    );
    let mut rig = Rig::new(&overlay).await;
    let task = |body: &str| KafkaRecord::new("ACME", body).with_header("kind", "TEST");
    let first = KafkaRecord {
        body: Some(gzip(&b"{\"n\": 1}"[..])),
        timestamp: Some(1_767_607_200_250),
        ..task("")
            .with_header("content-encoding", "gzip")
            .with_header("x-retries", "2")
            .with_header("x-kafka-offset", "7")
            .with_header("binary", [0xff, 0])
    };
    let too_many_headers = task("2").with_header("large", vec![b'a'; 200_000]);
    let too_long_a_name = task("3").with_header(&"n".repeat(256), "");
    let too_large = task(&"4".repeat(17 << 20));
    kafka
        .producer
        .send([first, too_many_headers, too_long_a_name])
        .await;
    kafka.producer.send([too_large, task("5")]).await;
    let host = rig.start_for_commands().await;

    let [first, last] = &rig.amqp.take(&rig.out, 2).await[..] else {
        unreachable!()
    };
    assert_eq!(first.json()["start"], r#"{"n": 1}"#);
    assert_eq!(
        first.json()["headers"],
        json!({
            "binary": "/wA=",
            "content-encoding": "gzip",
            "kind": "TEST",
            "x-kafka-header-x-kafka-offset": "7",
            "x-kafka-header-x-retries": "2",
            "x-kafka-key": "ACME",
            "x-kafka-offset": "0",
            "x-kafka-partition": "0",
            "x-kafka-timestamp": "1767607200250",
            "x-kafka-topic": "events",
        })
    );
    assert_eq!(first.json()["properties"]["message-id"], "events:0:0");
    assert_eq!(first.json()["properties"]["timestamp"], "1767607200");
    assert_eq!(last.json()["start"], "5");
    assert_eq!(rig.archive_files().len(), 3);
    let archived = pluck(&host.events("archived a record").into(), "/id");
    assert_eq!(archived, ["events:0:1", "events:0:2", "events:0:3"]);
    host.wait_until_degraded_by("sources", "the record events:0:3 was archived")
        .await;

    wait_for_lag(&host, 0).await;
    assert_has(rig.ok("sources"), "1 of 1");
    let metrics = host.get("/metrics").await.1;
    assert_has(
        &metrics,
        r#"wharfage_source_lag_records{source="s",topic="events"} 0"#,
    );
    assert_has(&metrics, r#"outcome="archived"} 3"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_holds_the_source_back_and_its_lag_shows() {
    let kafka = Kafka::start(1);
    let full = "queues.q.kind = 'classic'
        queues.q.arguments = { x-max-length = 10, x-overflow = 'reject-publish' }\n";
    let rig = Rig::new(&format!(
        "{NOT_CONSUMED}{full}{}max_lag = 5",
        kafka.source("q")
    ))
    .await;
    kafka.producer.send(numbered(0..18)).await;
    let host = rig.start().await;

    wait_for_lag(&host, 8).await;
    host.wait_until_degraded_by("sources", "the queue turned it away")
        .await;
    host.wait_until_degraded_by("sources", "8 records are waiting")
        .await;

    assert_eq!(take_numbers(&rig, 18).await, (0..18).collect::<Vec<_>>());
    host.wait_for_health("sources", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_marker_that_ends_a_transaction_is_not_lag() {
    let kafka = Kafka::start(1);
    let rig = Rig::new(&format!("{NOT_CONSUMED}{}", kafka.source("q"))).await;
    kafka.send_in_transaction(numbered(0..2)).await;

    let host = rig.start().await;

    assert_eq!(take_numbers(&rig, 2).await, [0, 1]);
    wait_for_lag(&host, 0).await;
    assert_eq!(source_of(&host).await["partitions"][0]["offset"], 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn latest_is_fixed_at_the_first_start_and_a_reload_adds_and_removes_the_source() {
    let kafka = Kafka::start(1);
    kafka.producer.send(numbered(0..3)).await;
    let rig = Rig::new(NOT_CONSUMED).await;
    let mut host = rig.start().await;
    let with_source = format!("{NOT_CONSUMED}{}start = 'latest'", kafka.source("q"));

    rig.configure(&with_source);
    wait_for_partitions(&host, 1).await;
    rig.configure(NOT_CONSUMED);
    host.wait_for("reloaded", 2).await;
    assert_eq!(host.health().await["components"]["sources"], Value::Null);
    host.stop().await;

    // These records come while no host reads the topic, and before the group has copied any.
    kafka.producer.send(numbered(3..5)).await;
    rig.configure(&with_source);
    let mut host = rig.start().await;
    assert_eq!(take_numbers(&rig, 2).await, [3, 4]);
    host.stop().await;

    kafka.producer.send(numbered(5..6)).await;
    let _host = rig.start().await;
    assert_eq!(
        take_numbers(&rig, 1).await,
        [5],
        "a stop commits what was copied"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_kafka_deleted_before_they_were_copied_are_reported() {
    let kafka = Kafka::start(1);
    let rig = Rig::new(&format!("{NOT_CONSUMED}{}", kafka.source("q"))).await;
    kafka.producer.send(numbered(0..1)).await;
    let mut host = rig.start().await;
    rig.amqp.take_one(&rig.queue).await;
    host.stop().await;

    // The mock keeps 5 MB, and each of these records takes 2 MB when it is compressed.
    for _ in 0..4 {
        let noise = std::iter::repeat_with(|| uuid::Uuid::new_v4().simple().to_string());
        let body: String = noise.take(120_000).collect();
        kafka.producer.send([KafkaRecord::new(1, body)]).await;
    }
    let host = rig.start().await;

    let report = "Kafka deleted up to 2 records of partition 0 of events before they were copied";
    host.wait_until_degraded_by("sources", report).await;
    assert_eq!(
        rig.amqp.take_one(&rig.queue).await.header("x-kafka-offset"),
        3
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_event_hubs_preset_logs_in_over_tls_starts_at_a_time_and_decodes_properties() {
    let kafka = Kafka::start(1);
    let front = KafkaFront::to(&kafka).await;
    let connection_string = |key: &str| {
        let port = front.port;
        format!("Endpoint=sb://127.0.0.1:{port}/;SharedAccessKeyName=listen;SharedAccessKey={key}=")
    };
    front.accept_login("$ConnectionString", &connection_string("right"));
    front.set_offset_at(1_767_607_200_000, 2);
    let with_properties = |record: KafkaRecord| {
        record
            .with_header("greeting", b"\xa1\x02hi")
            .with_header("count", b"\x54\x07")
    };
    kafka
        .producer
        .send(numbered(0..4).map(with_properties))
        .await;
    let preset = |key: &str, more: &str| {
        let connection_string = connection_string(key);
        format!(
            "{NOT_CONSUMED}[sources.s]
            kind = 'event-hubs'
            connection_string = '{connection_string}'
            topics = ['events']
            group = 'g'
            queue = 'q'
            start = 2026-01-05T10:00:00Z
            {more}"
        )
    };
    let mut rig = Rig::new(&preset("right", "")).await;
    let distrusting = rig.start().await;
    rig.write("ca.pem", &front.ca);
    // The system's authorities are trusted, so the preset needs none of the keys for TLS.
    rig.env
        .push(("SSL_CERT_FILE", rig.path("ca.pem").display().to_string()));
    distrusting
        .wait_until_degraded_by("sources", "certificate verify failed")
        .await;
    drop(distrusting);

    rig.configure(&preset("hunter2", ""));
    let host = rig.start().await;
    host.wait_until_degraded_by("sources", "wrong login").await;
    assert!(!host.log().contains("hunter2"));

    rig.configure(&preset("right", ""));
    let messages = rig.amqp.take(&rig.queue, 2).await;
    assert_eq!(messages[0].json(), 2);
    assert_eq!(messages[0].header("greeting"), "hi");
    assert_eq!(messages[0].header("count"), 7);
    host.wait_for_health("sources", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_with_sasl_uses_tls_and_leaves_headers_as_they_are() {
    let kafka = Kafka::start(1);
    let front = KafkaFront::to(&kafka).await;
    front.accept_login("me", "secret");
    let source = kafka
        .source("q")
        .replace(&kafka.address(), &format!("127.0.0.1:{}", front.port));
    let login = "ca_file = 'ca.pem'\nsasl = { username = 'me', password = 'secret' }";
    let rig = Rig::new(&format!("{NOT_CONSUMED}{source}{login}")).await;
    rig.write("ca.pem", &front.ca);
    kafka
        .producer
        .send([KafkaRecord::new(1, 1).with_header("grade", "A")])
        .await;

    let _host = rig.start().await;

    assert_eq!(rig.amqp.take_one(&rig.queue).await.header("grade"), "A");
}
