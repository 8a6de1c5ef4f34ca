//! Compiling an upload in a process of its own, which can be stopped. It leaves the result in the cache.

use std::{io::Read, path::Path, process::Stdio, time::Duration};

use tokio::io::AsyncWriteExt;

use crate::{
    config::Config,
    model::text,
    plugins::sandbox::{Code, Sandbox},
};

/// It gets about a tenth of a core that the workers want too.
const NICENESS: i32 = 10;
const WATCH_EVERY: Duration = Duration::from_millis(50);

/// The error says why the bytes are no plugin.
pub async fn within_limits(config: &Config, bytes: &[u8]) -> Result<(), String> {
    let cannot_run = |error: std::io::Error| format!("the compiler cannot be run: {error}");
    // Unlike its path, this is still the same program after an upgrade has replaced the file.
    let own = Some("/proc/self/exe".into()).filter(|own: &std::path::PathBuf| own.exists());
    let mut command = tokio::process::Command::new(
        own.map_or_else(std::env::current_exe, Ok)
            .map_err(cannot_run)?,
    );
    command
        .arg("compile")
        .arg(&config.cache)
        .env_clear()
        .env("RAYON_NUM_THREADS", "1")
        .env("TOKIO_WORKER_THREADS", "1");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let mut child = command.spawn().map_err(cannot_run)?;
    let (id, input, limits) = (child.id(), child.stdin.take(), config.limits);
    let compile = async {
        if let Some(mut input) = input {
            // If it has ended, it says why.
            let _ = input.write_all(bytes).await;
        }
        child.wait_with_output().await.map_err(cannot_run)
    };
    let outgrown = async {
        while id
            .and_then(resident_bytes)
            .is_none_or(|used| used <= limits.compile_memory)
        {
            tokio::time::sleep(WATCH_EVERY).await;
        }
    };
    let output = tokio::select! {
        output = compile => output?,
        () = outgrown => return Err(format!("compiling it takes more than {} (limits.compile_memory)", text::size(limits.compile_memory))),
        () = tokio::time::sleep(limits.compile_time) => {
            return Err(format!("compiling it takes more than {} (limits.compile_time)", text::duration(limits.compile_time)));
        }
    };
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(()),
        "" => Err(format!("the compiler ended with {}", output.status)),
        why => Err(text::shorten(
            why.trim_start_matches("error: "),
            limits.reason,
        )),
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

/// The other process's side: compiles its standard input.
pub fn compile_alone(cache: &Path) -> anyhow::Result<()> {
    // The compiler's thread inherits this. It fails only where the process is nicer already.
    let _ = rustix::process::setpriority_process(None, NICENESS);
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Code::load(&Sandbox::new(Some(cache)), &bytes, None, 1, None)
        .map(drop)
        .map_err(anyhow::Error::msg)
}
