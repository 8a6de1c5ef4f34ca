//! Tests of keys and mail, and of the rule that a task's effects happen together or not at all.

use crate::support::*;

const GRANTS: &str = "
    mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
    databases.db = { url = '${DB}', migrations = 'migrations' }
    plugins.test.allow = { kv = true, sql = ['db'], mail = ['${Q}*@example.com'] }
";

async fn rig(engine: Engine, overlay: &str) -> (Rig, Database) {
    let mut rig = Rig::new("").await;
    rig.configure_over(&[GRANTS, overlay]);
    let database = Database::new(engine, &rig).await;
    rig.env.extend([
        ("DB", database.url()),
        ("SMTP", required_env("WHARFAGE_TEST_SMTP_URL")),
    ]);
    rig.write(
        "migrations/1.sql",
        "CREATE TABLE items (name TEXT PRIMARY KEY)",
    );
    (rig, database)
}

/// Returns a task that writes a row, sets a key, mails and publishes, all under `name`. The fields
/// of `ending` are added to the task, and say how its run ends.
fn task_with_every_effect(rig: &Rig, name: &str, ending: Value) -> Value {
    let calls = json!([
        {"execute": ["db", "INSERT INTO items VALUES ($1)", [name]]},
        {"set": [name, "set", null]},
        {"mail": [format!("{}@example.com", rig.queue), name]},
    ]);
    let mut task = json!({"id": name, "calls": calls, "publish": [{"to": rig.out}]});
    task.as_object_mut()
        .unwrap()
        .extend(ending.as_object().unwrap().clone());
    task
}

#[tokio::test(flavor = "multi_thread")]
async fn each_capability_is_refused_without_its_grant_and_the_setting_is_named() {
    let web = MockHttpServer::start().await;
    let rig = Rig::new("databases.db.url = 'sqlite:db'").await;
    let _host = rig.start().await;

    rig.assert_calls_fail(&[
        (json!({"http": {"url": web.url}}), "plugins.test.allow.http"),
        (json!({"get": "a"}), "plugins.test.allow.kv"),
        (json!({"set": ["a", "b", null]}), "plugins.test.allow.kv"),
        (json!({"delete": "a"}), "plugins.test.allow.kv"),
        (json!({"swap": ["a", null, "b"]}), "plugins.test.allow.kv"),
        (
            json!({"query": ["db", "SELECT 1", []]}),
            "plugins.test.allow.sql",
        ),
        (
            json!({"execute": ["db", "SELECT 1", []]}),
            "plugins.test.allow.sql",
        ),
        (
            json!({"mail": ["a@example.com", "Hello"]}),
            "plugins.test.allow.mail",
        ),
    ])
    .await;
    for (task, setting) in [
        (json!({"read": ["other", "a"]}), "files"),
        (json!({"publish": [{"to": "other"}]}), "publish"),
    ] {
        rig.send([task]).await;
        assert_has(
            rig.amqp.take_one(&rig.dlq).await.reason(),
            &format!("plugins.test.allow.{setting}"),
        );
    }
    assert!(web.calls().is_empty());
}

on_both_engines!(a_task_that_does_not_succeed_leaves_no_row_key_message_or_mail);
async fn a_task_that_does_not_succeed_leaves_no_row_key_message_or_mail(engine: Engine) {
    let overlay =
        "plugins.test.timeout = '3s'\nqueues.q = { retry.max_attempts = 1, max_hold = '1s' }";
    let (rig, database) = rig(engine, overlay).await;
    let host = rig.start().await;
    let endings = [
        (
            "fails",
            json!({"fail": {"reason": "invalid"}}),
            "validation -",
        ),
        ("spins", json!({"crash": "spin"}), "transient host.timeout"),
        ("panics", json!({"crash": "panic"}), "processing host.panic"),
        (
            "defers",
            json!({"defer": [100, u64::MAX]}),
            "transient host.max_hold",
        ),
    ];
    for (name, ending, kind) in &endings {
        rig.send([task_with_every_effect(&rig, name, ending.clone())])
            .await;
        assert_eq!(rig.amqp.take_one(&rig.dlq).await.category_and_code(), *kind);
    }
    rig.send([task_with_every_effect(&rig, "succeeds", json!({}))])
        .await;
    host.wait_for("done", 1).await;

    assert_eq!(database.rows("SELECT name FROM items").await, ["succeeds"]);
    assert_eq!(
        pluck(&mails_to(&rig.queue, 1).await.into(), "/Subject"),
        ["succeeds"]
    );
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "succeeds");
    let key_reads = endings
        .iter()
        .map(|(name, ..)| *name)
        .chain(["succeeds"])
        .map(|name| json!({"get": name}));
    assert_eq!(
        json!(rig.call_capabilities(key_reads.collect()).await),
        json!([null, null, null, null, "set"])
    );
}

