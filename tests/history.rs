//! Task history: timelines, filters, counts, kept log lines, and gaps.

use crate::support::*;

const LABELS: &str = "queues.q.labels = { x-customer = '/customer', x-shop = '/shop' }\n";

/// Expands a short API call into a call on the rig's queue, such as `GET /api/queues/QUEUE/tasks`.
pub fn queue_call(rig: &Rig, call: &str) -> String {
    call.replacen(' ', &format!(" /api/queues/{}/", rig.queue), 1)
}

pub async fn get(host: &Host, rig: &Rig, path: &str) -> Value {
    host.api(&queue_call(rig, &format!("GET {path}")), Value::Null)
        .await
}

/// Waits until history shows a task in `state`, and returns its timeline.
pub async fn timeline_when(host: &Host, rig: &Rig, id: &str, state: &str) -> Value {
    wait_until(&format!("task {id} to be {state}"), async || {
        get(host, rig, &format!("tasks?id={id}&state={state}")).await["total"] == 1
    })
    .await;
    get(host, rig, &format!("tasks/{id}")).await
}

async fn ids(host: &Host, rig: &Rig, query: &str) -> Vec<Value> {
    let page = get(host, rig, &format!("tasks?{query}")).await;
    let mut ids = pluck(&page["tasks"], "/id");
    assert_eq!(page["total"], ids.len(), "{query}");
    ids.sort_by_key(Value::to_string);
    ids
}

async fn rig_with_store(engine: Engine, overlay: &str) -> Rig {
    match engine {
        Engine::Postgres => {
            Rig::new(&format!(
                "store.url = '{}'\n{overlay}",
                new_postgres_store().await
            ))
            .await
        }
        _ => Rig::new(overlay).await,
    }
}

on_both_engines!(one_timeline_covers_a_tasks_whole_life);
async fn one_timeline_covers_a_tasks_whole_life(engine: Engine) {
    let route = "[[routes]]
        queue = 'q'
        task_type = 'TEST'
        handler = 'test'
        track = { key = ['/id'] }";
    let mut rig = rig_with_store(engine, &format!("{LABELS}{route}")).await;
    let mut host = rig.start_for_commands().await;
    let queue = rig.queue.clone();
    rig.ok(&format!("pause {queue} --partner ACME"));
    let fail = json!({"reason": "down", "category": "transient", "unless": "fixed"});
    rig.send([json!({"id": "a", "partner": "ACME", "customer": "C1", "log": ["it\u{1b} looks bad", 1], "fail": fail})])
        .await;

    host.wait_for("held", 3).await;
    let held = timeline_when(&host, &rig, "a", "held").await;
    assert_eq!(held["waitReason"], "paused");
    assert!(held["nextRunAt"].as_str() > held["updatedAt"].as_str());
    rig.ok(&format!("resume {queue} --partner ACME"));
    timeline_when(&host, &rig, "a", "dead").await;

    // All of it survives a restart.
    host.stop().await;
    let host = rig.start_for_commands().await;
    let dead = get(&host, &rig, "tasks/a").await;
    let events = &dead["events"];
    assert_eq!(
        pluck(events, "/kind"),
        ["held", "failed", "failed", "failed", "dead"]
    );
    assert!(events[0]["times"].as_u64() >= Some(3), "{dead}");
    assert_eq!(pluck(events, "/attempt")[1..4], [1, 2, 3]);
    assert_eq!(dead["labels"], json!({"x-customer": "C1"}));
    assert_eq!(dead["nextRunAt"], Value::Null);
    let follow = async |link: &Value| {
        host.api(&format!("GET {}", link.as_str().unwrap()), Value::Null)
            .await
    };
    let letter = follow(&dead["links"]["letter"]).await;
    assert_eq!(events[3]["pluginDigest"], letter["pluginDigest"]);
    assert_eq!(
        pluck(
            &follow(&dead["links"]["tracker"]).await["trackers"],
            "/status"
        ),
        ["failed"]
    );
    let logs = &dead["logs"];
    assert_eq!(pluck(logs, "/attempt"), [1, 1, 2, 2, 3, 3]);
    assert_eq!(pluck(logs, "/level")[..2], ["INFO", "WARN"]);
    assert_eq!(logs[5]["pluginDigest"], letter["pluginDigest"]);
    let shown = rig.ok(&format!("tasks show {queue} a"));
    assert_has(&shown, "transient: down; to run at");
    assert_has(&shown, "it\\u{1b} looks bad");

    // An operator's retry fails again, and the next one succeeds.
    let retry = format!("dlq retry {queue} --partner ACME --wait");
    let again = rig.run(&retry, "");
    assert!(!again.ok);
    assert_has(again.stdout, "task a is dead again, as letter");
    rig.write("files/fixed", "");
    assert_has(rig.ok(&retry), "task a succeeded");
    let done = get(&host, &rig, "tasks/a").await;
    assert_eq!(
        pluck(&done["events"], "/kind")[5..],
        [
            "retried",
            "failed",
            "failed",
            "failed",
            "dead",
            "retried",
            "succeeded"
        ]
    );
    assert_eq!(done["events"][5]["by"], "ops");
    assert_eq!(done["events"][5]["letterId"], letter["id"]);
    assert_eq!(done["links"]["letter"], Value::Null);

    // Each line of a failed run is listed once, beside the lines of the run that succeeded.
    let lines = rig.json("logs --task a");
    assert_eq!(lines["total"], 14);
    assert_eq!(
        pluck(&lines["lines"], "/attempt")[..3],
        [Value::Null, Value::Null, json!(3)]
    );

    let trackers = |filters: &str| rig.json(&format!("trackers list {filters}"))["total"].take();
    assert_eq!(trackers("--label x-customer=C1 --since 1h"), 1);
    assert_eq!(trackers("--label x-customer=c1"), 0);
    assert_eq!(trackers("--until 1h"), 0);
    assert_eq!(trackers("--since 2099-01-01"), 0);
}

