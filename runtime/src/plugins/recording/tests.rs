//! Tests of removing secrets from a recording, and of matching calls to it.

use std::sync::Arc;

use bytes::Bytes;

use super::*;
use crate::{
    config::{self, Config},
    model::code,
    storage::databases::Value,
};

fn config_with(secrets: &str) -> Arc<Config> {
    config::tests::config(&format!(
        "queues.q = {{}}
        routes = [{{ queue = 'q', task_type = '*', handler = 'p' }}]
        [plugins.p]
        path = 'p.wasm'
        [plugins.p.secrets]
        {secrets}"
    ))
}

fn record(
    config: &Config,
    calls: Vec<(Question, Option<Vec<u8>>)>,
    code: Option<&str>,
) -> Recording {
    let tape = Tape::new(true, &config.limits);
    for (question, answer) in calls {
        if let Some(place) = tape.ask(question)
            && let Some(answer) = answer
        {
            tape.answer(place, &answer);
        }
    }
    let failure = Failure {
        code: code.map(str::to_owned),
        ..Failure::default()
    };
    let taped = *tape.take().unwrap_or_default();
    Recording::new(
        &config.routes[0],
        "",
        &config.limits,
        Task::default(),
        failure,
        taped,
    )
}

fn request(method: &str, url: &str, body: &str) -> Question {
    Question::Http {
        method: method.into(),
        url: url.into(),
        headers: Vec::new(),
        body: excerpt(body.as_bytes()),
    }
}

fn answered(question: Question, answer: &str) -> (Question, Option<Vec<u8>>) {
    (question, Some(answer.into()))
}

fn sources(
    config: &Config,
    recording: Recording,
    matching: Matching,
    questions: &[Question],
) -> Vec<Source> {
    let playback = Playback::new(recording, &Bytes::new(), &config.plugins["p"], matching);
    for question in questions {
        playback.play(question.clone());
    }
    playback.calls().iter().map(|call| call.source).collect()
}

#[test]
fn a_secret_keeps_its_shape_and_none_of_its_parts() {
    let config = config_with(
        r#"hook = 'https://User:hunter22@Hooks.example/T0/B0/TOKEN-1234/'
        cosmos = 'AccountEndpoint=https://acct.example:443/;AccountKey=a2V5a2V5a2V5;'
        google = '{"client": "client-77", "pins": [123456789], "key": "-----\nLINE-OF-THE-KEY\n-----"}'
        short = 'E'"#,
    );
    let calls = vec![
        answered(
            request(
                "GET",
                "https://User:hunter22@hooks.example/T0/B0/TOKEN-1234/more",
                "",
            ),
            "hunter22",
        ),
        answered(
            request("POST", "https://acct.example/dbs", "a2V5a2V5a2V5"),
            "Cannot POST /T0/B0/TOKEN-1234/",
        ),
        answered(
            request("GET", "https://a.example/client-77/123456789", ""),
            "LINE-OF-THE-KEY",
        ),
    ];

    let recording = record(&config, calls, None);

    let json = serde_json::to_string(&recording).unwrap();
    for part in [
        "hunter22",
        "TOKEN",
        "ooks.example",
        "acct",
        "a2V5",
        "client-77",
        "123456789",
        "OF-TH",
    ] {
        assert!(!json.contains(part), "{part} is in {json}");
    }
    let secrets = &recording.secrets;
    // The plugin builds the recorded URL from the placeholder, as it did from the secret.
    assert_eq!(
        recording.calls[0].ask,
        request("GET", &format!("{}more", secrets["hook"]), "")
    );
    assert!(
        secrets["cosmos"].starts_with("AccountEndpoint=https://"),
        "{json}"
    );
    let google: serde_json::Value = serde_json::from_str(&secrets["google"]).unwrap();
    assert!(google["client"].as_str().unwrap().starts_with("REDACTED"));
}

