//! Tests of what a partner's token can see and do.

use std::collections::BTreeSet;

use crate::support::*;

const CONFIG: &str = "
    plugins.mine = { path = '${PLUGIN_DIR}/test_plugin.wasm', owner = 'ACME' }
    plugins.rival-plugin = { path = '${PLUGIN_DIR}/test_plugin.wasm', owner = 'RIVAL' }
    
    [[routes]]
    name = 'rival-route'
    queue = 'q'
    task_type = '*'
    handler = 'rival-plugin'
    track.key = ['/id']
    breaker.failures = 1

    [[routes]]
    name = 'own'
    queue = 'q'
    task_type = '*'
    handler = 'mine'
    track.key = ['/id']
";

/// The partner RIVAL has this many dead letters. No reply holds a number near this one by chance,
/// so such a number in a reply to ACME is a leak.
const RIVAL_LETTERS: usize = 37;

/// Makes a call with ACME's token, and returns the status and the reply.
async fn as_acme(host: &Host, call: &str, body: Value) -> (u16, Value) {
    let (status, text) = host.request(call, Some(ACME), body).await;
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

/// Returns every whole number in `json`, apart from durations, which can have any value.
fn numbers_in(json: &Value) -> Vec<u64> {
    match json {
        Value::Array(items) => items.iter().flat_map(numbers_in).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !name.starts_with("duration"))
            .flat_map(|(_, value)| numbers_in(value))
            .collect(),
        other => other.as_u64().into_iter().collect(),
    }
}

