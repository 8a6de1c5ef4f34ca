//! Tests of failure groups, redrive jobs, and editing a dead letter.

use crate::support::*;

/// Puts a letter for each number into the dead-letter queue. Letter 7 has the task id `n7`. When a
/// letter is redriven, it fails as `fail` says, or succeeds if `fail` is null.
async fn plant_letters(rig: &Rig, numbers: std::ops::Range<usize>, fail: Value) {
    let letter = |n| {
        let body = json!({"type": "TEST", "id": format!("n{n}"), "partner": "ACME", "fail": fail});
        let headers = json!({
            "x-error-reason": format!("row {n} is invalid"),
            "x-first-death-time": 1_700_000_000 + n,
        });
        (body, headers)
    };
    rig.put_dead_letters(numbers.map(letter)).await;
}

/// Waits until the newest redrive job meets `condition`, and returns the job.
async fn wait_for_job(host: &Host, rig: &Rig, condition: impl Fn(&Value) -> bool) -> Value {
    eventually("the job", async || {
        let job = host.api(&rig.dlq_call("GET redrives"), Value::Null).await["redrives"][0].take();
        condition(&job).then_some(job)
    })
    .await
}

/// Makes a rig whose host keeps its store in `engine`.
async fn rig_with_store(engine: Engine, overlay: &str) -> Rig {
    let store = if engine == Engine::Postgres {
        format!("store.url = '{}'", new_postgres_store().await)
    } else {
        String::new()
    };
    Rig::new(&format!("{store}\n{overlay}")).await
}

