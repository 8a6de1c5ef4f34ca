//! A running `wharfage run`, watched through its log and its HTTP port.

use std::{
    io::Read,
    process::{Child, Command},
};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::Value;

use super::{ADMIN, eventually, server::signal, wait_for_count, wait_until};

/// A failing test prints this many lines from the end of each host's log.
const LOG_LINES_ON_FAILURE: usize = 25;

/// A host process. Dropping it kills the process, and prints the end of its log if the test failed.
pub struct Host {
    child: Child,
    log: tempfile::NamedTempFile,
    /// The base URL of the host's HTTP port.
    pub url: String,
    client: reqwest::Client,
}

impl Host {
    /// Runs `command`, and waits until the host listens on its HTTP port. The host may not be ready
    /// yet.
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
            client: client_builder().tls_certs_only([]).build().unwrap(),
        };
        host.url = eventually("the host to listen", async || {
            assert!(host.child.try_wait().unwrap().is_none(), "the host exited");
            let events = host.events("listening");
            let address = events.first()?["address"].as_str()?;
            Some(format!("http://{address}"))
        })
        .await;
        host
    }

    /// Makes later requests use HTTPS, and trust only this authority.
    pub fn use_tls(&mut self, authority_pem: &str) {
        self.url = self.url.replace("http:", "https:");
        let authority = reqwest::Certificate::from_pem(authority_pem.as_bytes()).unwrap();
        self.client = client_builder()
            .tls_certs_only([authority])
            .build()
            .unwrap();
    }

    /// Returns whether a new connection to the host succeeds.
    pub async fn is_reachable(&self) -> bool {
        self.client
            .get(format!("{}/live", self.url))
            .send()
            .await
            .is_ok()
    }

    /// Returns the status with which the host answers a request that has this token.
    pub async fn status_for(&self, token: &str) -> u16 {
        self.request("GET /api/queues", Some(token), Value::Null)
            .await
            .0
    }

    /// Waits until `/ready` answers 200.
    pub async fn wait_until_ready(&self) {
        wait_until("the host to be ready", async || {
            self.get("/ready").await.0 == 200
        })
        .await;
    }

    /// Sends a GET request with no token, and returns the response's status and body.
    pub async fn get(&self, path: &str) -> (u16, String) {
        self.request(&format!("GET {path}"), None, Value::Null)
            .await
    }

    /// Sends a request, and returns the response's status and body. `call` is a method and a path,
    /// such as `GET /api/audit`. If `body` is null, the request has no body.
    pub async fn request(&self, call: &str, token: Option<&str>, body: Value) -> (u16, String) {
        let (method, path) = call.split_once(' ').unwrap();
        let mut request = self
            .client
            .request(method.parse().unwrap(), format!("{}{path}", self.url));
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if !body.is_null() {
            request = request.json(&body);
        }
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Sends a request as the admin, asserts that it succeeds, and returns the JSON reply.
    pub async fn api(&self, call: &str, body: Value) -> Value {
        let (status, text) = self.request(call, Some(ADMIN), body).await;
        assert_eq!(status, 200, "{call}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Sends a request as the admin, and asserts that it fails. Returns the error as
    /// `STATUS CODE: MESSAGE`.
    pub async fn api_error(&self, call: &str, body: Value) -> String {
        let (status, text) = self.request(call, Some(ADMIN), body).await;
        assert!(status >= 400, "{call} gave {status}: {text}");
        let error: Value = serde_json::from_str(&text).unwrap();
        format!(
            "{status} {}: {}",
            error["code"].as_str().expect(&text),
            error["message"].as_str().unwrap()
        )
    }

    /// Returns the report from `/api/health`.
    pub async fn health(&self) -> Value {
        serde_json::from_str(&self.get("/api/health").await.1).unwrap()
    }

    /// Waits until a component of the health report has `status`, and returns its message.
    pub async fn wait_for_health(&self, component: &str, status: &str) -> String {
        let report = eventually(&format!("{component} to be {status}"), async || {
            let report = self.health().await["components"][component].take();
            (report["status"] == status).then_some(report)
        })
        .await;
        report["message"].as_str().unwrap().to_owned()
    }

    /// Waits until `component` is degraded, with `words` in its message. The component may be
    /// degraded for another reason first.
    pub async fn wait_until_degraded_by(&self, component: &str, words: &str) {
        wait_until(&format!("{component} to say {words:?}"), async || {
            let message = self.wait_for_health(component, "degraded").await;
            message.contains(words)
        })
        .await;
    }

    /// Returns everything that the host has logged so far. Each entry is a line of JSON.
    pub fn log(&self) -> String {
        let mut bytes = Vec::new();
        self.open_log().read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Opens the log, so that the caller can read it as it grows, even after the host has gone.
    pub fn open_log(&self) -> std::fs::File {
        self.log.reopen().unwrap()
    }

    /// Returns the log entries whose message, or whose text from a plugin, starts with `start`.
    pub fn events(&self, start: &str) -> Vec<Value> {
        self.log()
            .lines()
            .filter(|line| line.contains(start))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|entry| {
                let text = entry["message"].as_str().or(entry["text"].as_str());
                text.is_some_and(|text| text.starts_with(start))
            })
            .collect()
    }

    /// Waits until at least `count` of the log's [`events`](Self::events) start with `start`, and
    /// returns all that do.
    pub async fn wait_for(&self, start: &str, count: usize) -> Vec<Value> {
        wait_for_count(&format!("{start:?} in the log"), count, async || {
            self.events(start).len()
        })
        .await;
        self.events(start)
    }

    /// Returns when the test plugin began each run of a task, in milliseconds since the Unix epoch.
    pub fn run_times(&self, task: &str) -> Vec<i64> {
        let mut times = Vec::new();
        for run in self.events("run ") {
            if run["task"] == task {
                let time: jiff::Timestamp = run["timestamp"].as_str().unwrap().parse().unwrap();
                times.push(time.as_millisecond());
            }
        }
        times
    }

    /// Returns a memory figure from the process's `/proc` status, such as `RssAnon`, in KiB.
    pub fn memory_kib(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Sets a soft limit of the running process, and returns the previous limit. `None` means
    /// unlimited.
    pub fn set_limit(&self, resource: Resource, limit: Option<u64>) -> Option<u64> {
        let limit = Rlimit {
            current: limit,
            maximum: getrlimit(resource).maximum,
        };
        prlimit(Some(Pid::from_child(&self.child)), resource, limit)
            .unwrap()
            .current
    }

    /// Returns the number of file descriptors that the process has open.
    pub fn open_descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.child.id()))
            .unwrap()
            .count()
    }

    /// Sends a signal, such as `HUP`, to the process.
    pub fn signal(&self, name: &str) {
        signal(&self.child, name);
    }

    /// Waits for the host to exit. Returns its exit code, or `None` if a signal killed it.
    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually("the host to exit", async || self.child.try_wait().unwrap())
            .await
            .code()
    }

    /// Stops the host with SIGTERM, and asserts that it exits cleanly. Every message that it had
    /// not settled is then back in its queue.
    pub async fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.exit_code().await, Some(0));
    }

    /// Kills the host with SIGKILL, and waits until it has gone.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Each request gets a connection of its own, because the host closes idle ones.
fn client_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let start = lines.len().saturating_sub(LOG_LINES_ON_FAILURE);
            for line in &lines[start..] {
                eprintln!("host: {line:.600}");
            }
        }
    }
}
