//! Tests of three hosts that share one PostgreSQL, on one broker and on a cluster of three.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use futures_util::future::join_all;

use crate::support::*;

const CONFIG: &str = "
    store.url = '${STORE}'
    mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
    alerts.to = ['${Q}@example.com']
    alerts.interval = '200ms'
    alerts.warning = 20
    alerts.critical = 1000
    alerts.on_categories = []
    plugins.test.timeout = '10s'
    queues.q.retry.max_attempts = 5
    routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/id'] }]
";

/// Starts three hosts that share a new store.
async fn start_replicas(rig: &mut Rig) -> Vec<Host> {
    rig.env.extend([
        ("STORE", new_postgres_store().await),
        ("SMTP", required_env("WHARFAGE_TEST_SMTP_URL")),
    ]);
    join_all([(); 3].map(|()| rig.start())).await
}

/// Sends each task twice. Every tenth task is invalid until the file `fixed` exists.
async fn send_twice(rig: &Rig, ids: Range<usize>) {
    let task = |id: usize| {
        let fail = if id.is_multiple_of(10) {
            json!({"reason": "invalid", "unless": "fixed"})
        } else {
            Value::Null
        };
        json!({"id": id, "publish": [{"to": rig.out}], "fail": fail})
    };
    rig.send(ids.flat_map(|id| [task(id), task(id)])).await;
}

/// Counts the entries in all the hosts' logs whose message is one of `events`.
fn count_events(hosts: &[Host], events: &[&str]) -> usize {
    let mut count = 0;
    for host in hosts {
        let log = host.log();
        for event in events {
            count += log.matches(&format!("\"message\":\"{event}\"")).count();
        }
    }
    count
}

/// Takes every message from the queue, and returns how many had each id.
async fn take_and_count_ids(amqp: &Amqp, queue: &str) -> BTreeMap<u64, usize> {
    let depth = amqp.depth(queue).await.unwrap();
    let mut counts = BTreeMap::new();
    for message in amqp.take(queue, depth as usize).await {
        let id = message.json()["id"].as_u64().unwrap();
        *counts.entry(id).or_default() += 1;
    }
    counts
}

/// Asks all the hosts at once to retry every dead letter, and returns how many they retried in all.
async fn retry_all_on_each(hosts: &[Host], rig: &Rig) -> u64 {
    let call = rig.dlq_call("POST retryAll");
    let replies = join_all(hosts.iter().map(|host| host.api(&call, Value::Null))).await;
    replies
        .iter()
        .map(|reply| reply["retriedCount"].as_u64().unwrap())
        .sum()
}

