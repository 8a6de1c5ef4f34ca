//! A running `wharfage run`, watched through its log and its HTTP port.

use std::{
    io::Read,
    process::{Child, Command},
};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::Value;

use super::{ADMIN, count_to, eventually, http, server::signal, until};

pub struct Host {
    child: Child,
    log: tempfile::NamedTempFile,
    pub url: String,
}

impl Host {
    /// Returns once it listens.
    pub async fn spawn(mut command: Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        if command.get_envs().all(|(name, _)| name != "WHARFAGE_LOG") {
            command.env("WHARFAGE_LOG", "info,wharfage=debug");
        }
        command.env("WHARFAGE_LOG_FORMAT", "json");
        let mut host = Self {
            child: command.stderr(log.reopen().unwrap()).spawn().unwrap(),
            log,
            url: String::new(),
        };
        host.url = eventually("the host to listen", async || {
            assert!(host.child.try_wait().unwrap().is_none(), "the host exited");
            Some(format!(
                "http://{}",
                host.events("listening").first()?["address"].as_str()?
            ))
        })
        .await;
        host
    }

    pub async fn wait_until_ready(&self) {
        until("the host to be ready", async || {
            self.get("/ready").await.0 == 200
        })
        .await;
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        self.request(&format!("GET {path}"), None, Value::Null)
            .await
    }

    /// `call` is a method and a path. A null body sends none.
    pub async fn request(&self, call: &str, token: Option<&str>, body: Value) -> (u16, String) {
        let (method, path) = call.split_once(' ').unwrap();
        let mut request = http().request(method.parse().unwrap(), format!("{}{path}", self.url));
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        let response = if body.is_null() {
            request
        } else {
            request.json(&body)
        }
        .send()
        .await
        .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// The reply to an admin's call that must succeed.
    pub async fn api(&self, call: &str, body: Value) -> Value {
        let (status, text) = self.request(call, Some(ADMIN), body).await;
        assert_eq!(status, 200, "{call}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    /// The status, code and message of an admin's call that must fail.
    pub async fn refusal(&self, call: &str, body: Value) -> String {
        let (status, text) = self.request(call, Some(ADMIN), body).await;
        let error: Value = serde_json::from_str(&text).unwrap();
        format!(
            "{status} {}: {}",
            error["code"].as_str().expect(&text),
            error["message"].as_str().unwrap()
        )
    }

    pub async fn health(&self) -> Value {
        serde_json::from_str(&self.get("/api/health").await.1).unwrap()
    }

    /// Waits until a component of health has `status`, and returns its message.
    pub async fn wait_for_health(&self, component: &str, status: &str) -> String {
        let probe = async || {
            Some(self.health().await["components"][component].take())
                .filter(|found| found["status"] == status)
        };
        eventually(&format!("{component} to be {status}"), probe).await["message"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Waits until `component` is degraded, with `words` in its message. Another reason may show first.
    pub async fn wait_until_degraded_by(&self, component: &str, words: &str) {
        let says_so = async || {
            self.wait_for_health(component, "degraded")
                .await
                .contains(words)
        };
        until(&format!("{component} to say {words:?}"), says_so).await;
    }

    pub fn log(&self) -> String {
        let mut bytes = Vec::new();
        self.open_log().read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// For reading the log as it grows, even after the host has gone.
    pub fn open_log(&self) -> std::fs::File {
        self.log.reopen().unwrap()
    }

    /// The log's entries whose message, or whose text from a plugin, starts with `start`.
    pub fn events(&self, start: &str) -> Vec<Value> {
        let log = self.log();
        let entries = log
            .lines()
            .filter(|line| line.contains(start))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries
            .filter(|entry| {
                entry["message"]
                    .as_str()
                    .or(entry["text"].as_str())
                    .is_some_and(|text| text.starts_with(start))
            })
            .collect()
    }

    pub async fn wait_for(&self, start: &str, count: usize) -> Vec<Value> {
        count_to(&format!("{start:?} in the log"), count, async || {
            self.events(start).len()
        })
        .await;
        self.events(start)
    }

    /// When each run of a task began, in epoch milliseconds.
    pub fn runs(&self, task: &str) -> Vec<i64> {
        let time = |run: &Value| {
            run["timestamp"]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
                .as_millisecond()
        };
        self.events("run ")
            .iter()
            .filter(|run| run["task"] == task)
            .map(time)
            .collect()
    }

    /// A figure of the kernel's, such as RssAnon, in KiB.
    pub fn memory(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Sets a soft limit of the running process, and returns the one that it had.
    pub fn set_limit(&self, resource: Resource, limit: Option<u64>) -> Option<u64> {
        let limit = Rlimit {
            current: limit,
            maximum: getrlimit(resource).maximum,
        };
        prlimit(Some(Pid::from_child(&self.child)), resource, limit)
            .unwrap()
            .current
    }

    pub fn open_descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.child.id()))
            .unwrap()
            .count()
    }

    pub fn signal(&self, name: &str) {
        signal(&self.child, name);
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually("the host to exit", async || self.child.try_wait().unwrap())
            .await
            .code()
    }

    /// Stops it with SIGTERM. Whatever it had not settled is then back in its queue.
    pub async fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.exit_code().await, Some(0));
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            lines[lines.len().saturating_sub(25)..]
                .iter()
                .for_each(|line| eprintln!("host: {line:.600}"));
        }
    }
}
