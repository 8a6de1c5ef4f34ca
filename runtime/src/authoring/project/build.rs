//! Builds a plugin with its language's own tools. The packages that those tools need are installed
//! inside the plugin's folder.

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

const RUST_TARGET: &str = "wasm32-unknown-unknown";

// These tell the user what to do when a tool is not found.
const NEEDS_RUST: &str = "install Rust from https://rustup.rs";
const NEEDS_PYTHON: &str = "install Python 3.10 or later, with its venv module";
const NEEDS_NODE: &str = "install Node.js 20 or later";
const NEEDS_JCO: &str = "add @bytecodealliance/jco to package.json";
const NEEDS_COMPONENTIZE_PY: &str = "add componentize-py to requirements.txt";

impl Project {
    /// Builds the plugin and writes it to `output`, which is an absolute path. The tools' messages
    /// go to standard error.
    pub fn build_to(&self, output: &Path) -> Result<()> {
        let folder = Path::new(".").join(&self.folder).canonicalize()?;
        eprintln!("building {}", self.name);
        match self.language {
            Language::Rust => build_rust(&folder, output),
            Language::Python => build_python(&folder, self.world(), output),
            Language::Js => build_javascript(&folder, self.world(), output),
        }
    }

    /// Returns the name of the WIT world that has the plugin's exports.
    fn world(&self) -> &'static str {
        if !self.exports.contains(&Export::Handler) {
            "error-classifier"
        } else if self.exports.contains(&Export::Classifier) {
            "handler-and-classifier"
        } else {
            "task-handler"
        }
    }
}

fn build_rust(folder: &Path, output: &Path) -> Result<()> {
    let library = capture(
        tool("rustc", folder).args(["--print", "target-libdir", "--target", RUST_TARGET]),
        NEEDS_RUST,
    )?;
    ensure!(
        Path::new(library.trim()).is_dir(),
        "this Rust has no {RUST_TARGET} library; run: rustup target add {RUST_TARGET}"
    );
    let arguments = [
        "build",
        "--release",
        "--target",
        RUST_TARGET,
        "--message-format",
        "json-render-diagnostics",
    ];
    let messages = capture(tool("cargo", folder).args(arguments), NEEDS_RUST)?;
    let built = last_wasm_file(&messages).context(
        "cargo made no .wasm file; Cargo.toml needs crate-type = [\"cdylib\"] under [lib]",
    )?;
    Ok(fs::write(output, fs::read(built)?)?)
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

fn build_python(folder: &Path, world: &str, output: &Path) -> Result<()> {
    let venv = folder.join(".venv");
    let requirements = folder.join("requirements.txt");
    install_if_changed(&requirements, &venv, || pip_install(folder, &venv))?;
    let sdk = folder
        .join("sdk")
        .canonicalize()
        .context("cannot find the folder sdk")?;
    let mut command = tool(venv.join("bin/componentize-py"), folder);
    command
        .env_remove("RUST_BACKTRACE")
        .env("VIRTUAL_ENV", &venv)
        .args(["--quiet", "--wit-path", "sdk/wit", "--world", world])
        .arg("componentize")
        .args(["wharfage_entry", "--python-path", ".", "--python-path"])
        .arg(sdk)
        .arg("--output")
        .arg(output);
    run(&mut command, NEEDS_COMPONENTIZE_PY)
}

fn pip_install(folder: &Path, venv: &Path) -> Result<()> {
    // A virtual environment's scripts contain its path, so it is made again if it has been moved.
    let is_usable = fs::read_to_string(venv.join("bin/pip"))
        .is_ok_and(|pip| pip.contains(&*venv.to_string_lossy()));
    if !is_usable {
        run(
            tool("python3", folder).args(["-m", "venv", "--clear", ".venv"]),
            NEEDS_PYTHON,
        )?;
    }
    let mut command = tool(venv.join("bin/python"), folder);
    command
        .args(["-m", "pip", "install"])
        .args(["--quiet", "--disable-pip-version-check"])
        .args(["-r", "requirements.txt"]);
    run(&mut command, NEEDS_PYTHON)
}

fn build_javascript(folder: &Path, world: &str, output: &Path) -> Result<()> {
    let package = folder.join("package.json");
    let node_modules = folder.join("node_modules");
    install_if_changed(&package, &node_modules, || npm_install(folder))?;
    let jco = folder.join("node_modules/.bin/jco");

    let mut generate_types = tool(&jco, folder);
    generate_types
        .args(["guest-types", "sdk/wit"])
        .args(["--world-name", "handler-and-classifier"])
        .args(["--out-dir", "types"]);
    capture(&mut generate_types, NEEDS_JCO)?;

    // jco adds to the contract each Node.js module that the source imports, so it is given a copy.
    let copy = tempfile::tempdir()?;
    let contract = copy.path().join("plugin.wit");
    fs::copy(folder.join("sdk/wit/plugin.wit"), &contract)
        .context("cannot read sdk/wit/plugin.wit")?;
    let mut componentize = tool(&jco, folder);
    componentize
        .args(["componentize", "index.js"])
        .args(["--bundle", "--bundle-config", "sdk/bundle.js"])
        .arg("--wit")
        .arg(copy.path())
        .args(["--disable", "fetch-event", "--world-name", world, "--out"])
        .arg(output);
    let built = capture(&mut componentize, NEEDS_JCO);
    // An import of a Node.js module is reported first, whether or not jco succeeded.
    let modules = imported_node_modules(&fs::read_to_string(contract)?);
    ensure!(
        modules.is_empty(),
        "it or one of its packages imports {}, which the sandbox does not have; use the \
         modules in sdk/",
        modules.join(", ")
    );
    built.map(drop)
}

fn npm_install(folder: &Path) -> Result<()> {
    let mut command = tool("npm", folder);
    command.args(["install", "--include=dev"]);
    command.args(["--no-audit", "--no-fund", "--loglevel=error"]);
    run(&mut command, NEEDS_NODE)
}

/// Returns the Node.js modules that jco has added to `contract`, by names such as `node:fs`.
fn imported_node_modules(contract: &str) -> Vec<String> {
    contract
        .split("import jco:node/")
        .skip(1)
        .filter_map(|rest| rest.split(['@', ';']).next())
        .map(|name| format!("node:{name}"))
        .collect()
}

/// Calls `install`, unless the packages in `package_list` were installed into this same
/// `destination` before. A stamp file in `destination` records the list and the path.
fn install_if_changed(
    package_list: &Path,
    destination: &Path,
    install: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut wanted = fs::read(package_list)
        .with_context(|| format!("cannot read {}", package_list.display()))?;
    wanted.extend(destination.as_os_str().as_encoded_bytes());
    let stamp = destination.join(".wharfage-installed");
    if fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!(
        "installing the packages of {}",
        package_list.file_name().unwrap_or_default().display()
    );
    install()?;
    Ok(fs::write(stamp, wanted)?)
}

/// Returns a command that runs `program` in `folder`.
fn tool(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    command
}

/// Runs `command`, and sends its output to standard error. `remedy` is as for [`capture`].
fn run(command: &mut Command, remedy: &str) -> Result<()> {
    capture(command.stdout(std::io::stderr()), remedy).map(drop)
}

/// Runs `command`, and returns its standard output. If the program is not found, the error includes
/// `remedy`.
fn capture(command: &mut Command, remedy: &str) -> Result<String> {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{name} was not found; {remedy}")
        }
        Err(error) => bail!("cannot run {name}: {error}"),
        Ok(output) if !output.status.success() => bail!("{name} failed ({})", output.status),
        Ok(output) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
    }
}