on_both_engines!(letters_are_grouped_by_code_or_else_by_their_masked_reason);
async fn letters_are_grouped_by_code_or_else_by_their_masked_reason(engine: Engine) {
    let mut rig = rig_with_store(engine, "").await;
    let host = rig.start_for_commands().await;
    let failing = |partner: &str, reason: String, code: Value| {
        json!({
            "partner": partner,
            "fail": {"reason": reason, "code": code},
        })
    };
    // These reasons differ only in their numbers and ids, so they form one group.
    rig.send((0..5).map(|n| {
        failing(
            "A",
            format!("invalid order ord-{n}f at 10.0.0.{n}"),
            Value::Null,
        )
    }))
    .await;
    // These reasons differ, but their shared code makes them one group.
    rig.send(
        ["invalid one", "invalid other", "invalid third"]
            .map(|reason| failing("A", reason.into(), json!("E1"))),
    )
    .await;
    // Another partner's letter is in a group of its own.
    rig.send([failing("B", "invalid order 7 at 8".into(), Value::Null)])
        .await;
    host.wait_for("dead-lettered", 9).await;
    plant_letters(&rig, 0..2, Value::Null).await;

    let groups = host.api(&rig.dlq_call("GET groups"), Value::Null).await["groups"].take();

    assert_eq!(pluck(&groups, "/count"), [5, 3, 2, 1]);
    assert_eq!(pluck(&groups, "/partner"), ["A", "A", "ACME", "B"]);
    assert_eq!(
        pluck(&groups, "/trend"),
        ["rising", "rising", "quiet", "rising"]
    );
    assert_eq!(pluck(&groups, "/hourly/23"), [5, 3, 0, 1]);
    assert_eq!(groups[0]["pattern"], "invalid order # at #");
    assert_eq!(groups[1]["code"], "E1");
    assert_eq!(groups[2]["firstSeen"], "2023-11-14T22:13:20.000Z");
    assert_eq!(groups[2]["lastSeen"], "2023-11-14T22:13:21.000Z");
    assert_eq!(groups[2]["example"]["errorMessage"], "row 1 is invalid");
    let group_id = groups[1]["id"].as_str().unwrap();
    assert_eq!(
        rig.json(&format!("dlq list q --group {group_id}"))["total"],
        3
    );
    assert_eq!(
        pluck(&rig.json("dlq groups q --search other")["groups"], "/count"),
        [1]
    );
    assert_has(rig.ok("dlq groups q"), "row # is invalid");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_of_5000_letters_that_still_fail_stops_within_the_first_100() {
    let mut rig = Rig::new("queues.q.retry.delays = ['1h']").await;
    rig.ok("topology apply");
    plant_letters(&rig, 0..5000, json!({"reason": "timeout"})).await;
    let host = rig.start_for_commands().await;

    let ran = rig.run("redrive start q --rate 5000/s --wait", "");

    assert!(!ran.ok);
    assert_has(ran.stdout, "of the last 10 failed again, which is over 20%");
    let job = wait_for_job(&host, &rig, |job| job["failed"] == 10).await;
    assert_eq!(job["state"], "stopped");
    assert_eq!(job["total"], 5000);
    assert_eq!(job["pending"], 4990);
    assert_eq!(host.events("run ").len(), 10);
    rig.amqp.wait_for_depth(&rig.dlq, 4990).await;
}

on_both_engines!(a_job_survives_a_kill_and_leaves_later_letters_alone);
async fn a_job_survives_a_kill_and_leaves_later_letters_alone(engine: Engine) {
    let rig = rig_with_store(engine, "").await;
    let mut host = rig.start().await;
    plant_letters(&rig, 0..100, Value::Null).await;
    let start = rig.dlq_call("POST redrives");
    let request = json!({"filter": {"category": "validation"}, "rate": "20/s"});
    assert_eq!(host.api(&start, request).await["total"], 100);
    assert_has(
        host.api_error(&start, json!({})).await,
        "409 redrive_under_way",
    );
    plant_letters(&rig, 100..110, Value::Null).await;
    wait_for_job(&host, &rig, |job| job["succeeded"].as_u64() >= Some(10)).await;
    host.kill();

    let mut restarted = rig.start().await;
    let job = wait_for_job(&restarted, &rig, |job| job["state"] != "running").await;

    assert_eq!(job["state"], "finished");
    assert_eq!(job["failed"], 0);
    assert_eq!(job["pending"], 0);
    let has_run = |n: usize| {
        let task = format!("n{n}");
        !host.run_times(&task).is_empty() || !restarted.run_times(&task).is_empty()
    };
    for n in 0..100 {
        assert!(has_run(n), "letter {n} was not redriven");
    }
    for n in 100..110 {
        assert!(!has_run(n), "letter {n} came after the job began");
    }

    // The later letters are still there. So are those of one batch, which has at most 40, if the
    // kill came after the batch was sent and before its letters were removed.
    restarted.stop().await;
    let mut unseen: Vec<_> = (100..110).map(|n| format!("n{n}")).collect();
    let has_seen_all = |letter: &Received| {
        unseen.retain(|id| letter.json()["id"] != *id);
        unseen.is_empty()
    };
    let left = rig.amqp.take_until(&rig.dlq, 110, has_seen_all).await;
    assert!(left.len() <= 10 + 40, "{} letters are left", left.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_sends_no_faster_than_its_rate() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let began = now_ms();
    plant_letters(&rig, 0..40, Value::Null).await;

    assert_has(
        rig.ok("redrive start q --rate 10/s --wait"),
        "40 of 40 succeeded",
    );

    assert!(
        host.run_times("n39")[0] - began >= 2900,
        "30 were sent before the last batch"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_job_sends_no_more_and_bad_requests_start_none() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    plant_letters(&rig, 0..30, Value::Null).await;
    assert_has(rig.fails("redrive start q --rate fast"), "such as \"50/s\"");
    assert_has(
        rig.fails("redrive start q --partner nobody"),
        "no dead letter matches",
    );
    let misspelt = json!({"filter": {"grup": "x"}});
    let refusal = host
        .api_error(&rig.dlq_call("POST redrives"), misspelt)
        .await;
    assert_has(refusal, "unknown field");
    let id = rig.json("redrive start q --rate 1/h --max 20")["id"].take();
    wait_for_job(&host, &rig, |job| job["succeeded"] == 1).await;

    assert_has(
        rig.ok(&format!("redrive cancel q {}", id.as_str().unwrap())),
        "cancelled: 1 of 20 succeeded",
    );

    assert_has(
        rig.ok("redrive start q --rate 1000/s --wait"),
        "finished: 29 of 29 succeeded",
    );
    assert_eq!(
        pluck(&rig.json("redrive list q")["redrives"], "/state"),
        ["finished", "cancelled"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_sends_no_more_in_one_second_than_its_rate() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    plant_letters(&rig, 0..12, Value::Null).await;

    rig.ok("redrive start q --rate 4/s --wait");

    let mut times = Vec::new();
    for n in 0..12 {
        let call = format!("GET /api/queues/{}/tasks/n{n}", rig.queue);
        let task = host.api(&call, Value::Null).await;
        let sent_at: jiff::Timestamp = task["events"][0]["at"].as_str().unwrap().parse().unwrap();
        times.push(sent_at.as_millisecond());
    }
    times.sort();
    for five in times.windows(5) {
        assert!(five[4] - five[0] >= 990, "{times:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn where_another_program_consumes_a_job_stops_when_its_letters_come_back() {
    let rig = Rig::new("queues.q.consume = false\nroutes = []").await;
    let host = rig.start().await;
    plant_letters(&rig, 0..50, Value::Null).await;
    // This letter has the same body as one of the job's, but was there before the job began.
    let twin = json!({"type": "TEST", "id": "n9", "partner": "ACME", "fail": null});
    rig.put_dead_letters([(twin, json!({}))]).await;
    host.api(&rig.dlq_call("POST redrives"), json!({"maxMessages": 50}))
        .await;

    // The test plays the other program, which takes the first batch and fails six of its messages.
    let taken = rig.amqp.take(&rig.queue, 10).await;
    rig.put_dead_letters(taken[..6].iter().map(|message| (message.json(), json!({}))))
        .await;

    let job = wait_for_job(&host, &rig, |job| job["state"] == "stopped").await;
    assert_eq!(job["failed"], 6);
    assert_eq!(job["succeeded"], 4);
    assert_eq!(job["pending"], 40);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edited_letter_runs_with_its_new_body_and_the_original_is_archived() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let original = json!({"type": "TEST", "fail": {"reason": "invalid"}});
    let properties = BasicProperties::default()
        .with_content_encoding("gzip".into())
        .with_correlation_id("c1".into());
    let body = gzip(original.to_string().as_bytes());
    rig.amqp.publish_to("", &rig.queue, &body, properties).await;
    host.wait_for("dead-lettered", 1).await;
    let id = rig.json("dlq list q")["messages"][0]["id"].take();
    let edit = format!("dlq edit q {}", id.as_str().unwrap());
    assert_has(rig.run(&edit, "{\"type\": ").stderr, "not JSON");

    // An editor on Windows may add a byte order mark and a CRLF.
    let edited = format!("\u{feff}{}\r\n", json!({"type": "TEST", "report": rig.out}));
    assert!(rig.run(&edit, edited).ok);

    let report = rig.amqp.take_one(&rig.out).await.json();
    assert_eq!(report["attempt"], 1);
    assert_eq!(report["properties"]["correlation-id"], "c1");
    let files = rig.archive_files();
    assert_eq!(files.len(), 1);
    let archived: Value = serde_json::from_slice(&std::fs::read(&files[0]).unwrap()).unwrap();
    assert_eq!(archived["message"], original);
    assert_eq!(rig.json("audit")["entries"][0]["action"], "edit");
    assert_has(rig.run(&edit, "{}").stderr, "has no letter");
}