/// Checks that a reply holds neither RIVAL's name nor a count of its letters or trackers.
#[track_caller]
fn assert_reveals_nothing_of_rival(call: &str, reply: &Value) {
    // A refusal may repeat the name of the plugin that was asked for, and a preview repeats the
    // query in words.
    let query = call.split_once('?').unwrap_or_default().1.replace('=', " ");
    let text = reply
        .to_string()
        .replace(&format!("\"description\":\"{query}\""), "")
        .to_lowercase()
        .replace("no plugin \\\"rival-plugin", "");
    assert!(!text.contains("rival"), "{call}: {reply}");

    let revealing_counts = RIVAL_LETTERS as u64 - 3..=RIVAL_LETTERS as u64 + 2;
    for number in numbers_in(reply) {
        assert!(!revealing_counts.contains(&number), "{call}: {reply}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_lets_a_partner_see_or_change_what_belongs_to_another() {
    let rig = Rig::new(CONFIG).await;
    let host = rig.start().await;

    // RIVAL gets dead letters, logs, trackers, an open breaker, a pause and a running redrive.
    let task = |id: String, partner, reason| {
        json!({
            "id": id,
            "partner": partner,
            "log": [reason, 1],
            "fail": {"reason": reason},
        })
    };
    rig.send(
        (0..RIVAL_LETTERS).map(|n| task(format!("rival-{n}"), "RIVAL", "invalid rival secret")),
    )
    .await;
    host.wait_for("dead-lettered", RIVAL_LETTERS).await;
    rig.send([
        task("own".into(), "ACME", "invalid own"),
        task("theirs".into(), "RIVAL", "rival timeout"),
    ])
    .await;
    host.wait_for("dead-lettered", RIVAL_LETTERS + 1).await;
    let holds = format!("GET /api/queues/{}/holds", rig.queue);
    wait_until("the breaker", async || {
        host.api(&holds, Value::Null).await["breakers"][0]["partner"] == "RIVAL"
    })
    .await;
    host.api(
        &format!("POST /api/queues/{}/pause", rig.queue),
        json!({"route": "rival-route", "reason": "rival owes money"}),
    )
    .await;
    let redrive_id = host
        .api(
            &rig.dlq_call("POST redrives"),
            json!({"filter": {"partner": "RIVAL"}, "rate": "1/h", "maxMessages": 3}),
        )
        .await["id"]
        .take();
    let rival_letters = async || {
        host.api(
            &rig.dlq_call("GET messages?partner=RIVAL&order=newest"),
            Value::Null,
        )
        .await["messages"]
            .take()
    };
    wait_until("the job's first batch", async || {
        rival_letters().await.as_array().unwrap().len() == RIVAL_LETTERS - 1
    })
    .await;
    let before = rival_letters().await;
    let tracker = host
        .api("GET /api/trackers?partner=RIVAL", Value::Null)
        .await["trackers"][0]["id"]
        .take();
    let letter = before[0]["id"].as_str().unwrap();
    let group = before[0]["group"].as_str().unwrap();

    // ACME calls every route in the OpenAPI document. A GET is tried with each of these queries,
    // and any other method with each of these bodies. The two lists must be equally long.
    let queries = [
        "",
        "partner=RIVAL",
        "search=rival",
        "search=e",
        &format!("group={group}"),
        "plugin=rival-plugin",
        "route=rival-route",
        "key=rival-1",
        "task=rival-1",
        "refresh=true",
        "history=true",
        "offset=1",
    ];
    let bodies = [
        json!({"ids": [letter, tracker]}),
        json!({"startPosition": 0, "endPosition": 99}),
        json!({"confirm": true}),
        json!({"bodyText": "{}"}),
        json!({"headerName": "x-partner-code", "headerValue": "RIVAL"}),
        json!({"filter": {"partner": "RIVAL"}}),
        json!({"filter": {"group": group}}),
        json!({"version": "file", "ids": [letter]}),
        json!({"version": "file"}),
        json!({"route": "rival-route"}),
        json!({"partner": "RIVAL"}),
        json!({}),
    ];
    let document = host.api("GET /api/openapi.json", Value::Null).await;
    // This collects the last segment of each path that answers ACME with a 200.
    let mut allowed_routes = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let id = if path.contains("redrives") {
            redrive_id.as_str().unwrap()
        } else if path.contains("tasks") {
            // The refusal repeats this id, so it does not have RIVAL's name in it.
            "theirs"
        } else {
            letter
        };
        let plugins: &[&str] = if path.contains("{plugin}") {
            &["rival-plugin", "mine"]
        } else {
            &["mine"]
        };
        for method in methods.as_object().unwrap().keys() {
            for &plugin in plugins {
                let route = format!("{} {path}", method.to_uppercase())
                    .replace("{queue}", &rig.queue)
                    .replace("{id}", id)
                    .replace("{plugin}", plugin);
                let names_rivals_resource = route.contains("rival-plugin") || path.contains("{id}");
                for (query, body) in queries.iter().zip(&bodies) {
                    let call = if method == "get" {
                        format!("{route}?{query}")
                    } else {
                        route.clone()
                    };
                    let body = if method == "get" {
                        Value::Null
                    } else {
                        body.clone()
                    };
                    let (status, reply) = as_acme(&host, &call, body).await;
                    assert_reveals_nothing_of_rival(&call, &reply);
                    if status == 200 {
                        assert!(!names_rivals_resource, "{call}: {reply}");
                        allowed_routes.insert(path.rsplit('/').next().unwrap().to_owned());
                    }
                }
            }
        }
    }

    let expected = "configuration counts groups holds keys live logs messages overview plugins \
                    preview queues ready redrives retry retryAll retryByHeader serving sign-in \
                    sign-out stats tasks trackers trial waiting {plugin}";
    assert_eq!(Vec::from_iter(allowed_routes).join(" "), expected);

    // None of those calls changed anything that belongs to RIVAL.
    assert_eq!(pluck(&rival_letters().await, "/id"), pluck(&before, "/id"));
    assert_eq!(
        host.api(
            &rig.dlq_call(&format!("GET redrives/{}", redrive_id.as_str().unwrap())),
            Value::Null
        )
        .await["state"],
        "running"
    );
    assert_eq!(
        host.api(&holds, Value::Null).await["pauses"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        host.api("GET /api/trackers?partner=RIVAL", Value::Null)
            .await["total"],
        RIVAL_LETTERS + 1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_sees_its_own_and_cannot_edit_a_letter_into_anothers() {
    let rig = Rig::new(CONFIG).await;
    let host = rig.start().await;
    rig.send(
        [("RIVAL", 1), ("RIVAL", 2), ("ACME", 3)].map(
            |(partner, id)| json!({"id": id, "partner": partner, "fail": {"reason": "invalid"}}),
        ),
    )
    .await;
    host.wait_for("dead-lettered", 3).await;
    let get = async |call: &str| as_acme(&host, call, Value::Null).await.1;

    let list = get(&rig.dlq_call("GET messages")).await;
    let stats = get(&rig.dlq_call("GET stats")).await;
    assert_eq!(list["total"], 1);
    assert_eq!(stats["dlq"]["messageCount"], 1);
    assert_eq!(stats["categories"]["validation"], 1);
    assert_eq!(stats["trackers"]["failed"], 1);
    // Positions and the work queue's figures would reveal how many messages other partners have.
    assert!(list["messages"][0]["position"].is_null());
    assert!(stats["recentFailures"][0]["position"].is_null());
    assert!(stats["work"].is_null());
    assert_eq!(
        pluck(&get(&rig.dlq_call("GET groups")).await["groups"], "/count"),
        [1]
    );
    assert_eq!(pluck(&get("GET /api/logs").await["lines"], "/task"), ["3"]);
    assert_eq!(
        pluck(&get("GET /api/plugins").await["plugins"], "/name"),
        ["mine"]
    );

    let edit = rig.dlq_call(&format!(
        "POST messages/{}/edit",
        list["messages"][0]["id"].as_str().unwrap()
    ));
    for body in [
        r#"{"partner": "RIVAL"}"#,
        r#"{"partner": "ACME", "partner": "RIVAL"}"#,
        "{}",
        "ACME",
    ] {
        assert_eq!(
            as_acme(&host, &edit, json!({"bodyText": body})).await.0,
            403,
            "{body}"
        );
    }
    assert!(rig.archive_files().is_empty());
    let own_edit = json!({"taskInfo": {"type": "TEST", "id": 3, "partner": "ACME"}});
    let (_, reply) = as_acme(&host, &edit, own_edit).await;
    assert_eq!(reply["retriedCount"], 1);
    assert_eq!(host.wait_for("done", 1).await[0]["partner"], "ACME");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partners_token_closes_health_and_metrics_and_a_token_names_a_partner_only_in_that_role()
{
    let rig = Rig::new("").await;
    let config = std::fs::read_to_string(rig.path("wharfage.toml")).unwrap();
    rig.write("wharfage.toml", config.replace("open_status = true", ""));
    let host = rig.start().await;
    for call in ["GET /api/health", "GET /metrics"] {
        let status = async |token| host.request(call, token, Value::Null).await.0;
        assert_eq!(status(None).await, 401);
        assert_eq!(status(Some(ACME)).await, 403);
        assert_eq!(status(Some(VIEWER)).await, 200);
    }
    for (token, words) in [
        ("role = 'partner'", "has no `partner`"),
        (
            "role = 'admin', partner = 'A'",
            "would not limit this token",
        ),
    ] {
        rig.configure(&format!(
            "admin.tokens = [{{ name = 'n', token = 't', {token} }}]"
        ));
        assert_has(rig.fails("check"), words);
    }
}
