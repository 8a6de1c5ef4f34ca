//! Tests of how the commands respond to a newcomer's mistakes.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn commands_reach_a_host_past_a_broken_or_missing_configuration_and_say_what_they_lack() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let address = host.url.strip_prefix("http://").unwrap();
    let valid_config = std::fs::read_to_string(rig.path("wharfage.toml")).unwrap();

    // An unknown key gives only a warning.
    rig.write("wharfage.toml", format!("bogus = 1\n{valid_config}"));
    let paused = rig.run("pause q", "");
    assert_has(paused.stdout, "paused queue");
    assert_has(
        paused.stderr,
        "warning: the configuration has errors: wharfage.toml:1: unknown key bogus",
    );
    // Without WHARFAGE_URL, a command takes the host's address from the broken configuration.
    let url_variable = rig.env.pop().unwrap();
    let with_address = valid_config.replace("127.0.0.1:0", address);
    rig.write("wharfage.toml", format!("bogus = 1\n{with_address}"));
    assert_has(rig.ok("holds q"), "paused");
    rig.write("wharfage.toml", valid_config.replace("listen =", "lisen ="));
    assert_has(
        rig.fails("resume q"),
        "did you mean `listen`?; or with --url",
    );
    // With WHARFAGE_URL set again, the command needs the configuration only for its token.
    rig.env.push(url_variable);
    rig.write("wharfage.toml", "[oops");
    assert_has(
        rig.fails("resume q"),
        "with --url and --token, this command needs no configuration",
    );
    rig.write("wharfage.toml", valid_config.replace(ADMIN, "changed"));
    assert_has(rig.fails("resume q"), "of wharfage.toml. http://127.0.0.1");

    // With no configuration at all, the commands say which option they need.
    std::fs::remove_file(rig.path("wharfage.toml")).unwrap();
    assert_has(rig.ok("health"), "broker");
    assert_has(rig.fails("resume q"), "needs a token: give --token");
    assert_has(rig.ok(&format!("resume q --token {ADMIN}")), "resumed");
    assert_has(
        rig.fails(&format!("health --url {address}")),
        "write it as http://",
    );
    assert_has(rig.fails("plugin push test.wasm"), "name the plugin first");
    rig.env
        .push(("WHARFAGE_URL", format!("http://127.0.0.1:{}", free_port())));
    assert_has(
        rig.fails("health"),
        "Connection refused (os error 111); is `wharfage run` up?",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_misspelt_partner_or_filter_and_a_cut_list_are_pointed_out() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    rig.send(
        ["A", "B", "C"]
            .map(|code| json!({"partner": "SKY", "fail": {"reason": "invalid", "code": code}})),
    )
    .await;
    host.wait_for("dead-lettered", 3).await;

    for list in ["list", "groups"] {
        assert_eq!(
            rig.ok(&format!("dlq {list} q --category validaton")),
            "no dead letters that match\n"
        );
    }
    assert_has(rig.fails("dlq retry q --position 500"), "no letter there");
    assert_has(
        rig.fails("redrive start q --max 1 --wait"),
        "not every letter succeeded",
    );
    assert_has(rig.ok("pause q --partner sky"), "does not hold partner SKY");
    assert_has(rig.ok("pause q --partner SYK"), "has not seen it lately");
    assert!(
        rig.ok("pause q --partner SKY")
            .ends_with("becomes a dead letter\n")
    );

    let id = rig.json("dlq list q")["messages"][0]["id"].take();
    rig.ok(&format!("dlq archive q {}", id.as_str().unwrap()));
    for list in ["audit", "archive list", "dlq groups q", "logs"] {
        assert_has(
            rig.ok(&format!("{list} --limit 1")),
            "there may be more than these 1",
        );
        assert!(!rig.ok(list).contains("may be more"), "{list}");
    }
    assert_eq!(
        rig.json("audit --offset 1")["entries"][0],
        rig.json("audit")["entries"][1]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_comes_out_as_it_went_in_and_an_edit_that_no_route_takes_changes_nothing() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let bodies = [
        &br#"{"type": "TSET", "n": 1.10}"#[..],
        b"\xff\0",
        b"text\r\n",
        &[b'x'; 70_000],
    ];
    for (sent, body) in bodies.iter().enumerate() {
        rig.amqp.publish(&rig.queue, [body]).await;
        host.wait_for("dead-lettered", sent + 1).await;
    }
    let letters = rig.json("dlq list q")["messages"].take();
    // Each body has a different length, which identifies its letter.
    let id_of = |body: &[u8]| {
        let letter = letters
            .as_array()
            .unwrap()
            .iter()
            .find(|letter| letter["bodySize"] == body.len());
        letter.unwrap()["id"].as_str().unwrap()
    };

    for body in &bodies {
        let show = format!("dlq show q {} --body", id_of(body));
        let output = rig.command(&show).output().unwrap();
        assert_eq!(output.stdout, *body);
    }
    let refused = rig.run(
        &format!("dlq edit q {}", id_of(bodies[0])),
        r#"{"type": "TETS"}"#,
    );
    assert_has(
        refused.stderr,
        "left as it is, since the edited one would fail at once: no route for task type",
    );
    assert_eq!(rig.archive_files().len(), 0);
    assert_eq!(rig.json("dlq list q --refresh")["messages"], letters);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_that_only_another_process_has_seen_is_paused_without_a_doubt() {
    let mut rig = Rig::new("").await;
    let mut host = rig.start().await;
    rig.send([json!({"partner": "GLOBEX"})]).await;
    host.wait_for("done", 1).await;
    host.stop().await;

    let _host = rig.start_for_commands().await;
    let reply = rig.ok("pause q --partner GLOBEX");
    assert!(reply.ends_with("becomes a dead letter\n"), "{reply}");
}
