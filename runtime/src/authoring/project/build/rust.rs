//! Builds a Rust plugin with cargo.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    clock_calls,
    tools::{capture, tool},
};

pub const NEEDS_RUST: &str = "install Rust from https://rustup.rs";
/// A new plugin's .cargo/config.toml has this, so that `getrandom` asks the SDK for its bytes.
const GETRANDOM_CFG: &str = r#"getrandom_backend="custom""#;

/// A target that a Rust plugin can be compiled for.
#[derive(Clone, Copy, Default, clap::ValueEnum, serde::Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RustTarget {
    #[default]
    Wasm32UnknownUnknown,
    Wasm32Wasip2,
}

pub fn build(folder: &Path, target: RustTarget, output: &Path) -> Result<()> {
    let target_name = target.to_string();
    let library = capture(
        tool("rustc", folder).args(["--print", "target-libdir", "--target", &target_name]),
        NEEDS_RUST,
    )?;
    ensure!(
        Path::new(library.trim()).is_dir(),
        "this Rust has no {target} library; run: rustup target add {target}"
    );
    let mut cargo = tool("cargo", folder);
    cargo
        .args(["build", "--release", "--target", &target_name])
        .args(["--message-format", "json-render-diagnostics"]);
    // Where RUSTFLAGS is set, as it often is in CI, cargo ignores the flags in its configuration.
    if let RustTarget::Wasm32UnknownUnknown = target
        && let Ok(flags) = env::var("RUSTFLAGS")
        && let Ok(config) = fs::read_to_string(folder.join(".cargo/config.toml"))
        && config.contains(GETRANDOM_CFG)
    {
        cargo.env("RUSTFLAGS", format!("{flags} --cfg {GETRANDOM_CFG}"));
    }
    let messages = capture(&mut cargo, NEEDS_RUST)?;
    let built = last_wasm_file(&messages).context(
        "cargo made no .wasm file; Cargo.toml needs crate-type = [\"cdylib\"] under [lib]",
    )?;
    let wasm = fs::read(built)?;
    clock_calls::warn(folder, &wasm);
    Ok(fs::write(output, wasm)?)
}

/// Returns the last `.wasm` file that cargo's JSON messages name.
fn last_wasm_file(messages: &str) -> Option<PathBuf> {
    messages
        .lines()
        .filter_map(files_in_message)
        .flatten()
        .rfind(|file| {
            file.extension()
                .is_some_and(|extension| extension == "wasm")
        })
}

fn files_in_message(line: &str) -> Option<Vec<PathBuf>> {
    let mut message: Value = serde_json::from_str(line).ok()?;
    serde_json::from_value(message.get_mut("filenames")?.take()).ok()
}