/// Repeats a request until it succeeds. Just after a node has died, a request can still lose its
/// connection to the cluster. The host then answers 503, and any other error fails the test.
async fn call_through_failover(host: &Host, call: &str) {
    wait_until(&format!("{call} to succeed"), async || {
        let (status, text) = host.request(call, Some(ADMIN), Value::Null).await;
        if status != 200 {
            let error: Value = serde_json::from_str(&text).unwrap();
            let is_from_broker =
                error["code"] == "broker_unavailable" || error["code"] == "publish_failed";
            assert!(status == 503 && is_from_broker, "{call}: {status} {text}");
        }
        status == 200
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_is_invisible_and_replicas_share_alerts_letters_and_trackers() {
    let mut rig = Rig::new(CONFIG).await;
    // On a busy machine a run can outlast a short timeout, and that would count as a retry.
    rig.configure_over(&[CONFIG, "plugins.test.timeout = '2m'"]);
    let mut hosts = start_replicas(&mut rig).await;
    for oldest in 0..3 {
        send_twice(&rig, oldest * 200..(oldest + 1) * 200).await;
        hosts[oldest].stop().await;
        assert_eq!(hosts[oldest + 1].get("/ready").await.0, 200);
        hosts.push(rig.start().await);
    }
    wait_for_count("the copies", 1200, async || {
        count_events(&hosts, &["done", "duplicate", "dead-lettered"])
    })
    .await;
    // Of the 600 tasks, 540 succeed and have a duplicate. Both copies of the other 60 are invalid.
    assert_eq!(count_events(&hosts, &["done"]), 540);
    assert_eq!(count_events(&hosts, &["duplicate"]), 540);
    assert_eq!(count_events(&hosts, &["dead-lettered"]), 120);
    assert_eq!(count_events(&hosts, &["retrying"]), 0);
    mails_to(rig.tag(), 1).await;

    rig.write("files/fixed", "");
    assert_eq!(retry_all_on_each(&hosts[3..], &rig).await, 120);
    wait_until("the redriven ones to end", async || {
        count_events(&hosts, &["done", "duplicate"]) == 1200
    })
    .await;
    mails_to(rig.tag(), 2).await;
    join_all(hosts[3..].iter_mut().map(Host::stop)).await;

    assert_eq!(
        take_and_count_ids(&rig.amqp, &rig.out).await,
        (0..600).map(|id| (id, 1)).collect()
    );
    let subjects = pluck(&mails_to(rig.tag(), 2).await.into(), "/Subject");
    assert_eq!(subjects.len(), 2, "{subjects:?}");
    assert_has(subjects[0].to_string(), "WARNING");
    assert_has(subjects[1].to_string(), "RECOVER");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_loses_its_leader_loses_no_message_and_repeats_no_alert() {
    let mut nodes = PrivateBroker::cluster().await;
    let mut rig = Rig::on(&nodes[2].url(), "").await;
    // Remove AMQP_URL, so that the hosts connect through `broker.urls`.
    rig.env.remove(0);
    rig.configure_over(&[
        CONFIG,
        &format!(
            "broker.urls = {:?}",
            nodes.each_ref().map(PrivateBroker::url)
        ),
    ]);
    rig.env.extend([
        ("STORE", "sqlite:unused".to_owned()),
        ("SMTP", required_env("WHARFAGE_TEST_SMTP_URL")),
    ]);
    rig.ok("topology apply");
    let leaders = nodes[2].ctl("list_queues name leader").await;
    assert_has(&leaders, &format!("{}\t{}", rig.queue, nodes[0].name()));
    let hosts = start_replicas(&mut rig).await;
    send_twice(&rig, 0..200).await;
    mails_to(rig.tag(), 1).await;

    send_twice(&rig, 200..1495).await;
    // These tasks stay running until the file `go` exists, so the node dies while they run.
    rig.send(
        (1495..1500).map(|id| json!({"id": id, "wait_for": "go", "publish": [{"to": rig.out}]})),
    )
    .await;
    // The lock on the dead letters is held on the node as it dies, as it would be during a scan.
    let _holder = Amqp::acquire_lock(&nodes[0].url(), &format!("{}.lock", rig.dlq)).await;
    nodes[0].kill();
    rig.write("files/go", "");

    wait_for_count("the tasks, on the other nodes", 1500, async || {
        let mut finished_tasks = BTreeSet::new();
        for host in &hosts {
            for event in ["done", "dead-lettered", "duplicate"] {
                for entry in host.events(event) {
                    finished_tasks.insert(entry["task"].to_string());
                }
            }
        }
        finished_tasks.len()
    })
    .await;
    rig.write("files/fixed", "");
    let call = rig.dlq_call("POST retryAll");
    join_all(hosts.iter().map(|host| call_through_failover(host, &call))).await;
    // Unlike the replies, the audit log also counts the letters of a request that stopped part way.
    let audit = hosts[0].api("GET /api/audit", Value::Null).await;
    let retried: u64 = audit["entries"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["action"] == "retryAll")
        .map(|entry| entry["count"].as_u64().unwrap())
        .sum();
    assert!(retried >= 150, "{audit}");

    let mut seen = BTreeSet::new();
    let outputs = rig
        .amqp
        .take_until(&rig.out, 100, |output| {
            seen.insert(output.json()["id"].as_u64()) && seen.len() == 1500
        })
        .await;
    assert!(
        outputs.len() <= 1500 + 3 * 64,
        "only what was running can repeat, not {}",
        outputs.len() - 1500
    );
    let subjects = pluck(&mails_to(rig.tag(), 1).await.into(), "/Subject");
    let warnings = subjects
        .iter()
        .filter(|subject| subject.to_string().contains("WARNING"))
        .count();
    assert_eq!(warnings, 1, "{subjects:?}");
}
