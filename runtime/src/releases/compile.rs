//! Compiling an upload in a child process, which can be killed if it takes too much time or memory.
//! The child leaves the compiled code in the cache, from which the host then loads it.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::{
    config::Config,
    model::text,
    plugins::sandbox::{Code, Sandbox},
};

/// At this priority, the compiler gets about a tenth of a core that the workers also want.
const NICENESS: i32 = 10;
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Compiles `bytes` within the configured limits. The error says why they cannot be a plugin.
pub async fn within_limits(config: &Config, bytes: &[u8]) -> Result<(), String> {
    let limits = config.limits;
    let mut child = spawn_compiler(config).map_err(cannot_run)?;
    let process = child.id();
    let input = child.stdin.take();
    let compile = async {
        if let Some(mut input) = input {
            // The write fails if the compiler has ended, and then its own output says why.
            let _ = input.write_all(bytes).await;
        }
        child.wait_with_output().await.map_err(cannot_run)
    };
    let output = tokio::select! {
        output = compile => output?,
        () = exceeds_memory(process, limits.compile_memory) => {
            let limit = text::size(limits.compile_memory);
            return Err(format!("compiling it takes more than {limit} (limits.compile_memory)"));
        }
        () = tokio::time::sleep(limits.compile_time) => {
            let limit = text::duration(limits.compile_time);
            return Err(format!("compiling it takes more than {limit} (limits.compile_time)"));
        }
    };
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let reason = stderr.trim();
    if reason.is_empty() {
        return Err(format!("the compiler ended with {}", output.status));
    }
    let reason = reason.trim_start_matches("error: ");
    Err(text::shorten(reason, limits.reason))
}

fn cannot_run(error: io::Error) -> String {
    format!("the compiler cannot be run: {error}")
}

fn spawn_compiler(config: &Config) -> io::Result<Child> {
    Command::new(this_program()?)
        .arg("compile")
        .arg(&config.cache)
        .env_clear()
        .env("RAYON_NUM_THREADS", "1")
        .env("TOKIO_WORKER_THREADS", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
}

/// Unlike the program's path, `/proc/self/exe` still names this program after an upgrade has
/// replaced its file.
fn this_program() -> io::Result<PathBuf> {
    let link = PathBuf::from("/proc/self/exe");
    if link.exists() {
        Ok(link)
    } else {
        std::env::current_exe()
    }
}

/// Returns once the process uses more than `limit` bytes. If its use is unknown, it never returns.
async fn exceeds_memory(process: Option<u32>, limit: usize) {
    while process
        .and_then(resident_bytes)
        .is_none_or(|used| used <= limit)
    {
        tokio::time::sleep(MEMORY_CHECK_INTERVAL).await;
    }
}

fn resident_bytes(process: u32) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))?
        .split_whitespace()
        .next()?;
    Some(kib.parse::<usize>().ok()? * 1024)
}

/// Runs in the child process, and compiles its standard input into `cache`.
pub fn compile_stdin(cache: &Path) -> anyhow::Result<()> {
    // The compiler's thread inherits the priority. This fails only if the priority is lower
    // already.
    let _ = rustix::process::setpriority_process(None, NICENESS);
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Code::load(&Sandbox::new(Some(cache)), &bytes, 1, None)
        .map(drop)
        .map_err(anyhow::Error::msg)
}
