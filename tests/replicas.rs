//! Three hosts on one PostgreSQL, and a cluster of three brokers.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use futures_util::future::join_all;

use crate::support::*;

const CONFIG: &str = "
    store.url = '${STORE}'
    mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
    alerts = { to = ['${Q}@example.com'], interval = '200ms', warning = 20, critical = 1000, on_categories = [] }
    plugins.test.timeout = '10s'
    queues.q.retry.max_attempts = 5
    routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/id'] }]
";

async fn replicate(rig: &mut Rig) -> Vec<Host> {
    rig.env.extend([
        ("STORE", new_postgres_store().await),
        ("SMTP", from_script("WHARFAGE_TEST_SMTP_URL")),
    ]);
    join_all([(); 3].map(|()| rig.start())).await
}

/// Each twice. Every tenth is invalid until the file `fixed` is there.
async fn send(rig: &Rig, ids: Range<usize>) {
    let task = |id: usize| json!({"id": id, "publish": [{"to": rig.out}], "fail": id.is_multiple_of(10).then(|| json!({"reason": "invalid", "unless": "fixed"}))});
    rig.send(ids.flat_map(|id| [task(id), task(id)])).await;
}

fn count(hosts: &[Host], events: &[&str]) -> usize {
    let logs: Vec<_> = hosts.iter().map(Host::log).collect();
    events
        .iter()
        .flat_map(|event| {
            logs.iter()
                .map(move |log| log.matches(&format!("\"message\":\"{event}\"")).count())
        })
        .sum()
}

/// How often each id is in the queue.
async fn copies(amqp: &Amqp, queue: &str) -> BTreeMap<u64, usize> {
    let mut copies = BTreeMap::new();
    for message in amqp
        .take(queue, amqp.depth(queue).await.unwrap() as usize)
        .await
    {
        *copies
            .entry(message.json()["id"].as_u64().unwrap())
            .or_default() += 1;
    }
    copies
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_is_invisible_and_replicas_share_alerts_letters_and_trackers() {
    let mut rig = Rig::new(CONFIG).await;
    // On a busy machine a run can outlast a short timeout, and that would count as a retry.
    rig.configure_over(&[CONFIG, "plugins.test.timeout = '2m'"]);
    let mut hosts = replicate(&mut rig).await;
    for oldest in 0..3 {
        send(&rig, oldest * 200..(oldest + 1) * 200).await;
        hosts[oldest].stop().await;
        assert_eq!(hosts[oldest + 1].get("/ready").await.0, 200);
        hosts.push(rig.start().await);
    }
    count_to("the copies", 1200, async || {
        count(&hosts, &["done", "duplicate", "dead-lettered"])
    })
    .await;
    let counts =
        ["done", "duplicate", "dead-lettered", "retrying"].map(|event| count(&hosts, &[event]));
    assert_eq!(counts, [540, 540, 120, 0]);
    mails_to(rig.tag(), 1).await;

    rig.write("files/fixed", "");
    let call = rig.on_dlq("POST retryAll");
    let replies = join_all(hosts[3..].iter().map(|host| host.api(&call, Value::Null))).await;
    assert_eq!(
        replies
            .iter()
            .map(|reply| reply["retriedCount"].as_u64().unwrap())
            .sum::<u64>(),
        120
    );
    until("the redriven ones to end", async || {
        count(&hosts, &["done", "duplicate"]) == 1200
    })
    .await;
    mails_to(rig.tag(), 2).await;
    join_all(hosts[3..].iter_mut().map(Host::stop)).await;

    assert_eq!(
        copies(&rig.amqp, &rig.out).await,
        (0..600).map(|id| (id, 1)).collect()
    );
    let subjects = each(&mails_to(rig.tag(), 2).await.into(), "/Subject");
    assert!(
        matches!(&subjects[..], [first, second] if first.to_string().contains("WARNING") && second.to_string().contains("RECOVER")),
        "{subjects:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_loses_its_leader_loses_no_message_and_repeats_no_alert() {
    let mut nodes = OwnBroker::cluster().await;
    let mut rig = Rig::on(&nodes[2].url(), "").await;
    rig.env.remove(0);
    rig.configure_over(&[
        CONFIG,
        &format!("broker.urls = {:?}", nodes.each_ref().map(OwnBroker::url)),
    ]);
    rig.env.extend([
        ("STORE", "sqlite:unused".to_owned()),
        ("SMTP", from_script("WHARFAGE_TEST_SMTP_URL")),
    ]);
    rig.ok("topology apply");
    let leaders = nodes[2].ctl("list_queues name leader").await;
    assert_has(&leaders, &format!("{}\t{}", rig.queue, nodes[0].name()));
    let hosts = replicate(&mut rig).await;
    send(&rig, 0..200).await;
    mails_to(rig.tag(), 1).await;

    send(&rig, 200..1495).await;
    rig.send(
        (1495..1500).map(|id| json!({"id": id, "wait_for": "go", "publish": [{"to": rig.out}]})),
    )
    .await;
    // The node dies under the lock on the dead letters too, as it would in the middle of a scan.
    let _holder = Amqp::holding(&nodes[0].url(), &format!("{}.lock", rig.dlq)).await;
    nodes[0].kill();
    rig.write("files/go", "");

    let ended = async || {
        let events = hosts.iter().flat_map(|host| {
            ["done", "dead-lettered", "duplicate"].map(|event| host.events(event))
        });
        events
            .flatten()
            .map(|event| event["task"].to_string())
            .collect::<BTreeSet<_>>()
            .len()
    };
    count_to("the tasks, on the other nodes", 1500, ended).await;
    rig.write("files/fixed", "");
    let call = rig.on_dlq("POST retryAll");
    let replies = join_all(hosts.iter().map(|host| host.api(&call, Value::Null))).await;
    assert!(
        replies
            .iter()
            .map(|reply| reply["retriedCount"].as_u64().unwrap())
            .sum::<u64>()
            >= 150
    );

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
    let subjects = each(&mails_to(rig.tag(), 1).await.into(), "/Subject");
    assert_eq!(
        subjects
            .iter()
            .filter(|subject| subject.to_string().contains("WARNING"))
            .count(),
        1,
        "{subjects:?}"
    );
}
