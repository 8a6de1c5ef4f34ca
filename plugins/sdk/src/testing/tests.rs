//! Tests of the fake host, and of the redirects that it lets a native test follow.

use serde_json::json;

use super::*;
use crate::{Failure, Raw, context, files, http, kv, outbox, params, sql};

fn use_everything(task: &Task, _: Raw) -> Result {
    kv::set("set", files::read("texts", "a.txt")?, None)?;
    kv::swap("swapped", None, context::now_ms().to_string(), None)?;
    let totals: Vec<(i64,)> = sql::query("books", "SELECT total", params![7])?.tuples()?;
    outbox::send_after("later", &totals, Duration::from_secs(60))?;
    outbox::reply(&context::required("name")?)?;
    Email::new("a@example.com", "Hello", "").send()?;
    match task.attempt {
        1 => Err(Failure::transient("not yet")),
        _ => Ok(()),
    }
}

#[test]
fn only_a_run_that_succeeds_leaves_its_effects() {
    let mut host = FakeHost::new().with_setting("name", "north");
    host.now = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(5));
    host.files.insert("texts/a.txt".into(), "text".into());
    host.answer_sql("SELECT", &["total"], &[params![1]]);
    host.answer_sql("SELECT", &["total"], &[params![2]]);
    let mut task = task(&json!({}));
    task.properties.push(("reply-to".into(), "caller".into()));

    assert_eq!(
        host.run(use_everything, &task).unwrap_err().reason,
        "not yet"
    );
    assert_eq!(host.keys, [("swapped".into(), b"5000".to_vec())].into());
    assert!(host.published.is_empty() && host.replies.is_empty());
    assert!(host.mail.is_empty() && host.statements.is_empty());

    task.attempt = 2;
    assert_eq!(host.run(use_everything, &task), Ok(Outcome::Done));
    assert_eq!(host.keys["set"], b"text");
    assert_eq!(host.statements[0].params, params![7]);
    assert_eq!(host.published[0].json(), json!([[2]]));
    assert_eq!(host.published[0].delay, Some(Duration::from_secs(60)));
    assert_eq!(host.replies[0].json(), "north");
    assert_eq!(host.mail[0].subject, "Hello");
}

#[test]
#[should_panic = "the fake host has no response for GET https://a.example/"]
fn a_request_with_no_response_fails_the_test() {
    let _ = FakeHost::new().call(|| http::get("https://a.example/").send());
}

fn redirect(status: u16, location: &str) -> Response {
    response(status, "").with_header("Location", location)
}

#[test]
fn a_redirect_keeps_the_body_only_if_its_status_says_so_and_credentials_stay_with_their_origin() {
    let mut host = FakeHost::new();
    host.respond(
        "POST",
        "https://a.example/x/1",
        redirect(307, "../y?z[]=a b#c"),
    );
    host.respond(
        "POST",
        "https://a.example/y?z%5B%5D=a%20b",
        redirect(302, "//b.example/2"),
    );
    host.respond(
        "GET",
        "https://b.example/2",
        redirect(301, "https://a.example/3"),
    );
    host.respond("GET", "https://a.example/3", response(200, "here"));
    let request = http::post("https://a.example/x/1")
        .header("Authorization", "a")
        .header("X-Api-Key", "b")
        .idempotency_key("c");

    let last = host.call(|| request.json(&1)?.follow_redirects()).unwrap();

    assert_eq!(last.text(), "here");
    let sent = host
        .requests
        .iter()
        .map(|sent| (sent.headers.len(), sent.body.len()));
    assert_eq!(Vec::from_iter(sent), [(4, 1), (4, 1), (1, 0), (1, 0)]);
    assert_eq!(host.requests[3].headers[0].0, "idempotency-key");
}

#[test]
fn a_loop_of_redirects_ends() {
    let mut host = FakeHost::new();
    for _ in 0..30 {
        host.respond("GET", "https://a.example/*", redirect(302, "/again"));
    }
    let result = host.call(|| http::get("https://a.example/").follow_redirects());
    assert_eq!(
        result.unwrap_err().reason,
        "there were more than 20 redirects"
    );
    assert_eq!(host.requests.len(), 21);
}
