//! One test's folder, configuration and uniquely named queues.

use std::{
    io::Write,
    os::unix::fs::symlink,
    path::PathBuf,
    process::{Command, Stdio},
};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    ACME, ADMIN, Amqp, BasicProperties, Host, VIEWER, cache_folder, pluck, plugin_folder,
    required_env, root, table,
};

/// The configuration that a rig starts from. It has one queue, `${Q}`, whose TEST tasks go to
/// plugins/test-plugin. The plugin may publish to `${Q}.out`.
const BASE_CONFIG: &str = r#"
    [queues.q]
    name = "${Q}"
    id_from = "/id"
    partner_from = "/partner"
    retry = { delays = ["100ms"], max_attempts = 3 }

    [plugins.test]
    path = "${PLUGIN_DIR}/test_plugin.wasm"
    timeout = "2m"
    allow = { files = { files = "files" }, publish = [{ routing_key = "${Q}.out" }] }

    [[routes]]
    queue = "q"
    task_type = "TEST"
    handler = "test"
"#;

/// One test's fixture. It holds a temporary folder with a `wharfage.toml`, and runs commands and
/// hosts in that folder. Its queues have unique names, so tests can share a broker.
pub struct Rig {
    folder: tempfile::TempDir,
    /// The test's own connection to the broker.
    pub amqp: Amqp,
    /// The whole environment of each command. A later entry overrides an earlier one.
    pub env: Vec<(&'static str, String)>,
    /// The broker's name for the work queue.
    pub queue: String,
    /// The broker's name for the dead-letter queue.
    pub dlq: String,
    /// The broker's name for the queue to which the test plugin may publish.
    pub out: String,
}

/// The result of a command that has finished.
#[derive(Debug)]
pub struct CommandOutput {
    /// Whether the command exited with status 0.
    pub ok: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Rig {
    /// Makes a rig on the shared broker. `overlay` is TOML to merge into the base configuration.
    pub async fn new(overlay: &str) -> Self {
        Self::on(&required_env("WHARFAGE_TEST_AMQP_URL"), overlay).await
    }

    /// Makes a rig on the broker at `url`.
    pub async fn on(url: &str, overlay: &str) -> Self {
        let queue = format!("t{}", &uuid::Uuid::new_v4().simple().to_string()[..10]);
        let env = vec![
            ("AMQP_URL", url.to_owned()),
            ("Q", queue.clone()),
            ("PLUGIN_DIR", plugin_folder().display().to_string()),
            ("XDG_CACHE_HOME", cache_folder().display().to_string()),
        ];
        let folder = tempfile::tempdir().unwrap();
        let rig = Self {
            folder,
            amqp: Amqp::connect(url).await,
            env,
            dlq: format!("{queue}_failed"),
            out: format!("{queue}.out"),
            queue,
        };
        rig.configure(overlay);
        rig
    }

    /// Makes a rig from `file`, which is a configuration that the repository ships. Its queues get
    /// a unique prefix. `queue` names the work queue that the rig's fields and helpers refer to.
    pub async fn shipped(file: &str, queue: &str, overlay: &str) -> Self {
        let mut rig = Self::new("").await;
        let base = std::fs::read_to_string(root().join(file)).unwrap();
        rig.configure_from(&base, overlay);
        rig.env.extend([
            ("QUEUE_PREFIX", format!("{}.", rig.queue)),
            ("SMTP_URL", required_env("WHARFAGE_TEST_SMTP_URL")),
        ]);
        rig.queue = format!("{}.{queue}", rig.queue);
        rig.dlq = format!("{}_failed", rig.queue);
        rig
    }

    /// Returns the unique text that starts this test's queue names. A configuration has it as
    /// `${Q}`.
    pub fn tag(&self) -> &str {
        &self.env.iter().find(|(name, _)| *name == "Q").unwrap().1
    }

    /// Returns `${Q}.` followed by `queue`. This is the broker's name for another of the test's
    /// queues or exchanges, or for a queue of a shipped configuration.
    pub fn named(&self, queue: &str) -> String {
        format!("{}.{queue}", self.tag())
    }

    /// Sends a task in which the test plugin makes these calls to its capabilities, and returns the
    /// answer to each call.
    pub async fn call_capabilities(&self, calls: Value) -> Vec<Value> {
        self.call_capabilities_as(Value::Null, calls).await
    }

    /// Does the same as [`call_capabilities`](Self::call_capabilities), in a task that belongs to
    /// `partner`.
    pub async fn call_capabilities_as(&self, partner: Value, calls: Value) -> Vec<Value> {
        self.send([json!({"partner": partner, "calls": calls, "report": self.out})])
            .await;
        let report = self.amqp.take_one(&self.out).await.json();
        pluck(&report["answers"], "")
    }

    /// Has the test plugin make each call, and asserts that the call fails with the given words in
    /// its category, code and reason.
    pub async fn assert_calls_fail(&self, calls: &[(Value, &str)]) {
        let attempts = calls.iter().map(|(call, _)| json!({"try": call})).collect();
        let answers = self.call_capabilities(attempts).await;
        assert_eq!(answers.len(), calls.len(), "{answers:?}");
        for ((call, words), answer) in calls.iter().zip(answers) {
            assert!(
                answer.as_str().is_some_and(|answer| answer.contains(words)),
                "{call} gave {answer}, not {words:?}"
            );
        }
    }

    /// Rewrites `wharfage.toml` as the base configuration with `overlay` merged in. Any earlier
    /// overlay is forgotten.
    pub fn configure(&self, overlay: &str) {
        self.configure_from(BASE_CONFIG, overlay);
    }

    /// Rewrites `wharfage.toml` as the base configuration with each overlay merged in, in order.
    pub fn configure_over(&self, overlays: &[&str]) {
        self.configure_layers(BASE_CONFIG, overlays);
    }

    /// Rewrites `wharfage.toml` as `base` with `overlay` merged in.
    pub fn configure_from(&self, base: &str, overlay: &str) {
        self.configure_layers(base, &[overlay]);
    }

    fn configure_layers(&self, base: &str, overlays: &[&str]) {
        let mut config = toml::Table::new();
        let common = common_config();
        for layer in [base, &common].iter().chain(overlays) {
            merge(&mut config, layer.parse().unwrap());
        }
        self.write("wharfage.toml", config.to_string());
    }

    /// Returns the path of a file in the rig's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in the rig's folder, and creates any folders on its path. The file appears
    /// atomically, so a running host never reads half of it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(".partial"), contents).unwrap();
        std::fs::rename(self.path(".partial"), self.path(name)).unwrap();
    }