#[test]
fn a_secret_is_removed_where_an_excerpt_cuts_it_and_binary_bodies_are_left_out() {
    let config = config_with("key = 'a-long-secret-that-is-cut'");
    let body = "é".repeat(8184) + "a-long-secret-that-is-cut";
    let recording = record(&config, vec![(request("POST", "u", &body), None)], None);
    assert!(!recording.calls[0].ask.to_string().contains("a-long"));
    assert_eq!(excerpt(b"\x1f\x8b secret"), "(9 bytes that are not text)");
}

#[test]
fn calls_match_by_what_they_ask_in_any_order() {
    let config = config_with("key = 'live-secret'");
    let select = |text: &str, id| Question::sql("db", text, &[Value::Integer(id)], true);
    let update = Question::sql("db", "UPDATE t SET a = 1", &[], false);
    let recording = record(
        &config,
        vec![
            answered(request("GET", "u?live-secret", ""), "first"),
            answered(request("GET", "u?live-secret", ""), "second"),
            answered(request("POST", "u", "old"), "created"),
            answered(select("SELECT a\n  FROM t", 1), "row"),
        ],
        None,
    );
    let get = request("GET", "u?live-secret", "");
    let questions = [
        select("SELECT a FROM t", 1),
        select("SELECT a FROM t", 2),
        get.clone(),
        get.clone(),
        get,
        request("POST", "u", "new"),
        request("POST", "u", "old"),
        update,
    ];
    use Source::*;

    assert_eq!(
        sources(&config, recording.clone(), Matching::Offline, &questions),
        [
            Recorded(3),
            Missing,
            Recorded(0),
            Recorded(1),
            Repeated(1),
            OtherBody(2),
            Missing,
            Assumed
        ]
    );
    assert_eq!(
        sources(&config, recording, Matching::Exact, &questions),
        [
            Recorded(3),
            Missing,
            Recorded(0),
            Recorded(1),
            Repeated(1),
            Missing,
            Recorded(2),
            Missing
        ]
    );
}

#[test]
fn an_unanswered_call_hangs_only_if_the_run_timed_out_waiting_for_it() {
    let config = config_with("");
    for (code, hangs) in [(Some(code::TIMEOUT), true), (Some(code::PANIC), false)] {
        let recording = record(&config, vec![(request("GET", "u", ""), None)], code);
        let playback = Playback::new(
            recording,
            &Bytes::new(),
            &config.plugins["p"],
            Matching::Offline,
        );
        assert_eq!(
            matches!(playback.play(request("GET", "u", "")), Played::Hang),
            hangs
        );
    }
}

#[test]
fn a_full_tape_is_marked_and_takes_nothing_more() {
    let config = config_with("");
    let half = "x".repeat(config.limits.recording / 2);
    let calls = ["a", "b", "c"].map(|url| answered(request("GET", url, ""), &half));

    let recording = record(&config, calls.into(), None);

    assert!(recording.cut_short);
    let is_answered: Vec<_> = recording
        .calls
        .iter()
        .map(|call| call.answer.is_some())
        .collect();
    assert_eq!(is_answered, [true, false]);
}

#[test]
fn the_end_of_a_long_log_is_kept_without_its_secrets() {
    let config = config_with("key = 'live-secret'");
    let tape = Tape::new(false, &config.limits);
    for number in 0..150 {
        tape.add_line(
            number,
            "INFO",
            Audience::Task,
            &format!("{number} live-secret"),
            None,
        );
    }
    let taped = tape.take().unwrap();
    assert_eq!(taped.dropped_lines, 50);
    assert_eq!(
        taped.task_log(&config.plugins["p"], &Bytes::new())[0]
            .line
            .text,
        "50 [redacted]"
    );
}

