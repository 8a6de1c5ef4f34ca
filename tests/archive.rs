//! Tests of how dead letters become archive files, and how those files are restored and pruned.

use crate::support::*;

in_both_places!(
    an_expired_letter_becomes_a_file_and_restore_brings_back_its_bytes_and_header_types
);

async fn an_expired_letter_becomes_a_file_and_restore_brings_back_its_bytes_and_header_types(
    place: Place,
) {
    // This body has a byte order mark, and numbers that would change if they were parsed.
    let json_body: &[u8] = b"\xef\xbb\xbf{ \"type\": \"OLD\", \"logFileName\": \"a.igc\", \
        \"n\": 1.10, \"id\": 12345678901234567890123 }\n";
    let binary_body: &[u8] = b"\xff\0\x01";
    for (gzip, body) in [(false, json_body), (true, binary_body)] {
        let mut rig = Rig::new(&format!(
            "archive.gzip = {gzip}\n\
             queues.q = {{ retention = '300ms', labels.x-log-filename = '/logFileName' }}"
        ))
        .await;
        let archive = Archive::new(place, &mut rig).await;
        let mut host = rig.start().await;
        let mut headers = table(json!({"nested": {"list": [1, "a"]}}));
        for (name, value) in [
            ("i8", AMQPValue::ShortShortInt(-3)),
            ("f32", AMQPValue::Float(0.1)),
            ("time", AMQPValue::Timestamp(9)),
            ("bytes", AMQPValue::ByteArray(vec![0xff].into())),
            ("void", AMQPValue::Void),
        ] {
            headers.insert(name.into(), value);
        }
        let properties = BasicProperties::default()
            .with_headers(headers.clone())
            .with_content_type("a/b".into())
            .with_timestamp(17);
        rig.amqp.publish_to("", &rig.queue, body, properties).await;

        let file = archive.wait_for_files(1).await.remove(0);
        host.stop().await;

        let text = rig.ok(&format!(
            "archive show {}",
            file.rsplit('/').next().unwrap()
        ));
        let record: Value = serde_json::from_str(&text).unwrap();
        let day = record["archived_at"].as_str().unwrap()[..10].replace('-', "/");
        let id = record["headers"]["x-wharfage-id"].as_str().unwrap();
        // A file is named after the task's type and label. The binary body has neither.
        let name = if gzip {
            format!("unknown_unknown_{id}.json.gz")
        } else {
            format!("OLD_a.igc_{id}.json")
        };
        assert_eq!(file, format!("{day}/{}_{name}", record["timestamp"]));
        assert_eq!(record["format_version"], 1);
        assert_eq!(record["queue_name"], rig.queue);
        assert_eq!(record["dlq_name"], rig.dlq);
        assert_eq!(record["error_category"], "validation");
        assert_eq!(record["severity"], "low");
        assert_eq!(record["properties"]["contentType"], "a/b");
        if body == json_body {
            assert_has(&text, "\"n\": 1.10, \"id\": 12345678901234567890123");
        }

        // A letter that is named twice is restored once.
        assert_eq!(
            rig.ok(&format!("archive restore {id} {id}")),
            "restored 1 message\n"
        );
        let restored = rig.amqp.take_one(&rig.queue).await;
        assert_eq!(&restored.body[..], body);
        assert_eq!(restored.properties.content_type(), &Some("a/b".into()));
        assert_eq!(restored.properties.timestamp(), &Some(17));
        for (name, value) in headers.inner() {
            assert_eq!(restored.typed_header(name.as_str()), Some(value));
        }
    }
}

in_both_places!(
    hostile_names_stay_inside_the_archive_and_with_two_queues_each_letter_is_archived_once
);

async fn hostile_names_stay_inside_the_archive_and_with_two_queues_each_letter_is_archived_once(
    place: Place,
) {
    let settings = "retention = '200ms', labels.x-log-filename = '/file'";
    let mut rig = Rig::new(&format!(
        "queues.q = {{ {settings} }}\nqueues.other = {{ name = '${{Q}}.other', {settings} }}"
    ))
    .await;
    let archive = Archive::new(place, &mut rig).await;
    let mut host = rig.start().await;
    let names = ["../../../escape", "/tmp/a/b\\c", "..", &"ż/".repeat(500)];
    for queue in [rig.queue.clone(), format!("{}.other", rig.queue)] {
        rig.amqp
            .publish(
                &queue,
                names.map(|name| json!({"type": name, "file": name}).to_string()),
            )
            .await;
    }

    archive.wait_for_files(8).await;
    wait_until("the catalogue to empty", async || {
        host.api(&rig.dlq_call("GET messages"), Value::Null).await["total"] == 0
    })
    .await;
    host.stop().await;

    let files = archive.files().await;
    assert_eq!(files.len(), 8, "{files:?}");
    for file in &files {
        // Each path has the form YEAR/MONTH/DAY/NAME.
        assert_eq!(file.split('/').count(), 4, "{files:?}");
    }
    for queue in ["q", "other"] {
        let listed = rig.json(&format!("archive list --queue {queue}"));
        let mut task_types = pluck(&listed["files"], "/taskType");
        task_types.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
        assert_eq!(task_types.len(), 4, "{task_types:?}");
        assert_eq!(task_types[..3], ["..", "../../../escape", "/tmp/a/b\\c"]);
        // The last name is too long for a header, so the letter keeps only its start.
        assert_has(task_types[3].as_str().unwrap(), &"ż/".repeat(300));
    }
    assert_eq!(
        rig.amqp.depth(&format!("{}_archive", rig.queue)).await,
        Some(0)
    );
}

