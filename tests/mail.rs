//! Tests of the host's connections to the mail server.

use crate::support::*;

const MAIL_CONFIG: &str = "
    mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
    plugins.test.allow.mail = ['*@example.com']
";

async fn rig(smtp_url: &str, overlay: &str) -> Rig {
    let mut rig = Rig::new("").await;
    rig.configure_over(&[MAIL_CONFIG, overlay]);
    rig.env.push(("SMTP", smtp_url.to_owned()));
    rig
}

/// Returns a task that sends one mail to `mailbox` at example.com. All such tasks share a key.
fn mail_task(mailbox: &str, subject: impl ToString) -> Value {
    json!({"key": 1, "calls": [{"mail": [format!("{mailbox}@example.com"), subject.to_string()]}]})
}

#[tokio::test(flavor = "multi_thread")]
async fn many_mails_share_as_many_connections_as_are_allowed() {
    for (setting, allowed) in [("", 3), ("mail.connections = 1", 1)] {
        let smtp = Proxy::to(&required_env("WHARFAGE_TEST_SMTP_URL")).await;
        let rig = rig(&smtp.url, setting).await;
        let host = rig.start().await;
        rig.send((0..40).map(|n| mail_task(&rig.queue, n))).await;
        host.wait_for("done", 40).await;
        let connections = smtp.connections();
        assert!(connections.max_concurrent <= allowed, "{connections:?}");
        // On a busy machine, a connection may be closed as idle and opened again.
        assert!(connections.total < 10, "{connections:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_the_mail_server_has_closed_costs_no_attempt() {
    let smtp = Proxy::to(&required_env("WHARFAGE_TEST_SMTP_URL")).await;
    let rig = rig(&smtp.url, "").await;
    let host = rig.start().await;
    rig.send([mail_task(&rig.queue, "before")]).await;
    host.wait_for("done", 1).await;

    // The proxy cuts the connection that the host has kept open.
    smtp.set_up(false);
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    smtp.set_up(true);
    rig.send([mail_task(&rig.queue, "after")]).await;
    assert_eq!(mails_to(&rig.queue, 2).await.len(), 2);
    assert_eq!(host.events("retrying").len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mail_that_is_refused_for_good_is_a_dead_letter_at_once() {
    let rig = rig(&required_env("WHARFAGE_TEST_SMTP_URL"), "").await;
    let host = rig.start().await;
    // The tests' mail server refuses this address with a 550.
    rig.send([mail_task("closed=mailbox", "Hello")]).await;
    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(letter.category_and_code(), "validation host.outbox");
    assert_eq!(host.events("run ").len(), 1);
    assert_has(letter.reason(), "550");
    assert_has(letter.reason(), "to closed=mailbox@example.com");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tracked_task_whose_mail_outlasts_its_lease_is_not_run_again() {
    let smtp = Proxy::to(&required_env("WHARFAGE_TEST_SMTP_URL")).await;
    let overlay = "
        plugins.test.timeout = '2s'
        routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/key'] }]
    ";
    let rig = rig(&smtp.url, overlay).await;
    let host = rig.start().await;
    smtp.stall();
    rig.send([mail_task(&rig.queue, "once"), mail_task(&rig.queue, "once")])
        .await;
    wait_until("the mail to be under way", async || {
        smtp.connections().total > 0
    })
    .await;
    // This outlasts the first lease, which covers the plugin's timeout and 5 s more.
    tokio::time::sleep(std::time::Duration::from_secs(8)).await;
    assert_eq!(smtp.connections().total, 1);

    smtp.set_up(true);
    host.wait_for("duplicate", 1).await;
    assert_eq!(mails_to(&rig.queue, 1).await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_certificate_is_trusted_no_other_is_and_a_wrong_password_is_retried() {
    let mut rig = rig(
        "",
        "mail.ca_file = 'trusted.pem'\nalerts.to = ['ops@example.com']",
    )
    .await;
    let certificate = Certificate::self_signed("mail", &["127.0.0.1"]);
    rig.write("server.pem", &certificate.pem);
    rig.write("key.pem", &certificate.key);
    for (requirement, scheme) in [
        ("MP_SMTP_REQUIRE_TLS", "smtps"),
        ("MP_SMTP_REQUIRE_STARTTLS", "smtp"),
    ] {
        let server = PrivateServer::mailpit(&[
            (
                "MP_SMTP_TLS_CERT",
                rig.path("server.pem").display().to_string(),
            ),
            ("MP_SMTP_TLS_KEY", rig.path("key.pem").display().to_string()),
            ("MP_SMTP_AUTH", "ops:p@ss".to_owned()),
            (requirement, "true".to_owned()),
        ])
        .await;
        rig.env.push((
            "SMTP",
            format!("{scheme}://ops:p%40ss@127.0.0.1:{}", server.port),
        ));
        // At first the host trusts a different certificate for the same name.
        rig.write(
            "trusted.pem",
            Certificate::self_signed("mail", &["127.0.0.1"]).pem,
        );
        assert_has(rig.fails("alerts test"), "invalid peer certificate");
        rig.write("trusted.pem", &certificate.pem);
        rig.ok("alerts test");

        rig.env.push((
            "SMTP",
            format!("{scheme}://ops:wrong@127.0.0.1:{}", server.port),
        ));
        let _host = rig.start().await;
        rig.send([mail_task("anyone", "Hello")]).await;
        assert_eq!(
            rig.amqp.take_one(&rig.dlq).await.category_and_code(),
            "infrastructure host.outbox"
        );
    }
}