#[test]
fn every_kind_of_value_is_read_back_as_it_was() {
    let row = vec![
        Value::Null,
        Value::Integer(i64::MIN),
        Value::Real(0.1 + 0.2),
        Value::Real(f64::INFINITY),
        Value::Blob(vec![0xff, 0]),
        Value::Decimal("1.50".into()),
    ];
    let mut recording = record(
        &config_with(""),
        vec![(request("GET", "u", ""), None)],
        None,
    );
    recording.calls[0].answer = Some(Answer::Rows {
        columns: Vec::new(),
        rows: vec![row],
        changed: 0,
    });
    let json = serde_json::to_string(&recording).unwrap();

    assert_eq!(Recording::parse(json.as_bytes()), Ok(recording));
    let newer = json.replace("\"formatVersion\":1", "\"formatVersion\":2");
    assert!(
        Recording::parse(newer.as_bytes())
            .unwrap_err()
            .contains("upgrade Wharfage")
    );
}

#[test]
fn a_recording_of_format_1_is_read_whole() {
    let saved = include_str!("../../../../tests/formats/recording-1.json");
    let recording = Recording::parse(saved.as_bytes()).unwrap();

    let mut written = serde_json::to_value(recording).unwrap();
    let saved: serde_json::Value = serde_json::from_str(saved).unwrap();
    written["body"] = saved["body"].clone();
    assert_eq!(written, saved);
}

#[test]
fn the_manuals_example_is_a_list_of_calls() {
    let page = include_str!("../../../../docs/replaying.md");
    let (_, rest) = page.split_once("```json").unwrap();
    let (example, _) = rest.split_once("```").unwrap();

    let calls: Vec<Call> = serde_json::from_str(example).unwrap();

    let answer = calls[1].answer.as_ref().unwrap();
    assert_eq!(answer.to_string(), r#"1 row, starting with ["100"]"#);
}

#[test]
fn a_tasks_log_has_no_debugging_lines_and_no_cached_or_cut_token() {
    let config = config_with("key = '>>>???live-secret'");
    let tape = Tape::new(true, &config.limits);
    let token = "t0ken".repeat(1000);
    let cached = format!(r#"{{"access_token":"{token}","refresh_token":"refresh-me"}}"#);
    let place = tape.ask(Question::GetKey { key: "k".into() }).unwrap();
    tape.answer(place, &cached.clone().into_bytes());
    tape.add_line(0, "DEBUG", Audience::Recording, "for the author", None);
    for line in [&*cached, "refresh-me", "Pj4-Pz8_bGl2ZS1zZWNyZXQ"] {
        tape.add_line(0, "INFO", Audience::Task, line, None);
    }

    let log = tape
        .take()
        .unwrap()
        .task_log(&config.plugins["p"], &Bytes::new());

    assert_eq!(log[0].line.text, r#"{"access_token":"REDACTEDPASSWORD"#);
    assert_eq!(log[1].line.text, "REDACTEDPASSWORD");
    assert!(log[2].line.text.starts_with("UkVEQUNURU"), "{log:?}");
    let question = Question::GetKey { key: "k".into() };
    let recording = record(&config, vec![answered(question, &cached)], None);
    assert!(!serde_json::to_string(&recording).unwrap().contains("t0ken"));
}

#[test]
fn a_value_from_the_tasks_body_is_not_taken_for_a_credential() {
    let config = config_with("");
    let with_header = |name: &str, value: &str| Question::Http {
        method: "GET".into(),
        url: format!("/orders/{value}"),
        headers: vec![(name.into(), value.into())],
        body: String::new(),
    };
    let scrubbed = |mut question: Question| {
        let body = Bytes::from(r#"{"order": "ORD-12345"}"#);
        Scrubber::new(&config.plugins["p"], &body).scrub_question(&mut question);
        question.to_string()
    };

    assert_eq!(
        scrubbed(with_header("x-order-key", "ORD-12345")),
        "GET /orders/ORD-12345"
    );
    assert_eq!(
        scrubbed(with_header("x-ratelimit-tokens", "149984")),
        "GET /orders/149984"
    );
    assert_eq!(
        scrubbed(with_header("x-api-key", "KEY-12345")),
        "GET /orders/REDACTEDPASSWORD"
    );
}
