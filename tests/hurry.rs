//! Running waiting tasks early: at an operator's request, and when a pause or a breaker ends.
//!
//! The wait queues here have a delay of an hour, so a task that runs must have been moved.

use crate::{
    history::{get, queue_call, timeline_when},
    support::*,
};

const ONE_HOUR: &str = "queues.q.retry.delays = ['1h']\n";

/// This route's breaker opens at the first failure, and is not probed by itself during a test.
const BREAKER_ROUTE: &str = "plugins.test.concurrency = 1
    [[routes]]
    queue = 'q'
    task_type = 'TEST'
    handler = 'test'
    breaker = { failures = 1, probe_every = '30m' }";

fn fails_once(id: &str, partner: &str) -> Value {
    json!({"id": id, "partner": partner, "fail": {"reason": "down", "category": "transient", "times": 1}})
}

fn tasks_done(host: &Host) -> Vec<String> {
    let done = host.events("done").into_iter();
    done.map(|event| event["task"].as_str().unwrap().to_owned())
        .collect()
}

async fn hurry(host: &Host, rig: &Rig, filter: Value) -> Value {
    host.api(&queue_call(rig, "POST hurry"), json!({"filter": filter}))
        .await["hurriedCount"]
        .take()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_chosen_tasks_run_now_and_the_others_go_on_waiting() {
    let overlay = "queues.q.labels.x-customer = '/customer'\nqueues.q.not_before_from = '/at'";
    let mut rig = Rig::new(&format!("{ONE_HOUR}{overlay}")).await;
    let host = rig.start_for_commands().await;
    let queue = &rig.queue;
    let wait_queue = format!("{queue}.retry.1h");
    let mut labelled = fails_once("labelled", "OTHER");
    labelled["customer"] = "C1".into();
    let scheduled = json!({"id": "scheduled", "partner": "ACME", "at": now_ms() + 86_400_000});
    rig.send([
        fails_once("a", "ACME"),
        fails_once("b", "ACME"),
        fails_once("c", "OTHER"),
        labelled,
        scheduled,
    ])
    .await;
    rig.amqp.wait_for_depth(&wait_queue, 5).await;

    assert_has(
        rig.ok(&format!("tasks hurry {queue} --id a")),
        "hurried 1 task",
    );
    let task = timeline_when(&host, &rig, "a", "succeeded").await;
    assert_eq!(
        pluck(&task["events"], "/kind"),
        ["failed", "hurried", "succeeded"]
    );
    assert_eq!(task["events"][1]["by"], "ops");
    assert_eq!(task["attempts"], 2);
    assert_eq!(
        hurry(&host, &rig, json!({"labels": {"x-customer": "C1"}})).await,
        1
    );
    host.wait_for("done", 2).await;
    assert_eq!(
        hurry(&host, &rig, json!({"partner": "ACME", "until": "1h"})).await,
        0
    );
    assert_eq!(hurry(&host, &rig, json!({"state": "held"})).await, 0);
    // The producer chose the scheduled task's time, so a broad filter leaves it alone.
    assert_eq!(hurry(&host, &rig, json!({"partner": "ACME"})).await, 1);
    host.wait_for("done", 3).await;
    rig.amqp.wait_for_depth(&wait_queue, 2).await;
    assert_eq!(hurry(&host, &rig, json!({"state": "scheduled"})).await, 1);
    host.wait_for("done", 4).await;
    assert_eq!(tasks_done(&host), ["a", "labelled", "b", "scheduled"]);
    assert_eq!(get(&host, &rig, "waiting").await["total"], 1);

    for (flags, error) in [
        ("", "say which tasks"),
        ("--id a", "no wait queue has"),
        ("--state dead", "is not waiting"),
        ("--route typo", "has no route"),
        ("--since 1h --until 2h", "is after `until`"),
        ("--label x-customer=1 --label x-customer=2", "given twice"),
    ] {
        assert_has(rig.fails(&format!("tasks hurry {queue} {flags}")), error);
    }
    for (body, error) in [
        (json!({}), "missing field `filter`"),
        (json!({"filter": {"ids": []}}), "unknown field"),
    ] {
        assert_has(
            host.api_error(&queue_call(&rig, "POST hurry"), body).await,
            error,
        );
    }
    assert_has(rig.ok("audit"), "partner ACME");
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_many_scans_put_back_are_neither_lost_nor_run_early() {
    let rig = Rig::new(ONE_HOUR).await;
    let host = rig.start().await;
    let wait_queue = format!("{}.retry.1h", rig.queue);
    rig.send((0..5).map(|n| fails_once(&format!("t{n}"), "ACME")))
        .await;
    rig.amqp.wait_for_depth(&wait_queue, 5).await;

    // This is past the delivery limit of 20 that RabbitMQ 4 gives a wait queue.
    for _ in 0..25 {
        assert_eq!(hurry(&host, &rig, json!({"partner": "NOBODY"})).await, 0);
    }

    rig.amqp.wait_for_depth(&wait_queue, 5).await;
    assert_eq!(host.events("run ").len(), 5);
    assert_eq!(hurry(&host, &rig, json!({"waitReason": "retry"})).await, 5);
    let done = host.wait_for("done", 5).await;
    assert_eq!(pluck(&json!(done), "/attempt"), [2; 5]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_leaves_the_other_messages_in_the_order_in_which_they_expire() {
    let rig = Rig::new(ONE_HOUR).await;
    let mut host = rig.start().await;
    let wait_queue = format!("{}.retry.1h", rig.queue);
    let waiting =
        (0..600).map(|n| json!({"type": "TEST", "id": format!("t{n}"), "partner": n % 3}));
    rig.amqp
        .publish(&wait_queue, waiting.map(|task| task.to_string()))
        .await;

    assert_eq!(hurry(&host, &rig, json!({"partner": "0"})).await, 200);

    host.stop().await;
    let left = rig.amqp.take(&wait_queue, 400).await;
    let left: Vec<_> = left
        .iter()
        .map(|message| message.json()["id"].take())
        .collect();
    let expected: Vec<_> = (0..600)
        .filter(|n| n % 3 != 0)
        .map(|n| format!("t{n}"))
        .collect();
    assert_eq!(left, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_is_held_again_at_once_is_hurried_only_once() {
    let mut rig = Rig::new("queues.q.retry.delays = ['1s', '1h']").await;
    let host = rig.start_for_commands().await;
    let queue = &rig.queue;
    rig.ok(&format!("pause {queue}"));
    rig.send((0..300).map(|n| json!({"id": n.to_string()})))
        .await;
    rig.amqp
        .wait_for_depth(&format!("{queue}.retry.1h"), 300)
        .await;

    assert_eq!(hurry(&host, &rig, json!({"state": "held"})).await, 300);
}

#[tokio::test(flavor = "multi_thread")]
async fn resuming_releases_the_held_tasks_in_growing_steps_and_no_others() {
    let mut rig = Rig::new(ONE_HOUR).await;
    let host = rig.start_for_commands().await;
    let queue = &rig.queue;
    let wait_queue = format!("{queue}.retry.1h");
    rig.send([fails_once("retrying", "ACME")]).await;
    host.wait_for("retrying", 1).await;
    for partner in ["ACME", "OTHER"] {
        rig.ok(&format!("pause {queue} --partner {partner}"));
    }
    let held = (0..45).map(|n| json!({"id": format!("t{n}"), "partner": "ACME"}));
    rig.send(held.chain([json!({"id": "other", "partner": "OTHER"})]))
        .await;
    rig.amqp.wait_for_depth(&wait_queue, 47).await;

    rig.ok(&format!("resume {queue} --partner ACME"));

    host.wait_for("done", 45).await;
    let steps = host.wait_for("released held tasks", 3).await;
    assert_eq!(pluck(&json!(steps), "/tasks"), [10, 20, 15]);
    rig.amqp.wait_for_depth(&wait_queue, 2).await;
    let task = get(&host, &rig, "tasks/t0").await;
    assert_eq!(
        pluck(&task["events"], "/kind"),
        ["held", "released", "succeeded"]
    );
    let waiting = get(&host, &rig, "waiting").await;
    assert_eq!(
        pluck(&waiting["waiting"], "/waitReason"),
        ["retry", "paused"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_breaker_that_closes_releases_its_tasks_and_so_does_a_restart() {
    let rig = Rig::new(&format!("{ONE_HOUR}{BREAKER_ROUTE}")).await;
    let mut host = rig.start().await;
    let open_breaker = async |host: &Host, round: usize| {
        rig.send([fails_once(&format!("first{round}"), "ACME")])
            .await;
        host.wait_for("breaker opened", 1).await;
        rig.send((0..12).map(|n| json!({"id": format!("t{round}-{n}"), "partner": "ACME"})))
            .await;
        host.wait_for("held", 12).await;
    };
    open_breaker(&host, 0).await;
    host.stop().await;

    // A new process has no open breaker, so nothing else would release these tasks.
    let mut host = rig.start().await;
    host.wait_for("done", 12).await;
    host.stop().await;

    // The tasks must arrive before the first probe is due, even on a busy machine.
    rig.configure(&format!("{ONE_HOUR}{}", BREAKER_ROUTE.replace("30m", "8s")));
    let host = rig.start().await;
    open_breaker(&host, 1).await;
    // No new task comes, so the host must fetch a held one to probe with.
    host.wait_for("breaker closed", 1).await;
    host.wait_for("done", 12).await;
    assert_eq!(
        pluck(&get(&host, &rig, "waiting").await["waiting"], "/waitReason"),
        ["retry"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hurried_task_probes_its_breaker_and_no_other() {
    let rig = Rig::new(&format!("{ONE_HOUR}{BREAKER_ROUTE}")).await;
    let host = rig.start().await;
    rig.send([fails_once("a", "ACME"), fails_once("r", "RIVAL")])
        .await;
    host.wait_for("breaker opened", 2).await;
    rig.send(vec![json!({"partner": "ACME"}); 3]).await;
    host.wait_for("held", 3).await;

    let filter = json!({"partner": "ACME", "state": "held"});
    assert_eq!(hurry(&host, &rig, filter).await, 3);
    host.wait_for("done", 3).await;

    rig.send([json!({"id": "later", "partner": "RIVAL"})]).await;
    timeline_when(&host, &rig, "later", "held").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_later_tasks_of_a_key_follow_when_its_first_is_hurried_or_released() {
    let mut rig = Rig::new(
        "queues.q = { order_by = '/key', retry.delays = ['5s', '30m'] }
        categories.transient.retry.delays = ['1h']",
    )
    .await;
    let host = rig.start_for_commands().await;
    let queue = &rig.queue;
    let first = |key: &str| {
        let mut task = fails_once(&format!("{key}0"), "ACME");
        task["key"] = key.into();
        task
    };
    let later = |key: &'static str| {
        (1..4).map(move |n| json!({"id": format!("{key}{n}"), "key": key, "partner": "ACME"}))
    };
    // A later task waits in the longest queue that ends by the time the first is due. For key `a`
    // that is the 30m queue. For key `b` it is either, depending on when the first task fails.
    rig.send([first("a")]).await;
    host.wait_for("retrying", 1).await;
    rig.send(later("a").chain([first("b")]).chain(later("b")))
        .await;
    wait_for_count("waiting tasks", 8, async || {
        let mut waiting = 0;
        for delay in ["30m", "1h"] {
            let depth = rig.amqp.depth(&format!("{queue}.retry.{delay}")).await;
            waiting += depth.unwrap() as usize;
        }
        waiting
    })
    .await;

    rig.ok(&format!("tasks hurry {queue} --id a0"));
    host.wait_for("done", 4).await;
    rig.ok(&format!("keys release {queue} b --partner ACME"));
    host.wait_for("done", 7).await;

    assert_eq!(
        tasks_done(&host),
        ["a0", "a1", "a2", "a3", "b1", "b2", "b3"]
    );
}
