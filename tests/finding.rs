//! Tests of searching and filtering each list, and of the names that lists give things.

use crate::support::*;

const CONFIG: &str = "
    store.url = '${STORE}'
    queues.q.labels = { customer = '/customer' }
    routes = [{ name = 'r', queue = 'q', task_type = 'T*', handler = 'test' }]";

async fn start(engine: Engine, overlay: &str) -> (Rig, Host, Database) {
    let mut rig = Rig::new(&format!("{CONFIG}\n{overlay}")).await;
    let store = Database::new(engine, &rig).await;
    rig.env.push(("STORE", store.url()));
    let host = rig.start_for_commands().await;
    (rig, host, store)
}

/// Returns the value at `pointer` in each item of the list `field`, sorted and joined with spaces.
async fn listed(
    host: &Host,
    path: &str,
    query: &[(&str, &str)],
    field: &str,
    pointer: &str,
) -> String {
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(query)
        .finish();
    let reply = host
        .api(&format!("GET /api/{path}?{query}"), Value::Null)
        .await;
    let items = pluck(&reply[field], pointer);
    let mut words: Vec<_> = items.iter().map(|item| item.as_str().unwrap()).collect();
    words.sort();
    words.dedup();
    words.join(" ")
}

on_both_engines!(copied_text_words_and_labels_find_letters_and_archive_files);

