//! What deploy/ takes for granted about the host. .ci/lint-deploy checks the files' own formats.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::support::*;

const DEPLOYMENT: &str = "kubernetes/base/deployment.yaml";

/// Each configuration, the file that stops its host, and what comes before the seconds that it allows.
const FORMS: [(&str, &str, &str); 3] = [
    (
        "compose/config/wharfage.toml",
        "compose/compose.yaml",
        "stop_grace_period: ",
    ),
    (
        "kubernetes/base/wharfage.toml",
        DEPLOYMENT,
        "terminationGracePeriodSeconds: ",
    ),
    (
        "systemd/wharfage.toml",
        "systemd/wharfage.service",
        "TimeoutStopSec=",
    ),
];

/// Prometheus adds these as it scrapes.
const TARGET_LABELS: [&str; 4] = ["instance", "job", "namespace", "pod"];

/// For each metric, the values of each of its labels.
type Served = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

fn read(file: &str) -> String {
    std::fs::read_to_string(root().join("deploy").join(file)).unwrap()
}

/// The text after each `start`.
fn after<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    text.match_indices(start)
        .map(|(at, _)| &text[at + start.len()..])
        .collect()
}

fn before<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or(text, |(start, _)| start)
}

/// The name that `text` starts with, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(text.len()),
    )
}

/// The labels and values of the `{...}` that `text` starts with, if it does.
fn pairs(text: &str) -> Vec<(&str, &str)> {
    let Some(inside) = text.strip_prefix('{') else {
        return Vec::new();
    };
    let written = before(inside, "}")
        .split(',')
        .filter(|pair| !pair.is_empty());
    written
        .map(|pair| (split_name(pair.trim()).0, pair.split('"').nth(1).unwrap()))
        .collect()
}

fn parse_metrics(text: &str) -> Served {
    let mut served = Served::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (metric, rest) = split_name(line);
        let labels = served.entry(metric.to_owned()).or_default();
        for (label, value) in pairs(rest) {
            labels
                .entry(label.to_owned())
                .or_default()
                .insert(value.to_owned());
        }
    }
    served
}

/// Each query of the rules, the dashboard and the scaler, with the text that shows its labels.
fn queries() -> Vec<String> {
    let mut queries: Vec<_> = read("prometheus/rules.yml")
        .split("- alert:")
        .skip(1)
        .map(str::to_owned)
        .collect();
    queries.push(read("kubernetes/autoscaled/scaler.yaml"));
    let dashboard: Value = serde_json::from_str(&read("grafana/dashboard.json")).unwrap();
    for target in each(&dashboard["panels"], "/targets")
        .iter()
        .flat_map(|targets| each(targets, ""))
    {
        let legend = target["legendFormat"]
            .as_str()
            .unwrap_or_default()
            .replace("{{", "$labels.");
        queries.push(format!("{} {legend}", target["expr"].as_str().unwrap()));
    }
    for query in each(&dashboard["templating"]["list"], "/query") {
        // label_values(SELECTOR, LABEL)
        queries.extend(
            query
                .as_str()
                .unwrap()
                .rsplit_once(", ")
                .map(|(of, label)| format!("{of} by ({label}")),
        );
    }
    queries
}

/// The metrics, labels and labels' values that `query` names and the host does not serve.
fn unserved(query: &str, served: &Served) -> Vec<String> {
    let (mut missing, mut known) = (Vec::new(), BTreeSet::from(TARGET_LABELS));
    for rest in after(query, "wharfage_") {
        let (name, rest) = split_name(rest);
        let Some(labels) = served.get(&format!("wharfage_{name}")) else {
            missing.push(format!("wharfage_{name}"));
            continue;
        };
        known.extend(labels.keys().map(String::as_str));
        for (label, values) in pairs(rest)
            .into_iter()
            .filter(|(label, _)| !TARGET_LABELS.contains(label))
        {
            for value in values.split('|') {
                let is_any = value.is_empty() || value.starts_with('$');
                if !labels
                    .get(label)
                    .is_some_and(|seen| is_any || seen.contains(value))
                {
                    missing.push(format!("wharfage_{name}{{{label}={value}}}"));
                }
            }
        }
    }
    let lists = [" by (", " without (", " on ("]
        .into_iter()
        .flat_map(|start| after(query, start));
    let grouped = lists.flat_map(|list| before(list, ")").split(", "));
    let shown = after(query, "$labels.")
        .into_iter()
        .map(|rest| split_name(rest).0);
    missing.extend(
        grouped
            .chain(shown)
            .filter(|label| !known.contains(label))
            .map(str::to_owned),
    );
    missing
}

