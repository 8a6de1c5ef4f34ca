//! Tests of the connection to the broker: TLS, several URLs, wrong credentials, and a broker with
//! limits of its own.

use std::time::Duration;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_host_waits_for_its_broker_then_speaks_mutual_tls_and_archives_what_is_too_large_to_send()
{
    let mut broker = PrivateBroker::new();
    let tls_port = free_port();
    let authority = Authority::new();
    let server = Certificate::self_signed("broker", &["127.0.0.1"]);
    let client = authority.sign("wharfage");
    let ca = broker.write("ca.pem", authority.pem());
    let server_cert = broker.write("server.pem", server.pem);
    let server_key = broker.write("server-key.pem", server.key);
    let cert = broker.write("cert.pem", client.pem);
    let key = broker.write("key.pem", client.key);
    let tls = format!(
        "listeners.ssl.default = 127.0.0.1:{tls_port}\n\
         ssl_options.cacertfile = {ca}\n\
         ssl_options.certfile = {server_cert}\n\
         ssl_options.keyfile = {server_key}\n\
         ssl_options.verify = verify_peer\n\
         ssl_options.fail_if_no_peer_cert = true\n"
    );
    broker.write("extra.conf", &tls);
    broker.start().await;
    let mut rig = Rig::on(&broker.url(), "").await;
    rig.ok("topology apply");
    rig.send([
        json!({"id": "large", "pad": "x".repeat(100_000), "fail": {"reason": "invalid"}}),
        json!({"report": rig.out}),
    ])
    .await;
    rig.env[0].1 = format!("amqps://guest:guest@127.0.0.1:{tls_port}");
    assert_has(
        rig.fails("topology apply"),
        "put its certificate or its authority's in ca_file",
    );
    let_new_queues_be_saved().await;
    broker.kill();

    // The host starts while its broker is down.
    rig.configure(&format!(
        "broker = {{ ca_file = '{server_cert}', cert_file = '{cert}', key_file = '{key}' }}"
    ));
    let host = Host::spawn(rig.command("run")).await;
    assert_has(
        host.wait_for_health("broker", "unhealthy").await,
        &format!("cannot connect to 127.0.0.1:{tls_port}"),
    );
    host.wait_for("not consuming", 1).await;
    let (status, reason) = host.get("/ready").await;
    assert_eq!(status, 503, "{reason}");
    assert_has(&reason, "not being consumed");
    // `/ready` needs no token, so it must not reveal the broker's address.
    assert!(!reason.contains("127.0.0.1"), "{reason}");

    // The broker returns with a size limit that refuses the dead letter of the task "large".
    broker.write("extra.conf", tls + "max_message_size = 50000\n");
    broker.start().await;

    assert_has(
        host.wait_for("archived", 1).await[0]["to"].to_string(),
        "message size",
    );
    assert_eq!(rig.archive_files().len(), 1);
    host.wait_for("done", 1).await;
    Amqp::connect(&broker.url()).await.take_one(&rig.out).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn urls_are_tried_in_turn_and_each_refusal_is_named_without_the_password() {
    let mut rig = Rig::new("").await;
    let good_url = rig.env.remove(0).1;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let bad_urls = [
        good_url.replace("guest:guest", "guest:hunter2"),
        good_url.replace("%2f", "elsewhere"),
        format!(
            "amqp://{}?connection_timeout=200",
            silent.local_addr().unwrap()
        ),
    ];

    rig.configure(&format!("broker.urls = {bad_urls:?}"));
    let error = rig.fails("topology apply");
    for words in [
        "the password of user \"guest\" is wrong",
        "cannot open the virtual host \"elsewhere\"",
        "no answer within 200ms",
    ] {
        assert_has(&error, words);
    }
    assert!(!error.contains("hunter2"));

    // After a URL that never answers, the command goes on to the next URL.
    rig.configure(&format!("broker.urls = {:?}", [&bad_urls[2], &good_url]));
    rig.ok("topology apply");
}

/// A broker sends no heartbeats on a connection that has deliveries.
#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_has_nothing_but_deliveries_stays_open() {
    let mut rig = Rig::new("").await;
    let proxy = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    rig.env
        .push(("AMQP_URL", format!("{}?heartbeat=3", proxy.url)));
    let host = rig.start().await;

    for _ in 0..100 {
        rig.send([json!({})]).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }

    host.wait_for("done", 100).await;
    assert_eq!(host.events("consuming").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_goes_silent_is_given_up_and_its_task_runs_again() {
    let mut rig = Rig::new("").await;
    let proxy = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    rig.env
        .push(("AMQP_URL", format!("{}?heartbeat=5", proxy.url)));
    let host = rig.start().await;
    rig.send([json!({"wait_for": "go", "report": rig.out})])
        .await;
    host.wait_for("run ", 1).await;

    proxy.stall();
    wait_until("the host to notice", async || {
        host.get("/ready").await.0 == 503
    })
    .await;
    proxy.set_up(true);
    rig.write("files/go", "");

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["attempt"], 1);
}
