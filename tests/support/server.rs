//! PostgreSQL, PgBouncer and Mailpit servers that one test has to itself.

use std::{
    fs::File,
    net::TcpListener,
    path::Path,
    process::{Child, Command},
};

use super::{required_env, root, wait_until};

/// Returns a port that is free now. It is below the range that outgoing connections use, so it
/// stays free while its server restarts.
pub fn free_port() -> u16 {
    let candidates =
        std::iter::repeat_with(|| 10_000 + (uuid::Uuid::new_v4().as_u128() % 10_000) as u16);
    candidates
        .take(1000)
        .find(|port| claim_port(*port) && TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Returns false if another test or script has picked the port, and may be about to bind it. The
/// claims are those of `claim_port` in scripts/lib/common.sh, which also deletes the old ones.
fn claim_port(port: u16) -> bool {
    let claims = root().join(".tools/ports");
    std::fs::create_dir_all(&claims).unwrap();
    std::fs::create_dir(claims.join(port.to_string())).is_ok()
}

/// Sends a signal, such as `TERM`, to a child process.
pub fn signal(child: &Child, name: &str) {
    let status = Command::new("sh")
        .args(["-c", &format!("kill -{name} {}", child.id())])
        .status()
        .unwrap();
    assert!(status.success());
}

/// A private server other than a broker. A script from scripts/ runs it until it is dropped.
pub struct PrivateServer {
    /// Holds the server's files and its log.
    pub folder: tempfile::TempDir,
    /// The server's port, on loopback. For Mailpit, this is the SMTP port.
    pub port: u16,
    script: Child,
}

impl PrivateServer {
    /// Starts an empty PostgreSQL.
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

    /// Starts a PgBouncer in transaction mode, in front of the shared PostgreSQL.
    pub async fn pgbouncer() -> Self {
        let postgres_url = url::Url::parse(&required_env("WHARFAGE_TEST_POSTGRES_URL")).unwrap();
        let postgres_port = postgres_url.port().unwrap();
        Self::start("pgbouncer", "process up", |command, folder, port| {
            command.arg(folder).arg(port).arg(postgres_port.to_string());
        })
        .await
    }

    /// Starts a Mailpit. `environment` holds the variables that configure it.
    pub async fn mailpit(environment: &[(&str, String)]) -> Self {
        Self::start("mailpit", "accessible via", |command, _, port| {
            command
                .arg(port)
                .arg(free_port().to_string())
                .envs(environment.iter().cloned());
        })
        .await
    }

    /// Runs `script`, and waits until its output contains `ready_text`. `add_arguments` receives
    /// the script's command, the server's folder and the server's port.
    async fn start(
        script: &str,
        ready_text: &str,
        add_arguments: impl FnOnce(&mut Command, &Path, String),
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let log_path = folder.path().join("console.log");
        let log = File::create(&log_path).unwrap();
        let mut command = Command::new(root().join("scripts").join(script));
        command.stdout(log.try_clone().unwrap()).stderr(log);
        add_arguments(&mut command, folder.path(), port.to_string());
        let mut server = Self {
            script: command.spawn().unwrap(),
            folder,
            port,
        };
        wait_until(&format!("{script} to start"), async || {
            let log = std::fs::read_to_string(&log_path).unwrap();
            assert!(
                server.script.try_wait().unwrap().is_none(),
                "{script} exited:\n{log}"
            );
            log.contains(ready_text)
        })
        .await;
        server
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        if self.script.try_wait().unwrap().is_none() {
            signal(&self.script, "TERM");
            self.script.wait().unwrap();
        }
    }
}
