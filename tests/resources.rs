//! Tests of a host that is short of file descriptors or disk space, or whose cache is damaged.

use rustix::process::Resource;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

/// Opens `count` connections to the host's HTTP port, and sends nothing on them.
async fn open_connections(host: &Host, count: usize) -> Vec<TcpStream> {
    let address = host.url.trim_start_matches("http://");
    let mut sockets = Vec::new();
    for _ in 0..count {
        sockets.push(TcpStream::connect(address).await.unwrap());
    }
    sockets
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_api_connections_cost_little_cannot_use_up_the_descriptors_and_are_closed() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    host.set_limit(Resource::Nofile, Some(1000));
    let memory_before = host.memory_kib("RssAnon");
    let mut sockets = open_connections(&host, 200).await;
    assert_eq!(host.get("/live").await.0, 200);
    let kib_per_connection = host.memory_kib("RssAnon").saturating_sub(memory_before) / 200;
    assert!(
        kib_per_connection < 50,
        "each takes {kib_per_connection} KiB"
    );

    // With more connections than it has descriptors, the host must keep some descriptors free.
    host.set_limit(Resource::Nofile, Some(256));
    sockets.extend(open_connections(&host, 200).await);
    assert_eq!(host.get("/live").await.0, 200);
    assert!(
        host.open_descriptors() < 128,
        "{} descriptors are open",
        host.open_descriptors()
    );

    // The host closes a connection that sends nothing, stops in its headers, is idle after a
    // response, or stops in its body.
    let [silent, slow, served, unfinished] = sockets.last_chunk_mut().unwrap();
    slow.write_all(b"GET /live HTTP/1.1\r\nHost").await.unwrap();
    served
        .write_all(b"GET /live HTTP/1.1\r\nHost: a\r\n\r\n")
        .await
        .unwrap();
    let head = format!(
        "{} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN}",
        rig.dlq_call("POST retryAll")
    );
    let part_of_body = "Content-Type: application/json\r\nContent-Length: 20\r\n\r\n{";
    unfinished
        .write_all(format!("{head}\r\n{part_of_body}").as_bytes())
        .await
        .unwrap();
    for socket in [silent, slow, served, unfinished] {
        let mut reply = Vec::new();
        let closed = tokio::time::timeout(WAIT_TIMEOUT, socket.read_to_end(&mut reply)).await;
        assert!(closed.is_ok(), "a connection stayed open");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_file_descriptors_left_tasks_are_held_and_spend_no_attempt() {
    // The delay lets the test end the shortage between two runs, and not in the middle of one.
    let rig = Rig::new("queues.q.retry = { max_attempts = 1, delays = ['3s'] }").await;
    rig.write("files/a", "text");
    let host = rig.start().await;
    // A host that has yet to open its publishing connection could not even hold a task.
    rig.send([json!({"type": "UNROUTED"})]).await;
    host.wait_for("dead-lettered", 1).await;

    // The first task meets the shortage as its sandbox starts, and the second as it opens a file.
    let tasks = [
        json!({"report": rig.out}),
        json!({"read": ["files", "a"], "report": rig.out}),
    ];
    for (round, task) in tasks.into_iter().enumerate() {
        let held_before = host.events("held").len();
        let original_limit = host.set_limit(Resource::Nofile, Some(3));
        rig.send([task]).await;
        wait_until("the task to be settled", async || {
            assert_eq!(host.events("dead-lettered").len(), 1);
            host.events("held").len() > held_before || host.events("done").len() > round
        })
        .await;
        host.set_limit(Resource::Nofile, original_limit);
        assert_eq!(rig.amqp.take_one(&rig.out).await.json()["attempt"], 1);
        host.wait_for("done", round + 1).await;
    }
    host.wait_until_degraded_by("plugins", "run out of file descriptors")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_file_in_the_cache_is_compiled_again_and_never_run() {
    let rig = Rig::new("cache.path = 'cache'").await;
    // A first host fills the cache. The largest file there is the compiled plugin.
    rig.start().await.stop().await;
    let files = walkdir::WalkDir::new(rig.path("cache"))
        .into_iter()
        .flatten();
    let file = files
        .max_by_key(|file| file.metadata().unwrap().len())
        .unwrap()
        .into_path();
    let mut bytes = std::fs::read(&file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(&file, bytes).unwrap();

    let mut host = rig.start().await;
    assert_has(
        host.events("a cached plugin is damaged")[0]["error"].to_string(),
        "checksum",
    );
    rig.call_capabilities(json!([])).await;
    host.stop().await;
    // The damaged file was replaced, so the next host loads the plugin from the cache.
    assert_eq!(rig.start().await.events("loaded")[0]["cached"], true);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_whose_disk_is_full_or_whose_file_was_deleted_is_not_healthy() {
    let rig = Rig::new("plugins.test.allow.kv = true").await;
    // The host runs with SIGXFSZ ignored. A write past the limit on file size then fails, as a
    // write to a full disk does.
    let run = rig.command("run");
    let mut command = std::process::Command::new("sh");
    command
        .args(["-c", "trap '' XFSZ; exec \"$0\" run"])
        .arg(run.get_program());
    command.current_dir(rig.path("")).envs(rig.env.clone());
    let mut host = Host::spawn(command).await;
    host.wait_until_ready().await;
    host.wait_for_health("store", "healthy").await;

    let original_limit = host.set_limit(Resource::Fsize, Some(700_000));
    rig.send([json!({"calls": [{"set": ["large", "x".repeat(900_000), null]}]})])
        .await;
    host.wait_for("the store is unavailable", 1).await;
    host.wait_for("the store is back", 1).await;
    // The store answers small requests again, but health must not take that for a recovery.
    for _ in 0..20 {
        assert_eq!(
            host.health().await["components"]["store"]["status"],
            "degraded"
        );
    }
    host.set_limit(Resource::Fsize, original_limit);
    host.stop().await;

    let host = rig.start().await;
    host.wait_for_health("store", "healthy").await;
    std::fs::remove_file(rig.path("state/wharfage.db")).unwrap();
    wait_until("health to say so", async || {
        host.health().await["components"]["store"]
            .to_string()
            .contains("was deleted")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_archive_is_not_writable_while_letters_cannot_be_written_to_it() {
    let rig = Rig::new("").await;
    // A file takes the place of the folder for today's letters, and of tomorrow's in case the year
    // ends. The health probe does not use that folder, so only real letters fail.
    for days in [0, 1] {
        let day = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days);
        rig.write(&format!("dlq_archives/{}", day.strftime("%Y")), "");
    }
    let host = rig.start().await;
    rig.amqp
        .publish(&format!("{}_archive", rig.queue), ["{}"])
        .await;
    host.wait_for("not archiving", 1).await;
    for _ in 0..200 {
        assert_eq!(
            host.health().await["components"]["archive"]["status"],
            "degraded"
        );
    }

    std::fs::remove_dir_all(rig.path("dlq_archives")).unwrap();
    assert_eq!(host.wait_for_health("archive", "healthy").await, "writable");
    assert_eq!(rig.archive_files().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn health_names_no_missing_queue_when_channel_ids_have_all_been_used() {
    let queues = (0..20).map(|n| {
        format!("queues.q{n} = {{ name = '${{Q}}.{n}', kind = 'classic', consume = false }}\n")
    });
    let mut rig = Rig::new(&queues.collect::<String>()).await;
    // A low limit makes the channel ids run out quickly, as they would with more queues and time.
    rig.env.push((
        "AMQP_URL",
        format!("{}?channel_max=64", required_env("WHARFAGE_TEST_AMQP_URL")),
    ));
    let host = rig.start().await;
    for _ in 0..100 {
        let broker = host.health().await["components"]["broker"].take();
        assert!(
            broker["status"] == "healthy" || broker["message"].to_string().contains("no answer"),
            "{broker}"
        );
    }
    let interruptions = host.events("not consuming");
    assert!(interruptions.is_empty(), "{interruptions:?}");
}
