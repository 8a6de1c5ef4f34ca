//! Tests of tokens, of the limit on wrong ones, and of TLS on the API.

use futures_util::future::join_all;

use crate::support::*;

pub const TLS: &str = "admin.tls = { cert_file = 'tls/tls.crt', key_file = 'tls/tls.key' }";

/// Mounts a certificate for 127.0.0.1 from a new authority, and returns that authority as PEM.
pub fn mount_certificate(rig: &Rig) -> String {
    let authority = Authority::new();
    let certificate = authority.sign("127.0.0.1");
    rig.mount(
        "tls",
        &[("tls.crt", &certificate.pem), ("tls.key", &certificate.key)],
    );
    authority.pem()
}

on_both_engines!(a_stored_token_works_on_every_replica_until_it_is_revoked_or_expires);

async fn a_stored_token_works_on_every_replica_until_it_is_revoked_or_expires(engine: Engine) {
    let mut rig = Rig::new("").await;
    let store = Database::new(engine, &rig).await;
    rig.configure(&format!("store.url = '{}'", store.url()));
    let other = rig.start().await;
    let host = rig.start_for_commands().await;

    let secret = rig
        .ok("token create ci --partner ACME --expires 90d")
        .trim()
        .to_owned();
    assert_eq!(other.status_for(&secret).await, 200);
    assert_eq!(
        other
            .request("GET /api/audit", Some(&secret), Value::Null)
            .await
            .0,
        403
    );
    let listed = eventually("the time of last use", async || {
        let token = rig.json("token list")["tokens"][3].take();
        token["lastUsedAt"].is_string().then_some(token)
    })
    .await;
    assert_eq!(
        [&listed["name"], &listed["partner"], &listed["createdBy"]],
        ["ci", "ACME", "ops"]
    );
    let rows = store
        .rows("SELECT hash FROM wharfage_tokens")
        .await
        .join("");
    let everything = format!(
        "{rows}{}{}{}",
        rig.ok("token list"),
        rig.ok("audit --json"),
        host.log()
    );
    assert!(!everything.contains(&secret[4..]));

    assert_eq!(rig.ok("token revoke ci"), "revoked 1 token\n");
    assert_eq!(host.status_for(&secret).await, 401);
    // However slow the machine is, a request that is sent after this long must be refused.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(other.status_for(&secret).await, 401);

    let brief = rig
        .ok("token create brief --role viewer --expires 1s")
        .trim()
        .to_owned();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(other.status_for(&brief).await, 401);
    assert_eq!(
        pluck(&rig.json("token list --all")["tokens"], "/state")[3..],
        ["revoked", "expired"]
    );
    assert_eq!(
        pluck(&rig.json("audit")["entries"], "/action"),
        ["createToken", "revokeToken", "createToken"]
    );
    assert_has(
        rig.run("token create x --partner acme", "").stderr,
        "no partner acme, but it has ACME",
    );
    assert_eq!(
        pluck(&rig.json("token list --partner ACME")["tokens"], "/name"),
        ["acme"]
    );
    for (command, words) in [
        ("token revoke ci", "no valid token has this id or name"),
        ("token revoke ops", "until it is taken out of its file"),
        ("token create x --role partner", "needs its partner"),
        (
            "token create x --role admin --partner ACME",
            "no other role can have one",
        ),
        (
            "token create x --role admin --expires 2020-01-01",
            "in the future",
        ),
        (
            "token create x --role admin --expires 99999999y",
            "in the future",
        ),
        (
            "token create x --role admin --token viewer-token",
            "needs an admin's token",
        ),
        ("token list --token acme-token", "not for partners"),
    ] {
        assert_has(rig.fails(command), words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_store_is_down_a_stored_token_can_only_read_and_only_for_staff() {
    let store = Proxy::to(&new_postgres_store().await).await;
    let mut rig = Rig::new(&format!("store.url = '{}'", store.url)).await;
    let host = rig.start_for_commands().await;
    let admin = rig.ok("token create a --role admin").trim().to_owned();
    let partner = rig.ok("token create p --partner ACME").trim().to_owned();

    store.set_up(false);

    wait_until("the partner to be refused", async || {
        host.status_for(&partner).await == 503
    })
    .await;
    assert_eq!(host.status_for(&admin).await, 200);
    let (status, reply) = host
        .request(&rig.dlq_call("POST retryAll"), Some(&admin), json!({}))
        .await;
    assert_eq!(status, 503);
    assert_has(reply, "this token cannot be confirmed");
    assert_eq!(host.status_for(ACME).await, 200);
    store.set_up(true);
    wait_until("the partner to be let in", async || {
        host.status_for(&partner).await == 200
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_partner_closes_the_metrics_with_a_warning_and_leaves_the_token_file_working() {
    let mut rig = Rig::new("").await;
    let main = "include = ['partners/*.toml']
        admin.listen = '127.0.0.1:0'
        queues.q = { name = '${Q}', consume = false }";
    rig.write("wharfage.toml", main);
    let host = rig.start_for_commands().await;
    assert_eq!(host.get("/metrics").await.0, 200);

    rig.write(
        "partners/a.toml",
        format!(
            "admin.tokens = [{{ name = 'a', token = '{ACME}', role = 'partner', partner = 'A' }}]"
        ),
    );
    assert_has(
        rig.run("check", "").stderr,
        "warning: a partner has access, so /metrics and /api/health now need a token",
    );
    host.wait_for("reloaded", 1).await;
    assert_eq!(host.get("/metrics").await.0, 401);
    assert_eq!(
        pluck(&rig.json("token list")["tokens"], "/name"),
        ["a", "admin"]
    );

    std::fs::remove_file(rig.path("partners/a.toml")).unwrap();
    host.wait_for("reloaded", 2).await;
    assert_eq!(host.get("/metrics").await.0, 200);
    assert_has(
        rig.run("token create b --partner B", "").stderr,
        "now need a token",
    );
    assert_eq!(host.get("/metrics").await.0, 401);
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_tokens_are_slowed_and_refused_and_good_ones_from_the_same_address_still_work() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let stored = rig.ok("token create new --role viewer").trim().to_owned();
    let guesses: Vec<_> = (0..150).map(|n| format!("guess-{n}")).collect();

    let guessing = join_all(guesses.iter().map(|guess| host.status_for(guess)));
    let meanwhile = async {
        host.wait_for("slowing an address", 1).await;
        [host.status_for(ADMIN).await, host.status_for(&stored).await]
    };
    let (wrong, good) = tokio::join!(guessing, meanwhile);

    assert_eq!(good, [200, 200]);
    assert!(wrong.contains(&401) && wrong.contains(&429), "{wrong:?}");
    assert_eq!(host.status_for(VIEWER).await, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_api_serves_https_and_keeps_its_certificate_while_a_new_one_lacks_its_key() {
    let listen = format!("admin.listen = '127.0.0.1:{}'", free_port());
    let rig = Rig::new(&format!("{TLS}\n{listen}")).await;
    // The command line must trust the host's own certificate, which is not for its address.
    let own = Authority::new().sign("wharfage.example");
    rig.mount("tls", &[("tls.crt", &own.pem), ("tls.key", &own.key)]);
    let mut host = Host::spawn(rig.command("run")).await;
    assert_has(host.get("/live").await.1, "this port serves only https://");
    assert_has(rig.ok("token list"), "ops");

    let authority = mount_certificate(&rig);
    host.use_tls(&authority);
    wait_until("the new certificate", async || host.is_reachable().await).await;
    assert_has(
        host.wait_for_health("certificate", "healthy").await,
        "valid until",
    );
    rig.write("authority.pem", &authority);
    let remotely = format!("token list --url {} --token {ADMIN}", host.url);
    assert_has(rig.fails(&remotely), "is not trusted");
    rig.ok(&format!("{remotely} --ca-file authority.pem"));

    let expired = Certificate::expired("127.0.0.1");
    rig.mount(
        "tls",
        &[("tls.crt", &expired.pem), ("tls.key", &expired.key)],
    );
    host.wait_until_degraded_by("plugins", "the new certificate of admin.tls has expired")
        .await;
    assert_has(
        rig.run("check", "").stderr,
        "warning: the certificate of admin.tls expired at 2020-01-01",
    );

    rig.write("tls/tls.crt", own.pem);
    host.wait_until_degraded_by("plugins", "admin.tls cannot be used")
        .await;
    assert_has(
        rig.fails("check"),
        "the key does not belong to the certificate",
    );
    // The command line must not fall back on plain HTTP, which would show its token.
    assert_has(rig.fails("token list"), "the certificate of https://");
    rig.ok("token list --ca-file authority.pem");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_is_serving_from_when_it_is_first_ready_and_through_an_outage_of_the_broker() {
    let broker = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    let mut rig = Rig::new("").await;
    rig.env.push(("AMQP_URL", broker.url.clone()));
    broker.set_up(false);
    let host = Host::spawn(rig.command("run")).await;
    host.wait_for("not consuming", 1).await;
    assert_eq!(host.get("/serving").await.0, 503);
    broker.set_up(true);
    wait_until("the host to serve", async || {
        host.get("/serving").await.0 == 200
    })
    .await;

    broker.set_up(false);

    wait_until("the host to be unready", async || {
        host.get("/ready").await.0 == 503
    })
    .await;
    assert_eq!(host.get("/serving").await.0, 200);
    assert_eq!(host.get("/").await.0, 200);
}
