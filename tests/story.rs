//! One long scenario. A partner's API goes down, and then its plugin breaks. The other partners are
//! not affected, and the partner repairs its plugin with no help from an operator.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_rides_out_an_outage_and_then_ships_and_proves_a_fix_and_drains_its_backlog() {
    let web = MockHttpServer::start().await;
    let mut rig = Rig::new(&format!(
        "mail = {{ smtp_url = '{}', from = 'wharfage@example.com' }}
         queues.q.retry = {{ delays = ['200ms', '1s'], max_attempts = 5 }}

         [alerts]
         to = ['${{Q}}@example.com']
         interval = '200ms'
         warning = 40
         critical = 1000

         [plugins.acme]
         path = '${{PLUGIN_DIR}}/test_plugin.wasm'
         owner = 'ACME'
         allow.http = ['{}']

         [[routes]]
         name = 'acme'
         queue = 'q'
         task_type = 'TEST'
         handler = 'acme'
         breaker = {{ failures = 3, probe_every = '200ms' }}

         [[routes]]
         name = 'others'
         queue = 'q'
         task_type = 'TEST'
         handler = 'test'",
        required_env("WHARFAGE_TEST_SMTP_URL"),
        web.url
    ))
    .await;
    let host = rig.start_for_commands().await;
    // Every command below runs with the partner's own token.
    rig.env.push(("WHARFAGE_TOKEN", ACME.into()));
    let done = |partner: &str| {
        host.events("done")
            .into_iter()
            .filter(|event| event["partner"] == partner)
            .collect::<Vec<_>>()
    };
    let with_other_partners_task = |task: Value| [task, json!({"partner": "OTHER"})];

    // ACME's API goes down. Its breaker opens and holds its tasks, while the other tasks flow.
    web.answer("/api", 503, &[], "");
    let calls_api = json!({"partner": "ACME", "calls": [{"fetch": format!("{}/api", web.url)}]});
    rig.send((0..30).flat_map(|_| with_other_partners_task(calls_api.clone())))
        .await;
    wait_until("the others' tasks", async || done("OTHER").len() == 30).await;
    assert_has(
        mails_to(rig.tag(), 1).await[0]["Subject"].to_string(),
        "Breaker open: ACME on route acme",
    );
    assert_has(rig.ok("holds q"), "breaker open");
    web.answer_from_now("/api", 200);
    wait_until("the held tasks", async || done("ACME").len() == 30).await;
    // Only the three failures that opened the breaker cost an attempt.
    let failed_attempts: u64 = done("ACME")
        .iter()
        .map(|event| event["attempt"].as_u64().unwrap() - 1)
        .sum();
    assert_eq!(failed_attempts, 3);

    // ACME's plugin cannot parse 41 tasks. One more of its tasks is invalid in any version.
    let broken = |n| {
        json!({
            "partner": "ACME",
            "fail": {"reason": format!("cannot parse log_{n}"), "versions": [0]},
        })
    };
    rig.send(
        (0..41)
            .map(broken)
            .chain([json!({"partner": "ACME", "fail": {"reason": "invalid for good"}})])
            .flat_map(with_other_partners_task),
    )
    .await;
    rig.send([json!({"partner": "OTHER", "fail": {"reason": "invalid, and not ACME's business"}})])
        .await;
    host.wait_for("dead-lettered", 43).await;
    // ACME sees only its own dead letters.
    let groups = rig.json("dlq groups q")["groups"].take();
    assert_eq!(pluck(&groups, "/count"), [41, 1]);
    assert_eq!(
        pluck(&groups, "/pattern"),
        ["cannot parse #", "invalid for good"]
    );
    assert!(
        mails_to(rig.tag(), 2)
            .await
            .iter()
            .any(|mail| mail["Text"].to_string().contains("of TEST, ACME, acme"))
    );

    // ACME uploads a fix, tries it on the dead letters, releases it and redrives the letters.
    rig.write("fix.wasm", test_plugin(1));
    rig.ok("plugin push acme fix.wasm");
    assert_has(rig.ok("plugin trial acme"), "41 of 42 would succeed");
    rig.ok("plugin promote acme --canary 50%");
    rig.send((0..10).map(|_| json!({"partner": "ACME"}))).await;
    wait_until("the canary's runs", async || {
        host.api("GET /api/plugins/acme", Value::Null).await["canary"]["runs"] == 5
    })
    .await;
    rig.ok("plugin promote acme");
    let redrive = format!(
        "redrive start q --group {} --rate 100/s --wait",
        groups[0]["id"].as_str().unwrap()
    );
    assert_has(rig.ok(&redrive), "finished: 41 of 41 succeeded");

    rig.amqp.wait_for_depth(&rig.dlq, 2).await;
    // The other partner's good tasks all succeeded at once, and no operator had to reload the host.
    let first_attempts = done("OTHER")
        .iter()
        .filter(|event| event["attempt"] == 1)
        .count();
    assert_eq!(first_attempts, 30 + 42);
    for event in host.events("held") {
        assert_eq!(event["partner"], "ACME");
    }
    assert!(host.events("reloaded").is_empty());
}
