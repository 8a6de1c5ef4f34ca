//! Servers that one test has to itself.

use std::{
    fs::File,
    net::TcpListener,
    process::{Child, Command},
};

use super::{root, until};

/// A port that is free now. It is below those of outgoing connections, so it stays free while its server restarts.
pub fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| 10_000 + (uuid::Uuid::new_v4().as_u128() % 10_000) as u16);
    candidates.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

/// A broker that a test may kill or configure.
pub struct OwnBroker {
    pub folder: tempfile::TempDir,
    pub port: u16,
    script: Option<Child>,
}

impl OwnBroker {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), port: free_port(), script: None }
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
        command.arg(self.folder.path()).arg(self.port.to_string()).stdout(log.try_clone().unwrap()).stderr(log);
        let script = self.script.insert(command.spawn().unwrap());
        until("the broker to start", async || {
            let log = std::fs::read_to_string(&path).unwrap();
            assert!(script.try_wait().unwrap().is_none(), "the broker exited:\n{log}");
            log.contains("Server startup complete")
        })
        .await;
    }

    /// The script passes this on as SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut script) =
            self.script.take().and_then(|mut script| script.try_wait().unwrap().is_none().then_some(script))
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
