//! Failure groups, redrive jobs, and editing a letter.

use crate::support::*;

async fn plant(rig: &Rig, numbers: std::ops::Range<usize>, fail: Value) {
    let letter = |n| {
        let body = json!({"type": "TEST", "id": format!("n{n}"), "partner": "ACME", "fail": fail});
        (
            body,
            json!({"x-error-reason": format!("row {n} is invalid"), "x-first-death-time": 1_700_000_000 + n}),
        )
    };
    rig.plant(numbers.map(letter)).await;
}

async fn job_when(host: &Host, rig: &Rig, holds: impl Fn(&Value) -> bool) -> Value {
    let job = async || {
        Some(host.api(&rig.on_dlq("GET redrives"), Value::Null).await["redrives"][0].take())
            .filter(&holds)
    };
    eventually("the job", job).await
}

async fn rig_on(engine: Engine, overlay: &str) -> Rig {
    let store = if engine == Engine::Postgres {
        format!("store.url = '{}'", new_postgres_store().await)
    } else {
        String::new()
    };
    Rig::new(&format!("{store}\n{overlay}")).await
}

on_both_engines!(letters_are_grouped_by_code_or_else_by_their_masked_reason);
async fn letters_are_grouped_by_code_or_else_by_their_masked_reason(engine: Engine) {
    let mut rig = rig_on(engine, "").await;
    let host = rig.start_for_commands().await;
    let failing = |partner, reason: String, code: Value| json!({"partner": partner, "fail": {"reason": reason, "code": code}});
    rig.send((0..5).map(|n| {
        failing(
            "A",
            format!("invalid order ord-{n}f at 10.0.0.{n}"),
            Value::Null,
        )
    }))
    .await;
    rig.send(
        ["invalid one", "invalid other", "invalid third"]
            .map(|reason| failing("A", reason.into(), json!("E1"))),
    )
    .await;
    rig.send([failing("B", "invalid order 7 at 8".into(), Value::Null)])
        .await;
    host.wait_for("dead-lettered", 9).await;
    plant(&rig, 0..2, Value::Null).await;

    let groups = host.api(&rig.on_dlq("GET groups"), Value::Null).await["groups"].take();

    let column = |name| json!(each(&groups, name));
    assert_eq!(
        [column("/count"), column("/partner")],
        [json!([5, 3, 2, 1]), json!(["A", "A", "ACME", "B"])]
    );
    assert_eq!(
        [column("/trend"), column("/hourly/23")],
        [
            json!(["rising", "rising", "quiet", "rising"]),
            json!([5, 3, 0, 1])
        ]
    );
    assert_eq!(
        [&groups[0]["pattern"], &groups[1]["code"]],
        ["invalid order # at #", "E1"]
    );
    assert_eq!(
        [&groups[2]["firstSeen"], &groups[2]["lastSeen"]],
        ["2023-11-14T22:13:20.000Z", "2023-11-14T22:13:21.000Z"]
    );
    assert_eq!(groups[2]["example"]["errorMessage"], "row 1 is invalid");
    assert_eq!(
        rig.json(&format!(
            "dlq list q --group {}",
            groups[1]["id"].as_str().unwrap()
        ))["total"],
        3
    );
    assert_eq!(
        each(&rig.json("dlq groups q --search other")["groups"], "/count"),
        [1]
    );
    assert_has(rig.ok("dlq groups q"), "row # is invalid");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_of_5000_letters_that_still_fail_stops_within_the_first_100() {
    let mut rig = Rig::new("queues.q.retry.delays = ['1h']").await;
    rig.ok("topology apply");
    plant(&rig, 0..5000, json!({"reason": "timeout"})).await;
    let host = rig.start_for_commands().await;

    let ran = rig.run("redrive start q --rate 5000/s --wait", "");

    assert!(!ran.ok);
    assert_has(ran.stdout, "of the last 10 failed again, which is over 20%");
    let job = job_when(&host, &rig, |job| job["failed"] == 10).await;
    assert_eq!(
        [&job["state"], &job["total"], &job["pending"]],
        [&json!("stopped"), &json!(5000), &json!(4990)]
    );
    assert_eq!(host.events("run ").len(), 10);
    rig.amqp.wait_for_depth(&rig.dlq, 4990).await;
}

on_both_engines!(a_job_survives_a_kill_and_leaves_later_letters_alone);
async fn a_job_survives_a_kill_and_leaves_later_letters_alone(engine: Engine) {
    let rig = rig_on(engine, "").await;
    let mut host = rig.start().await;
    plant(&rig, 0..100, Value::Null).await;
    let start = rig.on_dlq("POST redrives");
    assert_eq!(
        host.api(
            &start,
            json!({"filter": {"category": "validation"}, "rate": "20/s"})
        )
        .await["total"],
        100
    );
    assert_has(
        host.refusal(&start, json!({})).await,
        "409 redrive_under_way",
    );
    plant(&rig, 100..110, Value::Null).await;
    job_when(&host, &rig, |job| job["succeeded"].as_u64() >= Some(10)).await;
    host.kill();

    let restarted = rig.start().await;
    let job = job_when(&restarted, &rig, |job| job["state"] != "running").await;

    assert_eq!(
        [&job["state"], &job["failed"], &job["pending"]],
        [&json!("finished"), &json!(0), &json!(0)]
    );
    let ran = |n: usize| {
        [&host, &restarted]
            .iter()
            .flat_map(|host| host.runs(&format!("n{n}")))
            .max()
    };
    assert!((0..100).all(|n| ran(n).is_some()) && (100..110).all(|n| ran(n).is_none()));
    rig.amqp.wait_for_depth(&rig.dlq, 10).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_sends_no_faster_than_its_rate() {
    let mut rig = Rig::new("").await;
    let (host, began) = (rig.start_for_commands().await, now_ms());
    plant(&rig, 0..40, Value::Null).await;

    assert_has(
        rig.ok("redrive start q --rate 10/s --wait"),
        "40 of 40 succeeded",
    );

    assert!(
        host.runs("n39")[0] - began >= 2900,
        "30 were sent before the last batch"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_job_sends_no_more_and_bad_requests_start_none() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    plant(&rig, 0..30, Value::Null).await;
    assert_has(rig.fails("redrive start q --rate fast"), "such as \"50/s\"");
    assert_has(
        rig.fails("redrive start q --partner nobody"),
        "no dead letter matches",
    );
    assert_has(
        host.refusal(
            &rig.on_dlq("POST redrives"),
            json!({"filter": {"grup": "x"}}),
        )
        .await,
        "unknown field",
    );
    let id = rig.json("redrive start q --rate 1/h --max 20")["id"].take();
    job_when(&host, &rig, |job| job["succeeded"] == 2).await;

    assert_has(
        rig.ok(&format!("redrive cancel q {}", id.as_str().unwrap())),
        "cancelled: 2 of 20 succeeded",
    );

    assert_has(
        rig.ok("redrive start q --rate 1000/s --wait"),
        "finished: 28 of 28 succeeded",
    );
    assert_eq!(
        each(&rig.json("redrive list q")["redrives"], "/state"),
        ["finished", "cancelled"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn where_another_program_consumes_a_job_stops_when_its_letters_come_back() {
    let rig = Rig::new("queues.q.consume = false\nroutes = []").await;
    let host = rig.start().await;
    plant(&rig, 0..50, Value::Null).await;
    let twin = json!({"type": "TEST", "id": "n9", "partner": "ACME", "fail": null});
    rig.plant([(twin, json!({}))]).await;
    host.api(&rig.on_dlq("POST redrives"), json!({"maxMessages": 50}))
        .await;

    let taken = rig.amqp.take(&rig.queue, 10).await;
    rig.plant(taken[..6].iter().map(|message| (message.json(), json!({}))))
        .await;

    let job = job_when(&host, &rig, |job| job["state"] == "stopped").await;
    assert_eq!(
        [&job["failed"], &job["succeeded"], &job["pending"]],
        [6, 4, 40]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edited_letter_runs_with_its_new_body_and_the_original_is_archived() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let original = json!({"type": "TEST", "fail": {"reason": "invalid"}});
    let properties = BasicProperties::default()
        .with_content_encoding("gzip".into())
        .with_correlation_id("c1".into());
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            &gzip(original.to_string().as_bytes()),
            properties,
        )
        .await;
    host.wait_for("dead-lettered", 1).await;
    let edit = format!(
        "dlq edit q {}",
        rig.json("dlq list q")["messages"][0]["id"]
            .as_str()
            .unwrap()
    );
    assert_has(rig.run(&edit, "{\"type\": ").stderr, "not JSON");

    assert!(
        rig.run(
            &edit,
            format!("\u{feff}{}\r\n", json!({"type": "TEST", "report": rig.out}))
        )
        .ok
    );

    let report = rig.amqp.take_one(&rig.out).await.json();
    assert_eq!(
        [&report["attempt"], &report["properties"]["correlation-id"]],
        [&json!(1), &json!("c1")]
    );
    let [file] = &rig.archive_files()[..] else {
        panic!()
    };
    assert_eq!(
        serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap()["message"],
        original
    );
    assert_eq!(rig.json("audit")["entries"][0]["action"], "edit");
    assert_has(rig.run(&edit, "{}").stderr, "has no letter");
}
