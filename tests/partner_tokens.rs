//! What a partner's token can see and do.

use crate::support::*;

const CONFIG: &str = "
    plugins.mine = { path = '${PLUGIN_DIR}/test_plugin.wasm', owner = 'ACME' }
    plugins.rival-plugin = { path = '${PLUGIN_DIR}/test_plugin.wasm', owner = 'RIVAL' }
    routes = [
      { name = 'rival-route', queue = 'q', task_type = '*', handler = 'rival-plugin', track.key = ['/id'], breaker.failures = 1 },
      { name = 'own', queue = 'q', task_type = '*', handler = 'mine', track.key = ['/id'] },
    ]
";
/// A number that no reply has by chance.
const RIVALS: usize = 37;

async fn as_acme(host: &Host, call: &str, body: Value) -> (u16, Value) {
    let (status, text) = host.request(call, Some(ACME), body).await;
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

fn numbers(json: &Value) -> Vec<u64> {
    match json {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !name.starts_with("duration"))
            .flat_map(|(_, value)| numbers(value))
            .collect(),
        other => other.as_u64().into_iter().collect(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_gives_a_partner_anything_of_anothers_or_lets_it_change_that() {
    let rig = Rig::new(CONFIG).await;
    let host = rig.start().await;
    let task = |id: String, partner, reason| json!({"id": id, "partner": partner, "log": [reason, 1], "fail": {"reason": reason}});
    rig.send((0..RIVALS).map(|n| task(format!("rival-{n}"), "RIVAL", "invalid rival secret")))
        .await;
    host.wait_for("dead-lettered", RIVALS).await;
    rig.send([
        task("own".into(), "ACME", "invalid own"),
        task("rival-x".into(), "RIVAL", "rival timeout"),
    ])
    .await;
    host.wait_for("dead-lettered", RIVALS + 1).await;
    let holds = format!("GET /api/queues/{}/holds", rig.queue);
    until("the breaker", async || {
        host.api(&holds, Value::Null).await["breakers"][0]["partner"] == "RIVAL"
    })
    .await;
    host.api(
        &format!("POST /api/queues/{}/pause", rig.queue),
        json!({"route": "rival-route", "reason": "rival owes money"}),
    )
    .await;
    let job = host
        .api(
            &rig.on_dlq("POST redrives"),
            json!({"filter": {"partner": "RIVAL"}, "rate": "1/h", "maxMessages": 3}),
        )
        .await["id"]
        .take();
    let rivals = async || {
        host.api(
            &rig.on_dlq("GET messages?partner=RIVAL&order=newest"),
            Value::Null,
        )
        .await["messages"]
            .take()
    };
    until("the job's first batch", async || {
        rivals().await.as_array().unwrap().len() == RIVALS - 2
    })
    .await;
    let (before, tracker) = (
        rivals().await,
        host.api("GET /api/trackers?partner=RIVAL", Value::Null)
            .await["trackers"][0]["id"]
            .take(),
    );
    let (letter, group) = (
        before[0]["id"].as_str().unwrap(),
        before[0]["group"].as_str().unwrap(),
    );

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
    let (document, mut let_in) = (
        host.api("GET /api/openapi.json", Value::Null).await,
        std::collections::BTreeSet::new(),
    );
    for (path, methods) in document["paths"].as_object().unwrap() {
        let id = if path.contains("redrives") {
            job.as_str().unwrap()
        } else {
            letter
        };
        for (method, plugin) in methods
            .as_object()
            .unwrap()
            .keys()
            .flat_map(|method| [(method, "rival-plugin"), (method, "mine")])
        {
            let call = format!("{} {path}", method.to_uppercase());
            let filled = call
                .replace("{queue}", &rig.queue)
                .replace("{id}", id)
                .replace("{plugin}", plugin);
            for (query, body) in queries
                .iter()
                .zip(&bodies)
                .filter(|_| plugin == "mine" || path.contains("{plugin}"))
            {
                let (call_with, body) = if method == "get" {
                    (format!("{filled}?{query}"), Value::Null)
                } else {
                    (filled.clone(), body.clone())
                };
                let (status, reply) = as_acme(&host, &call_with, body).await;
                // A refusal may repeat what was asked for.
                let told = reply
                    .to_string()
                    .to_lowercase()
                    .replace("no plugin \\\"rival-plugin", "");
                assert!(!told.contains("rival"), "{call_with}: {reply}");
                assert!(
                    !numbers(&reply)
                        .iter()
                        .any(|n| (RIVALS as u64 - 3..=RIVALS as u64 + 2).contains(n)),
                    "{call_with}: {reply}"
                );
                assert!(
                    status != 200 || !(filled.contains("rival-plugin") || path.contains("{id}")),
                    "{call_with}: {reply}"
                );
                let_in.extend((status == 200).then(|| call.rsplit('/').next().unwrap().to_owned()));
            }
        }
    }

    let expected = "groups holds live logs messages plugins queues ready redrives retry retryAll retryByHeader stats trackers trial {plugin}";
    assert_eq!(Vec::from_iter(let_in).join(" "), expected);
    assert_eq!(each(&rivals().await, "/id"), each(&before, "/id"));
    assert_eq!(
        host.api(
            &rig.on_dlq(&format!("GET redrives/{}", job.as_str().unwrap())),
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
        RIVALS + 1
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

    let (list, stats) = (
        get(&rig.on_dlq("GET messages")).await,
        get(&rig.on_dlq("GET stats")).await,
    );
    assert_eq!(
        [
            &list["total"],
            &stats["dlq"]["messageCount"],
            &stats["categories"]["validation"],
            &stats["trackers"]["failed"]
        ],
        [1; 4]
    );
    assert!(
        [
            &list["messages"][0]["position"],
            &stats["recentFailures"][0]["position"],
            &stats["work"]
        ]
        .iter()
        .all(|hidden| hidden.is_null())
    );
    assert_eq!(
        each(&get(&rig.on_dlq("GET groups")).await["groups"], "/count"),
        [1]
    );
    assert_eq!(each(&get("GET /api/logs").await["lines"], "/task"), ["3"]);
    assert_eq!(
        each(&get("GET /api/plugins").await["plugins"], "/name"),
        ["mine"]
    );

    let edit = rig.on_dlq(&format!(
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
    assert_eq!(
        as_acme(
            &host,
            &edit,
            json!({"taskInfo": {"type": "TEST", "id": 3, "partner": "ACME"}})
        )
        .await
        .1["retriedCount"],
        1
    );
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
        assert_eq!(
            [
                status(None).await,
                status(Some(ACME)).await,
                status(Some(VIEWER)).await
            ],
            [401, 403, 200]
        );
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