/// With the examples in its comments taken up, as those comments say.
fn filled_in(config: &str) -> String {
    let lines = config
        .lines()
        .filter(|line| *line != "consume = false")
        .map(|line| match line.strip_prefix("# ") {
            Some(example) if example.ends_with(".wasm\"") => {
                "path = '${PLUGIN_DIR}/test_plugin.wasm'"
            }
            Some(example) if example.starts_with('[') || example.contains(" = ") => example,
            _ => line,
        });
    lines.collect::<Vec<_>>().join("\n")
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rules_the_dashboard_and_the_scaler_use_only_what_a_host_serves() {
    // Some series begin with their first event: here a denied call, a mail that fails and an archive file.
    let mut rig = Rig::new(
        "mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
        alerts = { to = ['ops@example.com'], warning = 1, interval = '1s' }
        categories.junk = { patterns = ['junk'], action = 'archive' }
        routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', breaker.failures = 100 }]",
    )
    .await;
    rig.env
        .push(("SMTP", format!("smtp://127.0.0.1:{}", free_port())));
    let host = rig.start().await;
    rig.send([
        json!({"calls": [{"get": "key"}]}),
        json!({"fail": {"reason": "junk"}}),
    ])
    .await;

    let served = eventually("a series of every metric", async || {
        let text = host.get("/metrics").await.1;
        let late = [
            "wharfage_alerts_total{",
            "wharfage_archived_total{",
            "wharfage_open_breakers{",
            "role=\"wait\"",
            "role=\"archive\"",
        ];
        late.iter()
            .all(|series| text.contains(*series))
            .then(|| parse_metrics(&text))
    })
    .await;

    let queries = queries();
    assert!(queries.len() > 30);
    for query in queries {
        let missing = unserved(&query, &served);
        assert!(
            missing.is_empty(),
            "the host serves no {missing:?}, for:\n{query}"
        );
    }
    let wrong = r#"sum by (role) (wharfage_gone + wharfage_messages_total{outcome=~"done|lost", to="x"}) $labels.kind"#;
    assert_eq!(
        unserved(wrong, &served),
        [
            "wharfage_gone",
            "wharfage_messages_total{outcome=lost}",
            "wharfage_messages_total{to=x}",
            "role",
            "kind"
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_configuration_is_sound_as_it_ships_and_with_its_examples_filled_in() {
    let mut rig = Rig::new("").await;
    rig.env.extend([
        ("ADMIN_TOKEN", ADMIN.to_owned()),
        ("SMTP_URL", from_script("WHARFAGE_TEST_SMTP_URL")),
        ("STORE_URL", from_script("WHARFAGE_TEST_POSTGRES_URL")),
    ]);

    for (file, ..) in FORMS {
        for (config, counts) in [
            (read(file), "0 routes, 0 plugins"),
            (filled_in(&read(file)), "1 route, 1 plugin"),
        ] {
            rig.write("wharfage.toml", config);
            let ran = rig.run("check", "");
            assert!(
                ran.ok && ran.stderr.is_empty() && ran.stdout.contains(counts),
                "{file}: {ran:#?}"
            );
        }
    }
}

#[test]
fn each_grace_period_outlasts_the_drain() {
    for (config, file, key) in FORMS {
        let config: toml::Table = read(config).parse().unwrap();
        let drain = humantime::parse_duration(config["limits"]["drain"].as_str().unwrap()).unwrap();
        // In the Compose file the host's service is the first.
        let seconds: u64 = split_name(after(&read(file), key)[0])
            .0
            .trim_end_matches('s')
            .parse()
            .unwrap();

        // After the drain the host still writes its trackers, closes its connections and exports its spans.
        assert!(
            Duration::from_secs(seconds) >= drain + Duration::from_secs(10),
            "{file} allows {seconds} s"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_probes_and_the_scrape_ask_for_routes_that_need_no_token() {
    let rig = Rig::new("").await;
    let host = rig.start().await;

    for (file, section, start, route) in [
        (DEPLOYMENT, "livenessProbe:", "path: ", "/live"),
        (DEPLOYMENT, "readinessProbe:", "path: ", "/ready"),
        (
            "kubernetes/autoscaled/pod-monitor.yaml",
            "podMetricsEndpoints:",
            "path: ",
            "/metrics",
        ),
        (
            "Dockerfile",
            "HEALTHCHECK",
            "http://127.0.0.1:4100",
            "/ready",
        ),
    ] {
        let text = read(file);
        let written = after(after(&text, section)[0], start)[0];
        assert_eq!(written.split(['\n', '"']).next(), Some(route), "{file}");
        assert_eq!(host.get(route).await.0, 200, "{route}");
    }
    assert_has(read("Dockerfile"), "WHARFAGE_LISTEN=0.0.0.0:4100\n");
    assert_has(read(DEPLOYMENT), "containerPort: 4100\n");
}
