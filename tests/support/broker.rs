//! RabbitMQ brokers that one test has to itself, and control of the broker that all tests share.

use std::{
    ffi::OsStr,
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;

use super::{free_port, required_env, root, server::signal, wait_until};

/// A private broker that a test may configure, kill and restart. Dropping it kills the broker.
pub struct PrivateBroker {
    /// Holds the broker's configuration, data and log.
    pub folder: tempfile::TempDir,
    /// The AMQP port, on loopback.
    pub port: u16,
    /// Only the node of a cluster has this. A single broker's script starts an epmd of its own.
    epmd: Option<Arc<Epmd>>,
    /// The process of scripts/rabbitmq, while the broker is running.
    script: Option<Child>,
}

impl PrivateBroker {
    /// Picks a folder and a port, but does not start the broker, so that a test can first
    /// [`write`](Self::write) its configuration.
    pub fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            port: free_port(),
            epmd: None,
            script: None,
        }
    }

    /// Starts three brokers, and joins them into one cluster.
    pub async fn cluster() -> [Self; 3] {
        let epmd = Arc::new(Epmd::start());
        let mut nodes = [Self::new(), Self::new(), Self::new()];
        for node in &mut nodes {
            node.epmd = Some(epmd.clone());
            // The nodes must share a cookie, and Erlang refuses one that other users can read.
            let cookie = node.write(".erlang.cookie", format!("cluster{}", epmd.port));
            std::fs::set_permissions(cookie, Permissions::from_mode(0o400)).unwrap();
        }
        join_all(nodes.iter_mut().map(Self::start)).await;

        let join_first_node = format!("join_cluster {}", nodes[0].name());
        for node in &nodes[1..] {
            node.ctl("stop_app").await;
            node.ctl("reset").await;
            node.ctl(&join_first_node).await;
            node.ctl("start_app").await;
        }
        nodes
    }

    /// Returns the broker's Erlang node name.
    pub fn name(&self) -> String {
        format!("wharfage{}@localhost", self.port)
    }

    /// Runs `rabbitmqctl` on this broker, and returns its output.
    pub async fn ctl(&self, arguments: &str) -> String {
        rabbitmqctl(self.folder.path().join("ctl"), arguments).await
    }

    /// Raises or clears the memory alarm. During an alarm, the broker blocks every connection that
    /// publishes.
    pub async fn set_memory_alarm(&self, is_on: bool) {
        let watermark = if is_on { "0.00001" } else { "0.6" };
        self.ctl(&format!("set_vm_memory_high_watermark {watermark}"))
            .await;
    }

    /// Returns the AMQP URL of the default virtual host, for the user `guest`.
    pub fn url(&self) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/%2f", self.port)
    }

    /// Writes a file into the broker's folder, and returns its path. The broker reads `extra.conf`
    /// and `advanced.config` from that folder when it starts.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    /// Starts the broker, and waits until it is ready. A restarted broker keeps its port and data.
    pub async fn start(&mut self) {
        let log_path = self.folder.path().join("console.log");
        let log = File::create(&log_path).unwrap();
        let mut command = Command::new(root().join("scripts/rabbitmq"));
        command
            .arg(self.folder.path())
            .arg(self.port.to_string())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        if let Some(epmd) = &self.epmd {
            command.arg(epmd.port.to_string());
        }
        let script = self.script.insert(command.spawn().unwrap());
        wait_until("the broker to start", async || {
            let log = std::fs::read_to_string(&log_path).unwrap();
            assert!(
                script.try_wait().unwrap().is_none(),
                "the broker exited:\n{log}"
            );
            log.contains("Server startup complete")
        })
        .await;
    }

    /// Kills the broker as a crash would, if it is running.
    pub fn kill(&mut self) {
        let Some(mut script) = self.script.take() else {
            return;
        };
        if script.try_wait().unwrap().is_none() {
            // The script passes this signal on to the broker as SIGKILL.
            signal(&script, "TERM");
            script.wait().unwrap();
        }
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The Erlang port mapper, through which the nodes of a cluster find each other. The nodes share
/// it, so it outlives any single node.
struct Epmd {
    port: u16,
    process: Child,
}

impl Epmd {
    /// Starts the epmd that is installed beside the broker, or else the epmd on the PATH.
    fn start() -> Self {
        let broker_program = required_env("WHARFAGE_RABBITMQ");
        let port = free_port();
        let beside_broker = Path::new(&broker_program).with_file_name("epmd");
        let program = if beside_broker.exists() {
            beside_broker.as_path()
        } else {
            Path::new("epmd")
        };
        let process = Command::new(program)
            .args(["-address", "127.0.0.1", "-port", &port.to_string()])
            .spawn()
            .unwrap();
        Self { port, process }
    }
}

impl Drop for Epmd {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Runs `ctl`, which is a broker's `rabbitmqctl`, and returns its output. The command must succeed.
/// `arguments` is split at every space, with no quoting.
pub async fn rabbitmqctl(ctl: impl AsRef<OsStr>, arguments: &str) -> String {
    let output = tokio::process::Command::new(ctl)
        .arg("--quiet")
        .args(arguments.split(' '))
        .output()
        .await
        .unwrap();
    assert!(
        output.status.success(),
        "{arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Runs [`rabbitmqctl`] on the broker that all tests share.
pub async fn shared_rabbitmqctl(arguments: &str) -> String {
    rabbitmqctl(required_env("WHARFAGE_TEST_RABBITMQCTL"), arguments).await
}

/// Suspends or resumes a queue's Erlang process on the shared broker. `action` is `suspend` or
/// `resume`. A suspended queue answers no request.
pub async fn control_queue_process(queue: &str, action: &str) {
    let lookup =
        format!(r#"{{ok,Q}}=rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>,queue,<<"{queue}">>))"#);
    shared_rabbitmqctl(&format!("eval {lookup},sys:{action}(amqqueue:get_pid(Q)).")).await;
}

/// Waits until it is safe to kill a broker that has new quorum queues. RabbitMQ saves its list of
/// quorum queues on a timer, and a queue that is unsaved at a crash never starts again.
pub async fn let_new_queues_be_saved() {
    tokio::time::sleep(Duration::from_secs(8)).await;
}
