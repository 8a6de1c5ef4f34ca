//! Building a plugin with its language's own tools. What they need is installed inside its folder.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Language, Project};
use crate::plugins::sandbox::Export;

const TARGET: &str = "wasm32-unknown-unknown";
const NEEDS_RUST: &str = "install Rust from https://rustup.rs";
const NEEDS_PYTHON: &str = "install Python 3.10 or later, with its venv module";
const NEEDS_NODE: &str = "install Node.js 20 or later";

impl Project {
    /// Writes the plugin to `output`, which is an absolute path. The tools' words go to standard error.
    pub fn build_to(&self, output: &Path) -> Result<()> {
        let folder = Path::new(".").join(&self.folder).canonicalize()?;
        let world = match (
            self.exports.contains(&Export::Handler),
            self.exports.contains(&Export::Classifier),
        ) {
            (true, true) => "handler-and-classifier",
            (true, false) => "task-handler",
            (false, _) => "error-classifier",
        };
        eprintln!("building {}", self.name);
        match self.language {
            Language::Rust => rust(&folder, output),
            Language::Python => python(&folder, world, output),
            Language::Js => javascript(&folder, world, output),
        }
    }
}

fn rust(folder: &Path, output: &Path) -> Result<()> {
    let library = capture(
        tool("rustc", folder).args(["--print", "target-libdir", "--target", TARGET]),
        NEEDS_RUST,
    )?;
    ensure!(
        Path::new(library.trim()).is_dir(),
        "this Rust has no {TARGET} library; run: rustup target add {TARGET}"
    );
    let arguments = [
        "build",
        "--release",
        "--target",
        TARGET,
        "--message-format",
        "json-render-diagnostics",
    ];
    let messages = capture(tool("cargo", folder).args(arguments), NEEDS_RUST)?;
    let files = (messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok()))
    .filter_map(|mut message| {
        serde_json::from_value::<Vec<PathBuf>>(message.get_mut("filenames")?.take()).ok()
    });
    let built = files
        .flatten()
        .rfind(|file| file.extension().is_some_and(|ending| ending == "wasm"));
    let built = built.context(
        "cargo made no .wasm file; Cargo.toml needs crate-type = [\"cdylib\"] under [lib]",
    )?;
    Ok(fs::write(output, fs::read(built)?)?)
}

fn python(folder: &Path, world: &str, output: &Path) -> Result<()> {
    let venv = folder.join(".venv");
    // An environment's scripts name its own path, so one that was moved is made again.
    install(&folder.join("requirements.txt"), &venv, || {
        let is_usable = fs::read_to_string(venv.join("bin/pip"))
            .is_ok_and(|pip| pip.contains(&*venv.to_string_lossy()));
        if !is_usable {
            run(
                tool("python3", folder).args(["-m", "venv", "--clear", ".venv"]),
                NEEDS_PYTHON,
            )?;
        }
        let arguments = [
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "-r",
            "requirements.txt",
        ];
        run(
            tool(venv.join("bin/python"), folder).args(arguments),
            NEEDS_PYTHON,
        )
    })?;
    let sdk = folder
        .join("sdk")
        .canonicalize()
        .context("cannot find the folder sdk")?;
    let mut command = tool(venv.join("bin/componentize-py"), folder);
    command
        .env_remove("RUST_BACKTRACE")
        .env("VIRTUAL_ENV", &venv)
        .args([
            "--quiet",
            "--wit-path",
            "sdk/wit",
            "--world",
            world,
            "componentize",
        ]);
    command
        .args(["wharfage_entry", "--python-path", ".", "--python-path"])
        .arg(sdk)
        .arg("--output")
        .arg(output);
    run(&mut command, "add componentize-py to requirements.txt")
}

fn javascript(folder: &Path, world: &str, output: &Path) -> Result<()> {
    const NEEDS_JCO: &str = "add @bytecodealliance/jco to package.json";
    install(
        &folder.join("package.json"),
        &folder.join("node_modules"),
        || {
            run(
                tool("npm", folder).args([
                    "install",
                    "--include=dev",
                    "--no-audit",
                    "--no-fund",
                    "--loglevel=error",
                ]),
                NEEDS_NODE,
            )
        },
    )?;
    let jco = || tool(folder.join("node_modules/.bin/jco"), folder);
    let types = [
        "guest-types",
        "sdk/wit",
        "--world-name",
        "handler-and-classifier",
        "--out-dir",
        "types",
    ];
    capture(jco().args(types), NEEDS_JCO)?;
    // jco adds to the contract whatever of Node the source imports, so it gets a copy.
    let copy = tempfile::tempdir()?;
    let contract = copy.path().join("plugin.wit");
    fs::copy(folder.join("sdk/wit/plugin.wit"), &contract)
        .context("cannot read sdk/wit/plugin.wit")?;
    let mut command = jco();
    command
        .args([
            "componentize",
            "index.js",
            "--bundle",
            "--bundle-config",
            "sdk/bundle.js",
            "--wit",
        ])
        .arg(copy.path());
    let built = capture(
        command
            .args(["--disable", "fetch-event", "--world-name", world, "--out"])
            .arg(output),
        NEEDS_JCO,
    );
    let contract = fs::read_to_string(contract)?;
    let modules = contract
        .split("import jco:node/")
        .skip(1)
        .filter_map(|rest| rest.split(['@', ';']).next());
    let modules: Vec<_> = modules.map(|name| format!("node:{name}")).collect();
    ensure!(
        modules.is_empty(),
        "it or one of its packages imports {}, which the sandbox does not have; use the modules in sdk/",
        modules.join(", ")
    );
    built.map(drop)
}

/// Runs `how`, unless what `list` asks for was installed into this same folder before.
fn install(list: &Path, into: &Path, how: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut wanted = fs::read(list).with_context(|| format!("cannot read {}", list.display()))?;
    wanted.extend(into.as_os_str().as_encoded_bytes());
    let stamp = into.join(".wharfage-installed");
    if fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!(
        "installing the packages of {}",
        list.file_name().unwrap_or_default().display()
    );
    how()?;
    Ok(fs::write(stamp, wanted)?)
}

fn tool(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    command
}

fn run(command: &mut Command, if_missing: &str) -> Result<()> {
    capture(command.stdout(std::io::stderr()), if_missing).map(drop)
}

fn capture(command: &mut Command, if_missing: &str) -> Result<String> {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{name} was not found; {if_missing}")
        }
        Err(error) => bail!("cannot run {name}: {error}"),
        Ok(ran) if !ran.status.success() => bail!("{name} failed ({})", ran.status),
        Ok(ran) => Ok(String::from_utf8_lossy(&ran.stdout).into_owned()),
    }
}