async fn copied_text_words_and_labels_find_letters_and_archive_files(engine: Engine) {
    let (rig, host, _store) = start(engine, "").await;
    let bodies = [
        r#"{"type":"TEST","id":"a","customer":"C1","name":"M\u00fcller","url":"x\/y","qty":5,
            "fail":{"reason":"invalid payment"}}"#,
        r#"{"type": "TEST", "id": "b", "customer": "c1", "qty"  :  7, "note": "payment",
            "fail": {"reason": "invalid address"}}"#,
    ];
    let headers = table(json!({"x-note": r#"say "hi" in C:\temp"#}));
    let properties = BasicProperties::default().with_headers(headers);
    rig.amqp
        .publish_to("", &rig.queue, bodies[0].as_bytes(), properties)
        .await;
    rig.amqp.publish(&rig.queue, [bodies[1]]).await;
    host.wait_for("dead-lettered", 2).await;
    // Another program's letter has its labels only in its body.
    let task_id = json!({"x-wharfage-task-id": "c"});
    rig.put_dead_letters([(json!({"customer": "C1"}), task_id)])
        .await;

    let letters = format!("dlq/{}/messages", rig.queue);
    let common = [
        ("search", "\"name\": \"Müller\",\n  \"url\": \"x/y\",", "a"),
        ("search", r#"x-note say "hi" in C:\temp"#, "a"),
        ("search", "payment, invalid", "a b"),
        ("search", "payment address", "b"),
        ("search", "payment address müller", ""),
        ("label.customer", "C1", "a c"),
    ];
    let phrases = [
        ("search", r#""qty": 7,"#, "b"),
        ("search", "invalid payment", "a"),
    ];
    for (name, value, expected) in common.iter().chain(&phrases) {
        let found = listed(&host, &letters, &[(name, value)], "messages", "/taskId").await;
        assert_eq!(found, *expected, "{name}={value}");
    }
    // A small queue is counted exactly, even if an estimate would do.
    let counted = rig.json("dlq list q --search payment --limit 1 --estimate");
    assert_eq!(counted["total"], 2);
    assert_eq!(counted["totalIsEstimate"], false);
    let unknown_total = rig.dlq_call("GET messages?total=roughly");
    assert_has(
        host.api_error(&unknown_total, Value::Null).await,
        "expected `exact` or `estimate`",
    );
    let by_label = rig.json("dlq list q --label customer=c1");
    assert_eq!(
        pluck(&by_label["messages"], "/labels"),
        [json!({"customer": "c1"})]
    );
    assert_has(
        rig.fails("dlq list q --label client=c1"),
        "has no label \"client\", only customer",
    );
    assert_has(
        rig.fails("dlq list q --since 1h --until 2h"),
        "which is after `until`",
    );

    // An action goes by single words only if it has the preview that counted those letters.
    let archive = rig.dlq_call("POST archiveAll");
    let mut request = json!({"filter": {"search": "payment address"}});
    assert_eq!(
        host.api(&archive, request.clone()).await["archivedCount"],
        0
    );
    let preview = rig.dlq_call("GET preview?search=payment+address");
    request["preview"] = host.api(&preview, Value::Null).await["preview"].take();
    assert_eq!(host.api(&archive, request).await["archivedCount"], 1);

    host.api(&archive, json!({"filter": {}})).await;
    for (name, value, expected) in common {
        let found = listed(&host, "archive", &[(name, value)], "files", "/taskId").await;
        assert_eq!(found, expected, "{name}={value}");
    }
}

on_both_engines!(tasks_logs_keys_redrives_and_the_audit_log_take_the_same_filters);

async fn tasks_logs_keys_redrives_and_the_audit_log_take_the_same_filters(engine: Engine) {
    let ordered = "queues.q.order_by = '/id'\nqueues.q.retry.delays = ['1h']";
    let (rig, host, _store) = start(engine, ordered).await;
    for (partner, task_type, customer) in [("ACME", "TEST", "C1"), ("RIVAL", "TRY", "C2")] {
        rig.send(["invalid", "timeout"].map(|reason| {
            json!({
                "id": format!("{reason}-{customer}"),
                "type": task_type,
                "partner": partner,
                "customer": customer,
                "fail": {"reason": reason},
            })
        }))
        .await;
    }
    host.wait_for("dead-lettered", 2).await;
    host.wait_for("retrying", 2).await;
    rig.ok("pause q");
    for group in pluck(&rig.json("dlq groups q")["groups"], "/id") {
        host.api(
            &rig.dlq_call("POST redrives"),
            json!({"filter": {"group": group}}),
        )
        .await;
    }

    let queue = &rig.queue;
    for (path, field, partner, has_labels) in [
        (format!("queues/{queue}/tasks"), "tasks", "/partner", true),
        (format!("queues/{queue}/keys"), "keys", "/partner", true),
        ("logs".to_owned(), "lines", "/partner", true),
        (
            format!("dlq/{queue}/redrives"),
            "redrives",
            "/about/0/partner",
            false,
        ),
        ("audit".to_owned(), "entries", "/about/0/partner", false),
    ] {
        let mut cases = vec![
            ("partner", "ACME", "ACME"),
            ("taskType", "TRY", "RIVAL"),
            ("until", "1h", ""),
        ];
        cases.extend(has_labels.then_some(("label.customer", "C2", "RIVAL")));
        for (name, value, expected) in cases {
            let found = listed(
                &host,
                &path,
                &[("since", "2h"), (name, value)],
                field,
                partner,
            )
            .await;
            assert_eq!(found, expected, "{path}: {name}={value}");
        }
    }
    let tasks = format!("queues/{queue}/tasks");
    let query = [("search", "acme TIMEOUT"), ("waiting", "true")];
    assert_eq!(
        listed(&host, &tasks, &query, "tasks", "/id").await,
        "timeout-C1"
    );
    let query = [("search", "redrive rival")];
    assert_eq!(
        listed(&host, "audit", &query, "entries", "/summary").await,
        "started a redrive of 1 letter (group \"TRY of RIVAL: invalid\") at 50/s"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_counts_its_reasons_and_a_redrive_says_what_it_waits_for_and_how_it_ended() {
    let (rig, host, _store) = start(Engine::Sqlite, "").await;
    let task = |reason, code| json!({"partner": "ACME", "fail": {"reason": reason, "code": code}});
    rig.send([
        task("invalid row 1", "E1"),
        task("invalid row 2", "E1"),
        task("invalid date", "E1"),
        task("invalid", "E2"),
    ])
    .await;
    host.wait_for("dead-lettered", 4).await;
    let groups = rig.json("dlq groups q")["groups"].take();
    assert_eq!(groups[0]["name"], "TEST of ACME: code E1");
    assert_eq!(
        pluck(&groups[0]["reasons"], "/pattern"),
        ["invalid row #", "invalid date"]
    );
    assert_eq!(pluck(&groups[0]["reasons"], "/count"), [2, 1]);

    rig.ok("pause q --partner ACME");
    let start = rig.dlq_call("POST redrives");
    let job = host
        .api(&start, json!({"filter": {"group": groups[0]["id"]}}))
        .await;
    let show = rig.dlq_call(&format!("GET redrives/{}", job["id"].as_str().unwrap()));
    let note = eventually("the job's note", async || {
        Some(
            host.api(&show, Value::Null).await["note"]
                .as_str()?
                .to_owned(),
        )
    })
    .await;
    assert_has(note, "held by ops's pause of partner ACME");
    let refusal = host
        .api_error(&start, json!({"filter": {"group": groups[1]["id"]}}))
        .await;
    assert_has(refusal, "(group \"TEST of ACME: code E1\") is under way");

    rig.ok("resume q --partner ACME");
    wait_until("the job to fail", async || {
        host.api(&show, Value::Null).await["outcome"] == "failed"
    })
    .await;
    let overview = host.api("GET /api/overview", Value::Null).await;
    assert!(
        pluck(&overview["problems"], "/redrive").contains(&job["id"]),
        "{overview}"
    );
}

in_both_places!(the_archive_is_paged_opened_and_restored_through_the_api);

async fn the_archive_is_paged_opened_and_restored_through_the_api(place: Place) {
    let mut rig = Rig::new("queues.q.labels = { customer = '/customer' }").await;
    let archive = Archive::new(place, &mut rig).await;
    let host = rig.start().await;
    let task = |id| json!({"id": id, "fail": {"reason": "invalid", "unless": "mended"}});
    rig.send(["a", "b", "c"].map(task)).await;
    host.wait_for("dead-lettered", 3).await;
    host.api(&rig.dlq_call("POST archiveAll"), json!({"filter": {}}))
        .await;
    archive.write("2020/01/01/damaged.json", "{").await;
    rig.write(
        "dlq_archives/outside.json",
        archive.read(archive.files().await.last().unwrap()).await,
    );

    let first = host
        .api("GET /api/archive?queue=q&limit=2", Value::Null)
        .await;
    let call = format!("GET /api/archive?after={}", first["next"].as_str().unwrap());
    let second = host.api(&call, Value::Null).await;
    let files = [
        pluck(&first["files"], "/file"),
        pluck(&second["files"], "/file"),
    ]
    .concat();
    assert!(
        files.len() == 3
            && files
                .windows(2)
                .all(|pair| pair[0].as_str() > pair[1].as_str())
    );
    assert!(second["next"].is_null());
    assert_has(
        second["warning"].as_str().unwrap(),
        "2020/01/01/damaged.json",
    );

    let task_a = format!("GET /api/queues/{}/tasks/a", rig.queue);
    let path = host.api(&task_a, Value::Null).await["archiveFile"].take();
    let open = |file: &str| format!("GET /api/archive/file?file={file}");
    let opened = host.api(&open(path.as_str().unwrap()), Value::Null).await;
    assert_eq!(opened["letter"]["taskInfo"]["id"], "a");
    for outside in [
        "../outside.json",
        rig.path("dlq_archives/outside.json").to_str().unwrap(),
    ] {
        assert_has(
            host.api_error(&open(outside), Value::Null).await,
            "404 unknown_file",
        );
    }

    let restore = "POST /api/archive/restore";
    let with_damaged = json!({"files": [path, "2020/01/01/damaged.json"]});
    assert_has(
        host.api_error(restore, with_damaged).await,
        "422 invalid_file",
    );
    rig.write("files/mended", "");
    let restored = host
        .api(restore, json!({"files": [path, opened["file"]]}))
        .await;
    assert_eq!(pluck(&restored["tasks"], "/id"), ["a"]);
    wait_until("the task to succeed", async || {
        host.api(&task_a, Value::Null).await["state"] == "succeeded"
    })
    .await;
    host.api(restore, json!({"files": [files[0]], "toDlq": true}))
        .await;
    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    assert_eq!(host.events("done").len(), 1);
}