    /// Replaces the files in a folder as Kubernetes does in a mounted Secret. Each name is a link
    /// into `..data`, which is a link that is swapped for one to a new folder.
    pub fn mount(&self, folder: &str, files: &[(&str, &str)]) {
        let version = format!("..{}", uuid::Uuid::new_v4().simple());
        for (name, contents) in files {
            self.write(&format!("{folder}/{version}/{name}"), contents);
        }
        let folder = self.path(folder);
        symlink(version, folder.join("..next")).unwrap();
        std::fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
        for (name, _) in files
            .iter()
            .filter(|(name, _)| !folder.join(name).is_symlink())
        {
            symlink(format!("..data/{name}"), folder.join(name)).unwrap();
        }
    }

    /// Builds a `wharfage` command that runs in the rig's folder and environment. `arguments` is
    /// split at whitespace, with no quoting.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wharfage"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path())
            .env_clear()
            .envs(self.env.clone());
        command
    }

    /// Runs a `wharfage` command to its end, with `input` as its standard input.
    pub fn run(&self, arguments: &str, input: impl AsRef<[u8]>) -> CommandOutput {
        let mut child = self
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_ref())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        CommandOutput {
            ok: output.status.success(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Runs a command, asserts that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        let ran = self.run(arguments, "");
        assert!(ran.ok, "{arguments}: {ran:#?}");
        ran.stdout
    }

    /// Runs a command with `--json`, asserts that it succeeds, and parses its output.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json"))).unwrap()
    }