in_both_places!(an_unwritable_archive_loses_nothing_and_health_says_why);

async fn an_unwritable_archive_loses_nothing_and_health_says_why(place: Place) {
    let mut rig = Rig::new("").await;
    let archive = Archive::new(place, &mut rig).await;
    let host = rig.start_without_worker().await;
    let archive_queue = format!("{}_archive", rig.queue);
    rig.amqp.publish(&archive_queue, ["first"]).await;
    let first = archive.wait_for_files(1).await.remove(0);
    archive.begin_outage();

    rig.amqp
        .publish(&archive_queue, (0..30).map(|n| n.to_string()))
        .await;
    rig.put_dead_letters([(json!(30), json!({}))]).await;

    assert_has(
        host.wait_for_health("archive", "degraded").await,
        "cannot write to the archive at",
    );
    rig.amqp.wait_for_depth(&archive_queue, 30).await;
    let ids = json!({"ids": pluck(&rig.json("dlq list q")["messages"], "/id")});
    assert_has(
        host.api_error(&rig.dlq_call("POST archive"), ids.clone())
            .await,
        "503 archive_unavailable",
    );

    archive.end_outage();
    host.api(&rig.dlq_call("POST archive"), ids).await;
    host.wait_for_health("archive", "healthy").await;
    let mut bodies = Vec::new();
    let kept = usize::from(place == Place::Bucket);
    for file in archive
        .wait_for_files(31 + kept)
        .await
        .iter()
        .filter(|file| **file != first)
    {
        let record: Value = serde_json::from_slice(&archive.read(file).await).unwrap();
        bodies.push(record["message"].as_u64());
    }
    bodies.sort();
    assert_eq!(bodies, (0..=30).map(Some).collect::<Vec<_>>());
}

in_both_places!(another_systems_files_are_listed_restored_and_pruned);

async fn another_systems_files_are_listed_restored_and_pruned(place: Place) {
    let mut rig = Rig::new("").await;
    let archive = Archive::new(place, &mut rig).await;
    let record = |n: u32| {
        json!({
            "archived_at": "2020-01-05T10:30:00.000Z",
            "queue_name": "q",
            "task_type": "OLD",
            "headers": {"x-retries": 5, "x-error-reason": "no"},
            "message": {"n": n},
        })
    };
    let recent = format!("2026/01/01/{}_OLD_b.json", now_ms());
    archive
        .write(
            "2020/01/05/1578220200000_OLD_a.json",
            format!("\u{feff}{:#}", record(1)),
        )
        .await;
    archive.write(&recent, record(2).to_string()).await;
    archive.write("notes.json", "{}").await;

    let listed = rig.run("archive list --json", "");
    assert_eq!(
        pluck(
            &serde_json::from_str::<Value>(&listed.stdout).unwrap()["files"],
            "/reason"
        ),
        ["no", "no"]
    );
    assert_has(listed.stderr, "notes.json: it is not an archive file");
    // One file that is not an archive file keeps the whole folder from being restored.
    assert_has(
        rig.fails(&format!("archive restore {}", archive.path)),
        "nothing was restored",
    );
    rig.ok("archive restore 2020/01");
    rig.ok(&format!(
        "archive restore --to-dlq {}/{recent}",
        archive.path
    ));
    let task = rig.amqp.take_one(&rig.queue).await;
    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(task.body, br#"{"n":1}"#);
    assert_eq!(task.header("x-retries"), 0);
    assert_eq!(letter.header("x-retries"), 5);

    assert_has(rig.fails("archive prune"), "give --older-than");
    let dry_run = rig.json("archive prune --older-than 30d --dry-run");
    assert_eq!(dry_run["prunedCount"], 1);
    assert_eq!(archive.files().await.len(), 3);

    // With `archive.keep`, the host prunes the archive by itself.
    rig.configure("archive.keep = '30d'");
    let host = rig.start_without_worker().await;
    host.wait_for("audit", 1).await;
    assert_eq!(archive.files().await, [&recent, "notes.json"]);
    assert!(!rig.path("dlq_archives/moved/2020").exists());
    assert_eq!(
        pluck(&rig.json("audit")["entries"], "/action"),
        ["prune", "restore", "restore"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_access_key_is_named_and_a_new_one_is_taken_up_with_no_restart() {
    let mut rig =
        Rig::new("archive.s3 = { access_key_id = 'second', secret_access_key = '${file:s3-key}' }")
            .await;
    let archive = Archive::new(Place::Bucket, &mut rig).await;
    rig.write("s3-key", "hunter2\n");
    let host = rig.start_without_worker().await;
    rig.amqp
        .publish(&format!("{}_archive", rig.queue), ["{}"])
        .await;

    host.wait_until_degraded_by("archive", "SignatureDoesNotMatch")
        .await;
    assert_has(
        rig.fails("archive list"),
        "cannot be read: the server answered SignatureDoesNotMatch",
    );
    rig.write("s3-key", "second-secret\n");

    archive.wait_for_files(1).await;
    host.wait_for_health("archive", "healthy").await;
    assert!(!host.log().contains("hunter2") && !host.log().contains("second-secret"));
}
