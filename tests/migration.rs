//! Tests of adopting an existing deployment's queues, of changing their retention, and of
//! `topology probe`.

use std::collections::BTreeSet;

use lapin::{ExchangeKind, options::ExchangeDeclareOptions};
use sha2::{Digest, Sha256};

use crate::support::*;

const DAY_MS: i64 = 86_400_000;

#[tokio::test(flavor = "multi_thread")]
async fn an_existing_classic_deployment_is_adopted_and_its_letters_listed_retried_and_archived() {
    let mut rig = Rig::new("queues.q.name = 'partner_tasks'").await;
    rig.queue = "partner_tasks".into();
    rig.dlq = "partner_tasks_failed".into();

    // The test declares and fills the classic queues that an earlier system would have left.
    let amqp = &rig.amqp;
    let durable = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    amqp.channel
        .exchange_declare(
            "dlq_archive".into(),
            ExchangeKind::Direct,
            durable,
            Default::default(),
        )
        .await
        .unwrap();
    amqp.declare("partner_tasks_archive", json!({})).await;
    amqp.channel
        .queue_bind(
            "partner_tasks_archive".into(),
            "dlq_archive".into(),
            "archive".into(),
            Default::default(),
            Default::default(),
        )
        .await
        .unwrap();
    let dlq_arguments = json!({
        "x-message-ttl": 365 * DAY_MS,
        "x-dead-letter-exchange": "dlq_archive",
        "x-dead-letter-routing-key": "archive",
    });
    amqp.declare(&rig.dlq, dlq_arguments).await;
    amqp.declare(
        &rig.queue,
        json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": rig.dlq}),
    )
    .await;
    let task = |n| json!({"type": "TEST", "id": n, "partner": "ACME", "report": rig.out});
    let headers = |n: i64| {
        json!({
            "x-error-category": "transient",
            "x-error-reason": "timeout",
            "x-retries": 5,
            "x-first-death-time": now_ms() - DAY_MS + n,
        })
    };
    rig.put_dead_letters((0..3).map(|n| (task(n), headers(n))))
        .await;
    // The broker itself dead-letters a fourth task, which expires at once.
    let expiring = || BasicProperties::default().with_expiration("0".into());
    amqp.publish_to("", &rig.queue, task(3).to_string().as_bytes(), expiring())
        .await;
    amqp.wait_for_depth(&rig.dlq, 4).await;
    amqp.publish("partner_tasks_archive", ["waiting to be archived"])
        .await;

    let host = rig.start().await;

    let letters = host.api(&rig.dlq_call("GET messages"), Value::Null).await["messages"].take();
    assert_eq!(
        pluck(&letters, "/errorMessage"),
        [
            "timeout",
            "timeout",
            "timeout",
            "it expired in partner_tasks"
        ]
    );
    assert_eq!(pluck(&letters, "/retryCount"), [5, 5, 5, 0]);
    assert_eq!(letters[3]["partner"], "ACME");
    host.api(
        &rig.dlq_call("POST retry"),
        json!({"ids": [letters[0]["id"], letters[3]["id"]]}),
    )
    .await;
    for report in amqp.take(&rig.out, 2).await {
        assert_eq!(report.json()["attempt"], 1);
    }
    host.api(
        &rig.dlq_call("POST archive"),
        json!({"ids": [letters[1]["id"], letters[2]["id"]]}),
    )
    .await;
    amqp.publish_to("", &rig.dlq, b"expires through the old binding", expiring())
        .await;
    wait_until("four archive files", async || {
        rig.archive_files().len() == 4
    })
    .await;

    assert_eq!(amqp.depth(&rig.dlq).await, Some(0));
    let health = eventually("health", async || {
        Some(host.health().await).filter(|health| health["overall"] == "healthy")
    })
    .await;
    assert!(
        pluck(&health["components"]["broker"]["drift"], "/argument")
            .contains(&json!("x-queue-type"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quorum_dlq_with_a_delivery_limit_is_not_read_until_it_is_migrated() {
    let mut rig = Rig::new("").await;
    rig.amqp
        .declare(&rig.dlq, json!({"x-queue-type": "quorum"}))
        .await;
    rig.put_dead_letters((0..3).map(|n| (json!(n), json!({}))))
        .await;
    let mut host = rig.start_without_worker().await;

    assert_has(
        host.api_error(&rig.dlq_call("GET messages?refresh=true"), Value::Null)
            .await,
        "409 unreadable_queue",
    );
    assert_has(
        rig.run("dlq list q", "").stderr,
        "run `wharfage topology migrate`",
    );
    assert_has(host.wait_for_health("broker", "degraded").await, &rig.dlq);
    host.stop().await;
    rig.ok("topology migrate");

    let _host = rig.start_without_worker().await;
    assert_eq!(rig.json("dlq list q")["total"], 3);
}

/// Starts a migration, and kills it as soon as `is_half_way` returns true.
async fn interrupt_migration(rig: &Rig, mut is_half_way: impl AsyncFnMut() -> bool) {
    let mut migration = rig.command("topology migrate").spawn().unwrap();
    wait_until("the migration to be half way", async || {
        assert!(
            migration.try_wait().unwrap().is_none(),
            "it ended before it could be killed"
        );
        is_half_way().await
    })
    .await;
    migration.kill().unwrap();
    migration.wait().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_retention_takes_effect_after_a_migration_and_a_killed_migration_loses_nothing() {
    const LETTERS: i64 = 3000;
    let mut rig = Rig::new("").await;
    let staging = format!("{}.staging", rig.dlq);
    let archive = format!("{}_archive", rig.queue);
    rig.env.push(("DLQ_RETENTION_DAYS", "30".into()));
    rig.ok("topology apply");
    // Every hundredth letter is ten days old, and the others are one day old.
    let age = |n: i64| if n % 100 == 0 { 10 * DAY_MS } else { DAY_MS };
    // Like the host's own ids, each id ends with the start of a digest of the letter's body.
    let id = |n: i64| {
        let body = n.to_string();
        let digest = Sha256::new()
            .chain_update((body.len() as u64).to_be_bytes())
            .chain_update(body)
            .finalize();
        format!("{n:024x}{}", hex::encode(&digest[..4]))
    };
    let headers = |n| json!({"x-wharfage-id": id(n), "x-wharfage-failed-at": now_ms() - age(n)});
    rig.put_dead_letters((0..LETTERS).map(|n| (json!(n), headers(n))))
        .await;

    rig.env.push(("DLQ_RETENTION_DAYS", "7".into()));
    let mut host = rig.start().await;
    assert_has(
        host.wait_for_health("broker", "degraded").await,
        "the configured retention is not in effect",
    );
    assert_has(rig.fails("topology migrate"), "stop every host");
    host.stop().await;
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(LETTERS as u32));

    // One migration is killed while it fills the staging queue, and another while it passes expired
    // letters to the archive queue. A third runs to its end.
    interrupt_migration(&rig, async || rig.amqp.depth(&staging).await > Some(300)).await;
    let mut host = Host::spawn(rig.command("run --only api")).await;
    wait_until("health to name the staging queue", async || {
        host.health().await["components"]["broker"]["drift"]
            .to_string()
            .contains("a migration was cut short")
    })
    .await;
    host.stop().await;
    interrupt_migration(&rig, async || rig.amqp.depth(&archive).await > Some(2)).await;
    rig.ok("topology migrate");

    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(2970));
    assert_eq!(rig.amqp.depth(&staging).await, None);
    let mut expired = BTreeSet::new();
    rig.amqp
        .take_until(&archive, 100, |letter| {
            expired.insert(letter.json().as_i64().unwrap()) && expired.len() == 30
        })
        .await;
    assert_eq!(expired, (0..LETTERS).step_by(100).collect());
    assert_eq!(rig.json("topology migrate")["rebuilt"], json!([]));

    rig.env.push(("DLQ_RETENTION_DAYS", "100".into()));
    assert_eq!(
        rig.json("topology migrate")["rebuilt"],
        json!([{"queue": rig.dlq, "messages": 2970, "expired": 0}])
    );
    assert!(
        pluck(&rig.json("topology apply")["queues"], "/state")
            .iter()
            .all(|state| state == "ok")
    );
    let letters = rig.amqp.take(&rig.dlq, 2970).await;
    assert_eq!(
        letters
            .iter()
            .map(|letter| letter.json().as_i64().unwrap())
            .collect::<BTreeSet<_>>(),
        (0..LETTERS).filter(|n| n % 100 != 0).collect()
    );
    // Each letter keeps its age of just over one day, so it has just under 99 of its 100 days left.
    for letter in &letters {
        let expiration = letter.properties.expiration().as_ref().unwrap();
        let remaining_ms: i64 = expiration.as_str().parse().unwrap();
        assert!(
            (98 * DAY_MS..99 * DAY_MS).contains(&remaining_ms),
            "each keeps its age"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn probe_dead_letters_a_poison_message_for_each_retry_policy_and_touches_no_real_queue() {
    let overlay = "
        queues.q.retry = { delays = ['5s', '30s', '5m'], max_attempts = 4 }
        routes = [{ queue = 'q', task_type = '*', handler = 'test', retry.max_attempts = 2 }]
    ";
    let rig = Rig::new(overlay).await;

    let probes = rig.json("topology probe")["probes"].take();

    assert_eq!(pluck(&probes, "/retries"), [3, 1]);
    assert_eq!(rig.amqp.depth(&rig.queue).await, None);
    assert!(!rig.path("state").exists());
}