on_both_engines!(tasks_are_found_by_each_filter_and_a_partner_finds_only_its_own);
async fn tasks_are_found_by_each_filter_and_a_partner_finds_only_its_own(engine: Engine) {
    let overlay =
        format!("{LABELS}queues.q.retry.delays = ['1h']\nqueues.q.not_before_from = '/at'");
    let mut rig = rig_with_store(engine, &overlay).await;
    let host = rig.start_for_commands().await;
    let invalid = json!({"reason": "no", "category": "validation"});
    let transient = json!({"reason": "no", "category": "transient"});
    rig.send([
        json!({"id": "fine", "partner": "ACME", "customer": "C1"}),
        json!({"id": "dead", "partner": "ACME", "customer": "C1", "shop": "S", "fail": invalid}),
        json!({"id": "twin", "partner": "ACME", "customer": "C 2&%", "fail": transient}),
        json!({"id": "twin", "partner": "OTHER", "customer": "C1", "fail": transient}),
        json!({"id": "later", "partner": "OTHER", "at": now_ms() + 7_200_000}),
        json!({"id": "lost", "type": "UNKNOWN"}),
    ])
    .await;
    host.wait_for("done", 1).await;
    wait_for_count("tasks", 5, async || {
        pluck(&get(&host, &rig, "tasks").await["tasks"], "").len()
    })
    .await;

    for (query, expected) in [
        ("", &["dead", "later", "lost", "twin", "twin"][..]),
        ("id=twin&partner=OTHER", &["twin"]),
        ("state=dead", &["dead", "lost"]),
        ("state=scheduled", &["later"]),
        ("state=succeeded", &[]),
        ("waitReason=retry", &["twin", "twin"]),
        ("taskType=UNKNOWN", &["lost"]),
        ("route=q/TEST&state=dead", &["dead"]),
        ("x-customer=C1", &["dead", "twin"]),
        ("label.x-customer=C+2%26%25", &["twin"]),
        ("x-customer=C1&x-shop=S&since=1h", &["dead"]),
        ("x-customer=C1&state=retrying", &["twin"]),
        ("x-customer=C1&id=dead", &["dead"]),
        ("x-customer=C1&until=1h", &[]),
        ("x-customer=C1&since=2099-01-01", &[]),
        ("partner=ACME&since=1h", &["dead", "twin"]),
        ("until=1h", &[]),
    ] {
        assert_eq!(ids(&host, &rig, query).await, expected, "{query}");
    }
    for (path, error) in [
        (
            "tasks?label.x-colour=red",
            "has no label \"x-colour\", only x-customer, x-shop",
        ),
        ("tasks?x-colour=red", "unknown field `x-colour`"),
        ("tasks?state=asleep", "unknown variant `asleep`"),
        ("tasks?since=soon", "is not a time"),
        ("tasks/twin", "409 ambiguous_task"),
        ("tasks/fine", "404 unknown_task: the history of"),
    ] {
        let call = queue_call(&rig, &format!("GET {path}"));
        assert_has(host.api_error(&call, Value::Null).await, error);
    }

    let queue = &rig.queue;
    let waiting = rig.json(&format!("tasks waiting {queue}"));
    assert_eq!(
        pluck(&waiting["waiting"], "/partner"),
        ["ACME", "OTHER", "OTHER"]
    );
    assert_eq!(
        pluck(&waiting["waiting"], "/waitReason"),
        ["retry", "not-due", "retry"]
    );
    assert_eq!(waiting["total"], 3);
    let listed = rig.ok(&format!("tasks list {queue} --label x-shop=S --state dead"));
    assert_eq!(listed.lines().count(), 2, "{listed}");
    let ids_on_page = |flags: &str| {
        let page = rig.json(&format!("tasks list {queue} {flags}"));
        pluck(&page["tasks"], "/id")
    };
    assert_eq!(ids_on_page("--limit 2 --offset 1"), ids_on_page("")[1..3]);

    let as_acme = |command: &str| format!("tasks {command} --token {ACME}");
    assert_eq!(
        pluck(
            &rig.json(&as_acme(&format!("list {queue}")))["tasks"],
            "/partner"
        ),
        ["ACME"; 2]
    );
    assert_eq!(
        rig.json(&as_acme(&format!("list {queue} --label x-customer=C1")))["total"],
        1
    );
    assert_eq!(
        rig.json(&as_acme(&format!("show {queue} twin")))["partner"],
        "ACME"
    );
    assert_eq!(rig.json(&as_acme(&format!("waiting {queue}")))["total"], 1);
    let counts = rig.json(&as_acme(&format!("counts {queue} --by partner")));
    assert!(
        pluck(&counts["minutes"], "/partner")
            .iter()
            .all(|partner| partner == "ACME")
    );
    assert_eq!(sum(&counts, "retried"), 1);
    assert_has(
        rig.fails(&as_acme(&format!("show {queue} later"))),
        "has no task",
    );
    assert_has(
        rig.fails(&as_acme(&format!("list {queue} --partner OTHER"))),
        "may see only",
    );
    assert_has(
        rig.fails(&as_acme(&format!("hurry {queue} --all"))),
        "not for partners",
    );
}