    /// Runs a command, asserts that it fails, and returns its standard error.
    #[track_caller]
    pub fn fails(&self, arguments: &str) -> String {
        let ran = self.run(arguments, "");
        assert!(!ran.ok, "{arguments}: {ran:#?}");
        ran.stderr
    }

    /// Starts a host, and waits until it is ready.
    pub async fn start(&self) -> Host {
        let host = Host::spawn(self.command("run")).await;
        host.wait_until_ready().await;
        host
    }

    /// Starts a host, waits until it is ready, and points the rig's later commands at it.
    pub async fn start_for_commands(&mut self) -> Host {
        let host = self.start().await;
        self.env.push(("WHARFAGE_URL", host.url.clone()));
        host
    }

    /// Declares the queues, starts a host with no worker, and points the rig's later commands at
    /// it. A letter that is retried then stays in the work queue, where the test can see it.
    pub async fn start_without_worker(&mut self) -> Host {
        self.ok("topology apply");
        let host = Host::spawn(self.command("run --only api,archive,alerts")).await;
        self.env.push(("WHARFAGE_URL", host.url.clone()));
        host
    }

    /// Expands a short API call into a call on this test's dead-letter queue. For example,
    /// `GET stats` becomes `GET /api/dlq/QUEUE/stats`.
    pub fn dlq_call(&self, call: &str) -> String {
        call.replacen(' ', &format!(" /api/dlq/{}/", self.queue), 1)
    }

    /// Puts letters into the dead-letter queue, as another program would. Each letter is a body and
    /// its headers.
    pub async fn put_dead_letters(&self, letters: impl IntoIterator<Item = (Value, Value)>) {
        let publish = async |(body, headers): (Value, Value)| {
            let properties = BasicProperties::default()
                .with_delivery_mode(2)
                .with_headers(table(headers));
            self.amqp
                .publish_to("", &self.dlq, body.to_string().as_bytes(), properties)
                .await;
        };
        join_all(letters.into_iter().map(&publish)).await;
    }

    /// Publishes each script for the test plugin to the work queue. A script that has no `type`
    /// gets the type TEST. The `Script` type in plugins/test-plugin lists the possible steps.
    pub async fn send(&self, scripts: impl IntoIterator<Item = Value>) {
        let bodies = scripts.into_iter().map(task_body);
        self.amqp.publish(&self.queue, bodies).await;
    }

    /// Returns the path of every archive file, oldest first.
    pub fn archive_files(&self) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path("dlq_archives"))
            .sort_by_file_name()
            .into_iter()
            .flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().contains(".json"))
            .map(|entry| entry.into_path())
            .collect()
    }
}

fn task_body(mut script: Value) -> String {
    let fields = script.as_object_mut().unwrap();
    fields.entry("type").or_insert("TEST".into());
    script.to_string()
}

/// Returns the settings that every rig adds to its base: a free HTTP port, the API tokens and the
/// shared cache.
fn common_config() -> String {
    let cache_path = toml::Value::from(cache_folder().join("wharfage").display().to_string());
    format!(
        "[admin]
        listen = '127.0.0.1:0'
        open_status = true
        tokens = [
            {{ name = 'ops', token = '{ADMIN}', role = 'admin' }},
            {{ name = 'guest', token = '{VIEWER}', role = 'viewer' }},
            {{ name = 'acme', token = '{ACME}', role = 'partner', partner = 'ACME' }},
        ]

        [cache]
        path = {cache_path}"
    )
}

/// Merges tables key by key. Any other value, even an array, replaces the value that was there.
fn merge(into: &mut toml::Table, from: toml::Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(value)) => merge(inner, value),
            (_, value) => {
                into.insert(key, value);
            }
        }
    }
}
