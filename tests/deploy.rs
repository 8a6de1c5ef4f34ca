//! Tests of what the files in deploy/ assume about the host. .ci/lint-deploy checks the formats of
//! those files.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::support::*;

const DEPLOYMENT: &str = "kubernetes/base/deployment.yaml";

/// One way to deploy the host. Its paths are relative to deploy/.
struct Platform {
    /// The host's configuration file.
    config: &'static str,
    /// The file that says how long the host may take to stop.
    service_file: &'static str,
    /// The text in `service_file` that comes just before that number of seconds.
    grace_period_key: &'static str,
}

const PLATFORMS: [Platform; 4] = [
    Platform {
        config: "kubernetes/production/wharfage.toml",
        service_file: DEPLOYMENT,
        grace_period_key: "terminationGracePeriodSeconds: ",
    },
    Platform {
        config: "compose/config/wharfage.toml",
        service_file: "compose/compose.yaml",
        grace_period_key: "stop_grace_period: ",
    },
    Platform {
        config: "kubernetes/base/wharfage.toml",
        service_file: DEPLOYMENT,
        grace_period_key: "terminationGracePeriodSeconds: ",
    },
    Platform {
        config: "systemd/wharfage.toml",
        service_file: "systemd/wharfage.service",
        grace_period_key: "TimeoutStopSec=",
    },
];

/// Prometheus adds these labels as it scrapes, so a query may use them with any metric.
const TARGET_LABELS: [&str; 4] = ["instance", "job", "namespace", "pod"];

/// Maps each metric that a host serves to its labels, and each label to its values.
type ServedMetrics = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

fn read_deploy_file(file: &str) -> String {
    std::fs::read_to_string(root().join("deploy").join(file)).unwrap()
}

/// Returns the rest of `text` after each occurrence of `start`.
fn after_each<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    text.match_indices(start)
        .map(|(at, _)| &text[at + start.len()..])
        .collect()
}

/// Returns `text` up to the first `end`, or all of `text` if it has no `end`.
fn before<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or(text, |(start, _)| start)
}

/// Splits `text` into the name that it starts with, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(text.len()),
    )
}

/// Returns each label and value in the `{...}` that `text` starts with. Other text has no labels.
fn parse_labels(text: &str) -> Vec<(&str, &str)> {
    let Some(inside) = text.strip_prefix('{') else {
        return Vec::new();
    };
    before(inside, "}")
        .split(',')
        .filter(|pair| !pair.is_empty())
        .map(|pair| (split_name(pair.trim()).0, pair.split('"').nth(1).unwrap()))
        .collect()
}

fn parse_metrics(text: &str) -> ServedMetrics {
    let mut served = ServedMetrics::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (metric, rest) = split_name(line);
        let labels = served.entry(metric.to_owned()).or_default();
        for (label, value) in parse_labels(rest) {
            labels
                .entry(label.to_owned())
                .or_default()
                .insert(value.to_owned());
        }
    }
    served
}

/// Returns each query of the alert rules, the Grafana dashboard and the scaler. A query comes with
/// the text that displays its labels, which names each of them as `$labels.NAME`.
fn shipped_queries() -> Vec<String> {
    let mut queries: Vec<_> = read_deploy_file("prometheus/rules.yml")
        .split("- alert:")
        .skip(1)
        .map(str::to_owned)
        .collect();
    queries.push(read_deploy_file("kubernetes/autoscaled/scaler.yaml"));
    let dashboard: Value =
        serde_json::from_str(&read_deploy_file("grafana/dashboard.json")).unwrap();
    for target in pluck(&dashboard["panels"], "/targets")
        .iter()
        .flat_map(|targets| pluck(targets, ""))
    {
        let legend = target["legendFormat"]
            .as_str()
            .unwrap_or_default()
            .replace("{{", "$labels.");
        queries.push(format!("{} {legend}", target["expr"].as_str().unwrap()));
    }
    for query in pluck(&dashboard["templating"]["list"], "/query") {
        // `label_values(SELECTOR, LABEL)` is rewritten so that its label is checked as a grouping.
        if let Some((selector, label)) = query.as_str().unwrap().rsplit_once(", ") {
            queries.push(format!("{selector} by ({label}"));
        }
    }
    queries
}