fn sum(counts: &Value, outcome: &str) -> u64 {
    let minutes = pluck(&counts["minutes"], &format!("/{outcome}"));
    minutes.iter().map(|count| count.as_u64().unwrap()).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_share_their_history_counts_and_log_lines_across_restarts() {
    let rig = rig_with_store(Engine::Postgres, "queues.q.history.record = 'all'").await;
    let mut first = rig.start().await;
    let mut second = rig.start().await;
    let fail = json!({"reason": "down", "category": "transient", "times": 2});
    let flaky = (0..20).map(|n| json!({"id": format!("f{n}"), "partner": "ACME", "fail": fail}));
    let fine = (0..200).map(|n| json!({"id": format!("s{n}"), "partner": "OTHER"}));
    rig.send(flaky.chain(fine)).await;
    wait_for_count("successes", 220, async || {
        first.events("done").len() + second.events("done").len()
    })
    .await;
    assert!(!first.events("done").is_empty() && !second.events("done").is_empty());
    first.stop().await;
    second.stop().await;

    let third = rig.start().await;
    let page = get(&third, &rig, "tasks?state=succeeded").await;
    assert_eq!(page["total"], 220);
    assert_eq!(page["gaps"], json!([]));
    let counts = get(&third, &rig, "counts").await;
    assert_eq!([sum(&counts, "done"), sum(&counts, "retried")], [220, 40]);
    assert_eq!(
        sum(
            &get(&third, &rig, "counts?partner=ACME&route=q/TEST").await,
            "done"
        ),
        20
    );
    for n in 0..20 {
        let task = get(&third, &rig, &format!("tasks/f{n}")).await;
        assert_eq!(
            pluck(&task["events"], "/kind"),
            ["failed", "failed", "succeeded"]
        );
        assert_eq!(pluck(&task["logs"], "/text"), ["run 1", "run 2"]);
    }
    assert_eq!(
        pluck(&get(&third, &rig, "tasks/s7").await["events"], "/kind"),
        ["succeeded"]
    );
    assert_eq!(third.api("GET /api/logs", Value::Null).await["total"], 40);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stored_line_is_listed_once_and_hides_no_line_that_was_logged_beside_it() {
    let mut rig = Rig::new("limits.log = '2KiB'").await;
    let host = rig.start_for_commands().await;
    let fail = json!({"reason": "no", "category": "validation"});
    // History shortens a name of this length.
    let partner = "P".repeat(300);
    rig.send([json!({"id": "a", "partner": partner, "log": ["busy", 40], "fail": fail})])
        .await;
    timeline_when(&host, &rig, "a", "dead").await;

    // The notice is only in memory, and has the time of the stored line that went over the limit.
    let logs = rig.ok("logs");
    assert_eq!(logs.matches("this run's log is dropped").count(), 1);
    assert_eq!(logs.matches("busy").count(), 40);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_store_down_messages_flow_and_history_shows_its_gap_afterwards() {
    let proxy = Proxy::to(&new_postgres_store().await).await;
    let mut rig = Rig::new(&format!("store.url = '{}'", proxy.url)).await;
    let host = rig.start_for_commands().await;
    let fail = json!({"reason": "down", "category": "transient", "unless": "fixed"});
    rig.send([json!({"id": "before", "fail": {"reason": "no", "category": "validation"}})])
        .await;
    timeline_when(&host, &rig, "before", "dead").await;
    assert_eq!(get(&host, &rig, "tasks").await["gaps"], json!([]));

    proxy.set_up(false);
    let down_at = now_ms();
    rig.send([
        json!({"id": "during", "fail": fail}),
        json!({"id": "fine", "report": rig.out}),
    ])
    .await;
    host.wait_for("dead-lettered", 2).await;
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "fine");
    let queue = &rig.queue;
    assert_has(
        rig.fails(&format!("tasks list {queue}")),
        "the store is unavailable",
    );
    assert_has(
        host.get("/metrics").await.1,
        &format!("wharfage_history_dropped_total{{queue=\"{queue}\"}} 4"),
    );
    let logs = rig.run("logs --task during", "");
    assert_has(logs.stdout, "run 3");
    assert_has(logs.stderr, "only this replica's latest lines");

    proxy.set_up(true);
    host.wait_for_health("store", "healthy").await;
    let task = timeline_when(&host, &rig, "during", "dead").await;
    assert_eq!(task["events"], json!([]));
    assert_eq!(pluck(&task["gaps"], "/cause"), ["store-unavailable"]);
    assert_eq!(task["gaps"][0]["dropped"], 4);
    let since: jiff::Timestamp = task["gaps"][0]["since"].as_str().unwrap().parse().unwrap();
    assert!(since.as_millisecond() >= down_at);
    assert_eq!(get(&host, &rig, "tasks/before").await["gaps"], json!([]));
    assert_has(
        rig.run(&format!("tasks list {queue}"), "").stderr,
        "because the store was unavailable; 4 events are missing",
    );
    // The counts and the recording have waited for the store.
    let counts = get(&host, &rig, "counts").await;
    assert_eq!([sum(&counts, "done"), sum(&counts, "deadLettered")], [1, 2]);
    let recording = format!(
        "GET {}/recording",
        task["links"]["letter"].as_str().unwrap()
    );
    wait_until("the recording", async || {
        host.request(&recording, Some(ADMIN), Value::Null).await.0 == 200
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn letters_are_retried_and_archived_by_group_and_their_tasks_say_so() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let task = |id: &str, reason: &str| json!({"id": id, "partner": "ACME", "fail": {"reason": reason, "category": "validation", "unless": "fixed"}});
    rig.send([
        task("a", "HTTP 404 for order 1"),
        task("b", "HTTP 404 for order 2"),
        task("c", "HTTP 410 for order 3"),
        task("d", "other"),
        task("e", "other"),
    ])
    .await;
    rig.put_dead_letters([(
        json!({"type": "TEST"}),
        json!({"x-error-reason": "foreign"}),
    )])
    .await;
    host.wait_for("dead-lettered", 5).await;
    let queue = &rig.queue;
    let groups = eventually("six letters", async || {
        let groups = host
            .api(&rig.dlq_call("GET groups?refresh=true"), Value::Null)
            .await["groups"]
            .take();
        (pluck(&groups, "").len() == 4).then_some(groups)
    })
    .await;
    let group = |pattern: &str| {
        let found = pluck(&groups, "")
            .into_iter()
            .find(|group| group["pattern"] == pattern);
        found.expect(pattern)["id"].as_str().unwrap().to_owned()
    };
    rig.write("files/fixed", "");

    let printed = rig.ok(&format!(
        "dlq retry {queue} --group {} --wait --json",
        group("HTTP 404 for order #")
    ));
    let lines: Value = printed
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    assert_eq!(pluck(&lines, "/state")[1..], ["succeeded"; 2]);
    let mut retried = pluck(&lines[0]["tasks"], "/id");
    retried.sort_by_key(Value::to_string);
    assert_eq!(retried, ["a", "b"]);
    // A letter from another program can be followed too, though it gives its task no id.
    assert_has(
        rig.ok(&format!("dlq retry {queue} --search foreign --wait")),
        "succeeded",
    );

    assert_has(
        rig.ok(&format!(
            "dlq archive {queue} --group {}",
            group("HTTP 410 for order #")
        )),
        "archived 1 letter",
    );
    let archived = timeline_when(&host, &rig, "c", "archived").await;
    assert_eq!(archived["events"][2]["by"], "ops");
    let file = rig.path(archived["archiveFile"].as_str().unwrap());
    assert_has(std::fs::read_to_string(&file).unwrap(), "HTTP 410");
    let for_partner = rig.json(&format!("tasks show {queue} c --token {ACME}"));
    assert_eq!(
        for_partner["archiveFile"],
        file.file_name().unwrap().to_str().unwrap()
    );

    let letter = get(&host, &rig, "tasks/d").await["letterId"].take();
    let edit = format!("dlq edit {queue} {} --wait", letter.as_str().unwrap());
    assert!(
        rig.run(&edit, r#"{"type": "TEST", "id": "d", "partner": "ACME"}"#)
            .ok
    );
    let edited = timeline_when(&host, &rig, "d", "succeeded").await;
    assert_eq!(
        pluck(&edited["events"], "/kind")[2..],
        ["archived", "edited", "succeeded"]
    );
    assert_eq!(
        edited["events"][2]["reason"],
        "an edited copy goes on as task d"
    );

    for (arguments, error) in [
        ("retry", "say which letters"),
        ("archive", "say which letters"),
        ("retry abc --partner ACME", "cannot be combined"),
        ("retry --partner NOBODY", "no dead letter matches"),
        ("archive --search=", "`search` is empty"),
        ("retry --search=", "`search` is empty"),
        ("archive --code none", "no dead letter matches"),
    ] {
        let arguments = format!("{arguments} ").replacen(' ', &format!(" {queue} "), 1);
        assert_has(rig.fails(&format!("dlq {arguments}")), error);
    }
    rig.ok(&format!("dlq purge {queue} --yes"));
    let purged = get(&host, &rig, "tasks/e").await;
    assert_eq!(
        pluck(&purged["events"], "/kind"),
        ["failed", "dead", "purged"]
    );
    assert_eq!(purged["letterId"], Value::Null);
}