on_both_engines!(a_task_whose_publish_or_mail_fails_commits_nothing_and_sends_on_its_retry);
async fn a_task_whose_publish_or_mail_fails_commits_nothing_and_sends_on_its_retry(engine: Engine) {
    let overlay = "queues.q.retry.max_attempts = 1000\n\
                   plugins.test.allow.publish = [{ routing_key = '${Q}.*' }]";
    let (mut rig, database) = rig(engine, overlay).await;
    let smtp = Proxy::to(&required_env("WHARFAGE_TEST_SMTP_URL")).await;
    smtp.set_up(false);
    rig.env.push(("SMTP", smtp.url.clone()));
    let host = rig.start().await;
    let assert_fails_and_commits_nothing = async |words: &str| {
        let is_that_failure = |event: &Value| {
            event["code"] == "host.outbox" && event["reason"].to_string().contains(words)
        };
        wait_until(words, async || {
            host.events("retrying").iter().any(is_that_failure)
        })
        .await;
        assert_eq!(database.rows("SELECT name FROM items").await, [""; 0]);
    };

    // First the publish fails, because its queue is not declared. Then the mail fails, because the
    // mail server is down.
    rig.send([task_with_every_effect(&rig, "late", json!({}))])
        .await;
    assert_fails_and_commits_nothing("was not confirmed").await;
    rig.amqp.declare(&rig.out, json!({})).await;
    assert_fails_and_commits_nothing("its mail was not sent").await;
    smtp.set_up(true);

    host.wait_for("done", 1).await;
    let published = rig.amqp.take_one(&rig.out).await;
    assert_eq!(published.properties.message_id(), &Some("late:1".into()));
    assert_eq!(database.rows("SELECT name FROM items").await, ["late"]);
    assert_eq!(mails_to(&rig.queue, 1).await.len(), 1);
}

on_both_engines!(keys_are_a_partners_own_and_expire_and_a_swap_outlives_a_failure);
async fn keys_are_a_partners_own_and_expire_and_a_swap_outlives_a_failure(engine: Engine) {
    let store = if engine == Engine::Sqlite {
        "sqlite:store.db".to_owned()
    } else {
        new_postgres_store().await
    };
    let rig = Rig::new(&format!(
        "store.url = '{store}'\nplugins.test.allow.kv = true\nlimits.keys = '2KiB'"
    ))
    .await;
    let mut host = rig.start().await;
    let ask = async |partner: &str, calls: Value| {
        json!(rig.call_capabilities_as(partner.into(), calls).await)
    };

    let writes = json!([
        {"set": ["k", "A's", null]},
        // This key expires after a millisecond.
        {"set": ["brief", "x", 1]},
        {"set": ["gone", "x", null]},
        {"delete": "gone"},
        {"get": "k"},
    ]);
    assert_eq!(ask("A", writes).await[4], "A's");
    let swap_then_fail = json!({
        "partner": "A",
        "calls": [{"swap": ["token", null, "1"]}],
        "fail": {"reason": "invalid"},
    });
    rig.send([swap_then_fail]).await;
    rig.amqp.take_one(&rig.dlq).await;
    host.stop().await;
    let _host = rig.start().await;

    let reads = json!([
        {"get": "k"},
        {"get": "brief"},
        {"get": "gone"},
        {"swap": ["token", "0", "x"]},
        {"swap": ["token", "1", "2"]},
    ]);
    assert_eq!(
        ask("B", reads.clone()).await,
        json!([null, null, null, false, false])
    );
    assert_eq!(
        ask("A", reads).await,
        json!(["A's", null, null, false, true])
    );
    rig.assert_calls_fail(&[(
        json!({"set": ["k", "x".repeat(3000), null]}),
        "(limits.keys)",
    )])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mail_goes_only_to_granted_addresses_and_its_text_makes_no_header() {
    let (rig, _database) = rig(Engine::Sqlite, "").await;
    let _host = rig.start().await;
    let granted = format!("{}@example.com", rig.queue);
    let other = format!("{}@example.org", rig.queue);
    let mail_to = |address: String| json!({"mail": [address, "Hello"]});

    rig.assert_calls_fail(&[
        (mail_to(other.clone()), "plugins.test.allow.mail"),
        (
            mail_to(format!("\"{granted}\" <{other}>")),
            "plugins.test.allow.mail",
        ),
        (
            mail_to(format!("{other}, {granted}")),
            "is not one plain mail address",
        ),
        (
            mail_to(format!("{granted}\r\nBcc: {other}")),
            "is not one plain mail address",
        ),
        (
            mail_to(format!("{}%example.org@example.com", rig.queue)),
            "is not one plain mail address",
        ),
    ])
    .await;
    rig.call_capabilities(json!([{"mail": [granted, format!("../Żółw\r\nBcc: {other}")]}]))
        .await;

    let [mail] = &mails_to(&rig.queue, 1).await[..] else {
        panic!("more than one mail came")
    };
    assert_eq!(pluck(&mail["To"], "/Address"), [json!(granted)]);
    assert_eq!(mail["Bcc"], json!([]));
    assert_has(mail["Subject"].to_string(), "../Żółw");
    assert_has(mail["Attachments"][0]["FileName"].to_string(), ".._Żółw");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sdk_keeps_json_in_keys_and_knows_a_conflict_and_the_last_attempt() {
    let (rig, _) = rig(Engine::Sqlite, "").await;
    let _host = rig.start().await;
    let conflicts =
        |table| json!({"conflicts": ["db", format!("INSERT INTO {table} VALUES ('a')")]});

    let calls = json!([
        {"count": "n"},
        {"count": "n"},
        conflicts("items"),
        conflicts("items"),
        // A missing table is an error, but not a conflict.
        conflicts("none"),
    ]);
    let answers = rig.call_capabilities(calls).await;

    assert_eq!(json!(answers), json!([1, 2, false, true, false]));
    rig.send([json!({"report": rig.out, "fail": {"reason": "timeout", "times": 2}})])
        .await;
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["is_last"], true);
}
