//! Tests of the `partner-log` plugin, under the shipped configuration.

use crate::support::*;

/// Makes a flight log with the demo's generator. Each pass and its turn take 54 position fixes,
/// one a second from 05:30.
fn flight_log(format: &str, passes: u32) -> Vec<u8> {
    let variables = [
        format!("format={format}"),
        format!("passes={passes}"),
        "lat=52.41".into(),
        "lon=16.93".into(),
        "date=040726".into(),
    ];
    let mut awk = std::process::Command::new("awk");
    awk.env("LC_ALL", "C")
        .args(variables.iter().flat_map(|variable| ["-v", variable]))
        .arg("-f")
        .arg(root().join("scripts/lib/flight.awk"));
    let output = awk.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    output.stdout
}

fn task(file: &str) -> Value {
    json!({
        "type": "PROCESS_PARTNER_LOG",
        "customerId": 17,
        "partnerCode": "ACME",
        "aircraftId": "SP-WHF",
        "logFileName": file,
        "logId": "L1",
    })
}

async fn rig() -> Rig {
    let rig = Rig::new("").await;
    let overlay = r#"
        [queues.partner_tasks]
        name = "${Q}"
        retry = { delays = ["200ms"], max_attempts = 1000 }

        [plugins.partner-log]
        memory = "2MiB"
        settings.summary_queue = "${Q}.out"
        allow.publish = [{ routing_key = "${Q}.out" }]
    "#;
    rig.configure_from(
        &std::fs::read_to_string(root().join("config/wharfage.toml")).unwrap(),
        overlay,
    );
    rig
}

#[tokio::test(flavor = "multi_thread")]
async fn one_flight_gives_one_summary_in_either_format_even_if_the_file_exceeds_the_plugins_memory()
{
    let rig = rig().await;
    let host = rig.start().await;
    let mut summaries = Vec::new();
    for format in ["igc", "nmea"] {
        rig.write("partner-logs/ACME/flight.log", flight_log(format, 300));
        rig.send([task("flight.log")]).await;

        let mut summary = rig.amqp.take_one(&rig.out).await.json();
        assert_eq!(summary["format"].take(), format);
        let tracker = eventually("its tracker", async || {
            host.api("GET /api/trackers?status=processed", Value::Null)
                .await["trackers"]
                .get(0)
                .cloned()
        })
        .await;
        assert_eq!(tracker["annotations"]["fixes"], "16200");
        // Without a reset, the task for the next format would count as a duplicate.
        host.api("POST /api/trackers/reset", json!({"ids": [tracker["id"]]}))
            .await;
        summaries.push(summary);
    }

    let file = std::fs::metadata(rig.path("partner-logs/ACME/flight.log")).unwrap();
    assert!(
        file.len() > 2 << 20,
        "the file must be larger than the plugin's memory"
    );
    assert_eq!(summaries[0], summaries[1]);
    let expected = json!({
        "customerId": 17,
        "partnerCode": "ACME",
        "aircraftId": "SP-WHF",
        "logId": "L1",
        "fixes": 16_200,
        "rejectedLines": 0,
        "startedAt": "2026-07-04T05:30:00Z",
        "endedAt": "2026-07-04T09:59:59Z",
        "durationSeconds": 16_199,
        "minAltitudeM": 115,
        "maxAltitudeM": 160,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&summaries[0][name], value, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_not_there_yet_is_retried_until_it_is() {
    let rig = rig().await;
    let host = rig.start().await;
    rig.send([task("late.igc")]).await;

    assert_eq!(
        host.wait_for("retrying", 1).await[0]["category"],
        "transient"
    );
    rig.write("partner-logs/ACME/late.igc", flight_log("igc", 1));

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["fixes"], 54);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_field_or_an_unknown_format_is_dead_lettered_at_once() {
    let rig = rig().await;
    rig.write("partner-logs/ACME/a.log", b"AS\x00\xa5\x17");
    let _host = rig.start().await;
    let mut without_aircraft = task("a.log");
    without_aircraft
        .as_object_mut()
        .unwrap()
        .remove("aircraftId");
    let mut null_customer = task("a.log");
    null_customer["customerId"] = Value::Null;
    for (task, kind, words) in [
        (
            without_aircraft,
            "validation invalid_message",
            "missing field `aircraftId`",
        ),
        (
            null_customer,
            "validation invalid_message",
            "customerId: it is empty",
        ),
        (
            task("a.log"),
            "validation unknown_format",
            "a.log: unknown format: the file is neither IGC nor NMEA 0183",
        ),
    ] {
        rig.send([task]).await;
        let letter = rig.amqp.take_one(&rig.dlq).await;
        assert_eq!(letter.category_and_code(), kind);
        assert_eq!(letter.header("x-retries"), 0);
        assert_eq!(letter.header("x-log-filename"), "a.log");
        assert_has(letter.reason(), words);
    }
}