/// Returns the metrics, labels and label values that `query` names and the host does not serve.
fn missing_names(query: &str, served: &ServedMetrics) -> Vec<String> {
    let mut missing = Vec::new();
    let mut known = BTreeSet::from(TARGET_LABELS);
    for rest in after_each(query, "wharfage_") {
        let (name, rest) = split_name(rest);
        let Some(labels) = served.get(&format!("wharfage_{name}")) else {
            missing.push(format!("wharfage_{name}"));
            continue;
        };
        known.extend(labels.keys().map(String::as_str));
        for (label, values) in parse_labels(rest)
            .into_iter()
            .filter(|(label, _)| !TARGET_LABELS.contains(label))
        {
            for value in values.split('|') {
                // An empty value or a dashboard variable only needs the label to exist.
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

    // A label that the query groups by or displays must belong to one of the query's metrics.
    let lists = [" by (", " without (", " on ("]
        .into_iter()
        .flat_map(|start| after_each(query, start));
    let grouped = lists.flat_map(|list| before(list, ")").split(", "));
    let shown = after_each(query, "$labels.")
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

/// Returns `config` with the examples in its comments turned on, as those comments instruct.
fn uncomment_examples(config: &str) -> String {
    let mut lines = Vec::new();
    for line in config.lines().filter(|line| *line != "consume = false") {
        lines.push(match line.strip_prefix("# ") {
            Some(example) if example.ends_with(".wasm\"") => {
                "path = '${PLUGIN_DIR}/test_plugin.wasm'"
            }
            Some(example) if example.starts_with('[') || example.contains(" = ") => example,
            _ => line,
        });
    }
    lines.join("\n")
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rules_the_dashboard_and_the_scaler_use_only_what_a_host_serves() {
    // Some series appear only with their first event, so the test causes a denied call, a mail that
    // fails, an archive file and a success.
    let config = "mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
        alerts = { to = ['ops@example.com'], warning = 1, interval = '1s' }
        categories.junk = { patterns = ['junk'], action = 'archive' }
        queues.q = { order_by = '/key', event_time_from = '/ts' }
        routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', breaker.failures = 100 }]";
    let kafka = Kafka::start(1);
    let mut rig = Rig::new(&format!("{config}\n{}", kafka.source("q"))).await;
    rig.env
        .push(("SMTP", format!("smtp://127.0.0.1:{}", free_port())));
    let host = rig.start().await;
    rig.send([
        json!({"calls": [{"get": "key"}]}),
        json!({"fail": {"reason": "junk"}}),
        json!({"ts": now_ms()}),
    ])
    .await;

    let served = eventually("a series of every metric", async || {
        let text = host.get("/metrics").await.1;
        let late_series = [
            "wharfage_alerts_total{",
            "wharfage_archived_total{",
            "wharfage_open_breakers{",
            "wharfage_blocked_keys{",
            "wharfage_source_lag_records{",
            "wharfage_sync_lag_seconds_bucket{",
            "role=\"wait\"",
            "role=\"archive\"",
        ];
        late_series
            .iter()
            .all(|series| text.contains(*series))
            .then(|| parse_metrics(&text))
    })
    .await;

    let queries = shipped_queries();
    assert!(queries.len() > 30);
    for query in queries {
        let missing = missing_names(&query, &served);
        assert!(
            missing.is_empty(),
            "the host serves no {missing:?}, for:\n{query}"
        );
    }

    // A query with every kind of mistake shows that the check above can fail.
    let wrong = "sum by (role) (wharfage_gone + \
                 wharfage_messages_total{outcome=~\"done|lost\", to=\"x\"}) $labels.kind";
    assert_eq!(
        missing_names(wrong, &served),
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
async fn each_configuration_passes_check_as_it_ships_and_with_its_examples_filled_in() {
    let mut rig = Rig::new("").await;
    rig.env.extend([
        ("SMTP_URL", required_env("WHARFAGE_TEST_SMTP_URL")),
        ("STORE_URL", required_env("WHARFAGE_TEST_POSTGRES_URL")),
    ]);

    for (name, value) in &rig.env {
        rig.write(&format!("secrets/{name}"), value);
    }
    for name in [
        "ADMIN_TOKEN",
        "METRICS_TOKEN",
        "OIDC_CLIENT_SECRET",
        "S3_ACCESS_KEY_ID",
        "S3_SECRET_ACCESS_KEY",
    ] {
        rig.write(
            &format!("secrets/{name}"),
            format!("a-long-value-for-{name}"),
        );
    }
    std::fs::create_dir(rig.path("partners")).unwrap();
    let certificate = Certificate::self_signed("wharfage", &["wharfage"]);
    rig.write("secrets-tls/tls.crt", certificate.pem);
    rig.write("secrets-tls/tls.key", certificate.key);

    for platform in PLATFORMS {
        let file = platform.config;
        for (config, counts) in [
            (read_deploy_file(file), "0 routes, 0 plugins"),
            (
                uncomment_examples(&read_deploy_file(file)),
                "1 route, 1 plugin",
            ),
        ] {
            let config = config.replace("/run/secrets/wharfage", "secrets");
            rig.write(
                "wharfage.toml",
                config.replace("/etc/wharfage/secrets", "secrets"),
            );
            let ran = rig.run("check", "");
            assert!(ran.ok, "{file}: {ran:#?}");
            assert!(ran.stderr.is_empty(), "{file}: {ran:#?}");
            assert!(ran.stdout.contains(counts), "{file}: {ran:#?}");
        }
    }
}

#[test]
fn each_grace_period_outlasts_the_drain() {
    for platform in PLATFORMS {
        let config: toml::Table = read_deploy_file(platform.config).parse().unwrap();
        let drain = humantime::parse_duration(config["limits"]["drain"].as_str().unwrap()).unwrap();
        let file = platform.service_file;
        let text = read_deploy_file(file);
        // In the Compose file, the host's service is the first.
        let (grace_period, _) = split_name(after_each(&text, platform.grace_period_key)[0]);
        let seconds: u64 = grace_period.trim_end_matches('s').parse().unwrap();

        // After the drain, the host still writes its trackers, closes its connections and exports
        // its spans.
        assert!(
            Duration::from_secs(seconds) >= drain + Duration::from_secs(10),
            "{file} allows {seconds} s"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_probes_and_the_scrape_ask_for_routes_that_the_host_serves() {
    let rig = Rig::new("").await;
    let host = rig.start().await;

    for (file, section, start, route) in [
        (DEPLOYMENT, "livenessProbe:", "path: ", "/live"),
        (DEPLOYMENT, "readinessProbe:", "path: ", "/serving"),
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
        let text = read_deploy_file(file);
        let written = after_each(after_each(&text, section)[0], start)[0];
        assert_eq!(written.split(['\n', '"']).next(), Some(route), "{file}");
        assert_eq!(host.get(route).await.0, 200, "{route}");
    }
    assert_has(
        read_deploy_file("Dockerfile"),
        "WHARFAGE_LISTEN=0.0.0.0:4100\n",
    );
    assert_has(read_deploy_file(DEPLOYMENT), "containerPort: 4100\n");
}
