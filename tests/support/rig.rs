//! One test's folder, configuration and uniquely named queues.

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::Value;

use super::{ACME, ADMIN, Amqp, Host, VIEWER, caches, each, from_script, plugin_folder, root};

/// A queue `${Q}` whose TEST tasks go to plugins/test-plugin, which may publish to `${Q}.out`.
const BASE: &str = r#"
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

pub struct Rig {
    folder: tempfile::TempDir,
    pub amqp: Amqp,
    pub env: Vec<(&'static str, String)>,
    pub queue: String,
    pub dlq: String,
    pub out: String,
}

#[derive(Debug)]
pub struct Ran {
    pub ok: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Rig {
    /// `overlay` is TOML that is merged into the base configuration.
    pub async fn new(overlay: &str) -> Self {
        Self::on(&from_script("WHARFAGE_TEST_AMQP_URL"), overlay).await
    }

    pub async fn on(url: &str, overlay: &str) -> Self {
        let queue = format!("t{}", &uuid::Uuid::new_v4().simple().to_string()[..10]);
        let env = vec![
            ("AMQP_URL", url.to_owned()),
            ("Q", queue.clone()),
            ("PLUGIN_DIR", plugin_folder().display().to_string()),
            ("XDG_CACHE_HOME", caches().display().to_string()),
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

    /// With a configuration of the repository's, whose queues get a prefix of their own. `queue` is its main one.
    pub async fn shipped(file: &str, queue: &str, overlay: &str) -> Self {
        let mut rig = Self::new("").await;
        rig.configure_from(
            &std::fs::read_to_string(root().join(file)).unwrap(),
            overlay,
        );
        rig.env.extend([
            ("QUEUE_PREFIX", format!("{}.", rig.queue)),
            ("SMTP_URL", from_script("WHARFAGE_TEST_SMTP_URL")),
        ]);
        rig.queue = format!("{}.{queue}", rig.queue);
        rig.dlq = format!("{}_failed", rig.queue);
        rig
    }

    /// What makes this test's names its own.
    pub fn tag(&self) -> &str {
        &self.env.iter().find(|(name, _)| *name == "Q").unwrap().1
    }

    /// The broker's name for another queue of a shipped configuration.
    pub fn named(&self, queue: &str) -> String {
        format!("{}.{queue}", self.tag())
    }

    /// The answers to one task's calls to the capabilities.
    pub async fn ask(&self, calls: Value) -> Vec<Value> {
        self.ask_as(Value::Null, calls).await
    }

    pub async fn ask_as(&self, partner: Value, calls: Value) -> Vec<Value> {
        self.send([serde_json::json!({"partner": partner, "calls": calls, "report": self.out})])
            .await;
        each(&self.amqp.take_one(&self.out).await.json()["answers"], "")
    }

    /// Each call must fail, with these words in its category, code and reason.
    pub async fn refuses(&self, calls: &[(Value, &str)]) {
        let answers = self
            .ask(
                calls
                    .iter()
                    .map(|(call, _)| serde_json::json!({"try": call}))
                    .collect(),
            )
            .await;
        for ((call, words), answer) in calls.iter().zip(answers) {
            assert!(
                answer.as_str().is_some_and(|answer| answer.contains(words)),
                "{call} gave {answer}, not {words:?}"
            );
        }
    }

    pub fn configure(&self, overlay: &str) {
        self.configure_from(BASE, overlay);
    }

    pub fn configure_over(&self, overlays: &[&str]) {
        self.configure_layers(BASE, overlays);
    }

    pub fn configure_from(&self, base: &str, overlay: &str) {
        self.configure_layers(base, &[overlay]);
    }

    fn configure_layers(&self, base: &str, overlays: &[&str]) {
        let mut config = toml::Table::new();
        let tokens = format!(
            "[{{ name = 'ops', token = '{ADMIN}', role = 'admin' }}, {{ name = 'guest', token = '{VIEWER}', role = 'viewer' }},
            {{ name = 'acme', token = '{ACME}', role = 'partner', partner = 'ACME' }}]"
        );
        let common = format!(
            "admin = {{ listen = '127.0.0.1:0', open_status = true, tokens = {tokens} }}\ncache.path = {}",
            toml::Value::from(caches().join("wharfage").display().to_string())
        );
        for layer in [base, &common].iter().chain(overlays) {
            merge(&mut config, layer.parse().unwrap());
        }
        self.write("wharfage.toml", config.to_string());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(".partial"), contents).unwrap();
        std::fs::rename(self.path(".partial"), self.path(name)).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wharfage"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path())
            .env_clear()
            .envs(self.env.clone());
        command
    }

    pub fn run(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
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
        Ran {
            ok: output.status.success(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        let ran = self.run(arguments, "");
        assert!(ran.ok, "{arguments}: {ran:#?}");
        ran.stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json"))).unwrap()
    }

    /// The errors of a command that must fail.
    #[track_caller]
    pub fn fails(&self, arguments: &str) -> String {
        let ran = self.run(arguments, "");
        assert!(!ran.ok, "{arguments}: {ran:#?}");
        ran.stderr
    }

    pub async fn start(&self) -> Host {
        let host = Host::spawn(self.command("run")).await;
        host.wait_until_ready().await;
        host
    }

    /// Commands then talk to it.
    pub async fn start_for_commands(&mut self) -> Host {
        let host = self.start().await;
        self.env.push(("WHARFAGE_URL", host.url.clone()));
        host
    }

    /// Starts a host with no worker, so that what is retried stays in the work queue. Commands then talk to it.
    pub async fn start_without_worker(&mut self) -> Host {
        self.ok("topology apply");
        let host = Host::spawn(self.command("run --only api,archive,alerts")).await;
        self.env.push(("WHARFAGE_URL", host.url.clone()));
        host
    }

    /// A call on this test's dead-letter queue, from a method and the end of the path.
    pub fn on_dlq(&self, call: &str) -> String {
        call.replacen(' ', &format!(" /api/dlq/{}/", self.queue), 1)
    }

    /// Puts letters into the dead-letter queue as another program would. Each is a body and its headers.
    pub async fn plant(&self, letters: impl IntoIterator<Item = (Value, Value)>) {
        let plant = async |(body, headers): (Value, Value)| {
            let properties = super::BasicProperties::default()
                .with_delivery_mode(2)
                .with_headers(super::table(headers));
            self.amqp
                .publish_to("", &self.dlq, body.to_string().as_bytes(), properties)
                .await;
        };
        futures_util::future::join_all(letters.into_iter().map(&plant)).await;
    }

    /// Publishes each script as a task, of type TEST unless it has one.
    pub async fn send(&self, scripts: impl IntoIterator<Item = Value>) {
        let task = |mut script: Value| {
            script
                .as_object_mut()
                .unwrap()
                .entry("type")
                .or_insert("TEST".into());
            script.to_string()
        };
        self.amqp
            .publish(&self.queue, scripts.into_iter().map(task))
            .await;
    }

    /// Every archive file, oldest first.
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

fn merge(into: &mut toml::Table, from: toml::Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(value)) => merge(inner, value),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
