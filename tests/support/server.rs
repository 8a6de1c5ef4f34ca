//! Servers that one test has to itself.

use std::{
    ffi::OsStr,
    fs::File,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;

use super::{from_script, root, until};

/// A port that is free now. It is below those of outgoing connections, so it stays free while its server restarts.
pub fn free_port() -> u16 {
    let candidates =
        std::iter::repeat_with(|| 10_000 + (uuid::Uuid::new_v4().as_u128() % 10_000) as u16);
    candidates
        .take(1000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub fn signal(child: &Child, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
}

/// A server other than a broker, run by one of scripts/ until it is dropped.
pub struct OwnServer {
    pub folder: tempfile::TempDir,
    pub port: u16,
    script: Child,
}

impl OwnServer {
    pub async fn postgres() -> Self {
        Self::start(
            "postgres",
            "ready to accept connections",
            |command, folder, port| {
                command.arg(folder.join("data")).arg(port);
            },
        )
        .await
    }

    /// In transaction mode, before the shared PostgreSQL.
    pub async fn pgbouncer() -> Self {
        let postgres = url::Url::parse(&from_script("WHARFAGE_TEST_POSTGRES_URL"))
            .unwrap()
            .port()
            .unwrap();
        Self::start("pgbouncer", "process up", |command, folder, port| {
            command.arg(folder).arg(port).arg(postgres.to_string());
        })
        .await
    }

    /// `environment` is Mailpit's own settings.
    pub async fn mailpit(environment: &[(&str, String)]) -> Self {
        Self::start("mailpit", "accessible via", |command, _, port| {
            command
                .arg(port)
                .arg(free_port().to_string())
                .envs(environment.iter().cloned());
        })
        .await
    }

    async fn start(
        script: &str,
        ready: &str,
        arguments: impl FnOnce(&mut Command, &Path, String),
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let path = folder.path().join("console.log");
        let log = File::create(&path).unwrap();
        let mut command = Command::new(root().join("scripts").join(script));
        arguments(
            command.stdout(log.try_clone().unwrap()).stderr(log),
            folder.path(),
            port.to_string(),
        );
        let mut server = Self {
            script: command.spawn().unwrap(),
            folder,
            port,
        };
        until(&format!("{script} to start"), async || {
            let log = std::fs::read_to_string(&path).unwrap();
            assert!(
                server.script.try_wait().unwrap().is_none(),
                "{script} exited:\n{log}"
            );
            log.contains(ready)
        })
        .await;
        server
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        if self.script.try_wait().unwrap().is_none() {
            signal(&self.script, "TERM");
            self.script.wait().unwrap();
        }
    }
}

/// A broker that a test may kill or configure.
pub struct OwnBroker {
    pub folder: tempfile::TempDir,
    pub port: u16,
    epmd: Option<Arc<Epmd>>,
    script: Option<Child>,
}

/// What the nodes of a cluster find each other through. It outlives any one of them.
struct Epmd {
    port: u16,
    process: Child,
}

impl Drop for Epmd {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// What a broker's `ctl` prints.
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

pub async fn shared_rabbitmqctl(arguments: &str) -> String {
    rabbitmqctl(from_script("WHARFAGE_TEST_RABBITMQCTL"), arguments).await
}

/// Suspends or resumes a queue's process on the shared broker, as `action` says. A suspended queue answers nothing.
pub async fn control_queue_process(queue: &str, action: &str) {
    let lookup =
        format!(r#"{{ok,Q}}=rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>,queue,<<"{queue}">>))"#);
    shared_rabbitmqctl(&format!("eval {lookup},sys:{action}(amqqueue:get_pid(Q)).")).await;
}

/// RabbitMQ saves its list of quorum queues on a timer, and one that a crash finds unsaved never starts again.
pub async fn let_new_queues_be_saved() {
    tokio::time::sleep(Duration::from_secs(8)).await;
}

impl OwnBroker {
    pub fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            port: free_port(),
            epmd: None,
            script: None,
        }
    }

    pub async fn cluster() -> [Self; 3] {
        let (server, port) = (from_script("WHARFAGE_RABBITMQ"), free_port());
        let beside = Path::new(&server).with_file_name("epmd");
        let mut epmd = Command::new(if beside.exists() {
            &beside
        } else {
            Path::new("epmd")
        });
        let process = epmd
            .args(["-address", "127.0.0.1", "-port", &port.to_string()])
            .spawn()
            .unwrap();
        let (epmd, mut nodes) = (
            Arc::new(Epmd { port, process }),
            [(); 3].map(|()| Self::new()),
        );
        for node in &mut nodes {
            node.epmd = Some(epmd.clone());
            let cookie = node.write(".erlang.cookie", format!("cluster{port}"));
            std::fs::set_permissions(cookie, PermissionsExt::from_mode(0o400)).unwrap();
        }
        join_all(nodes.iter_mut().map(Self::start)).await;
        for node in &nodes[1..] {
            for step in [
                "stop_app",
                "reset",
                &format!("join_cluster {}", nodes[0].name()),
                "start_app",
            ] {
                node.ctl(step).await;
            }
        }
        nodes
    }

    pub fn name(&self) -> String {
        format!("wharfage{}@localhost", self.port)
    }

    pub async fn ctl(&self, arguments: &str) -> String {
        rabbitmqctl(self.folder.path().join("ctl"), arguments).await
    }

    /// While it is on, the broker blocks every connection that publishes.
    pub async fn set_memory_alarm(&self, is_on: bool) {
        self.ctl(&format!(
            "set_vm_memory_high_watermark {}",
            if is_on { "0.00001" } else { "0.6" }
        ))
        .await;
    }

    pub fn url(&self) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/%2f", self.port)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.folder.path().join(name), contents).unwrap();
        self.folder.path().join(name).display().to_string()
    }

    pub async fn start(&mut self) {
        let path = self.folder.path().join("console.log");
        let log = File::create(&path).unwrap();
        let mut command = Command::new(root().join("scripts/rabbitmq"));
        command
            .arg(self.folder.path())
            .arg(self.port.to_string())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        command.args(self.epmd.iter().map(|epmd| epmd.port.to_string()));
        let script = self.script.insert(command.spawn().unwrap());
        until("the broker to start", async || {
            let log = std::fs::read_to_string(&path).unwrap();
            assert!(
                script.try_wait().unwrap().is_none(),
                "the broker exited:\n{log}"
            );
            log.contains("Server startup complete")
        })
        .await;
    }

    /// The script passes this on as SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut script) = self
            .script
            .take()
            .and_then(|mut script| script.try_wait().unwrap().is_none().then_some(script))
        {
            signal(&script, "TERM");
            script.wait().unwrap();
        }
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        self.kill();
    }
}
