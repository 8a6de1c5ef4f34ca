//! Builds a Python plugin with componentize-py.

use std::{fs, path::Path, process::Stdio};

use anyhow::{Context, Result, bail};

use super::tools::{check_status, install_if_changed, output_of, run, tool};
use crate::model::text;

const NEEDS_PYTHON: &str = "install Python 3.10 or later, with its venv module";
const NEEDS_COMPONENTIZE_PY: &str = "add componentize-py to requirements.txt";
/// The SDK puts this before the one line that explains why an import failed.
const EXPLANATION_MARK: &str = "wharfage-explanation: ";

pub fn build(folder: &Path, world: &str, output: &Path) -> Result<()> {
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
    let ran = output_of(command.stderr(Stdio::piped()), NEEDS_COMPONENTIZE_PY)?;
    let printed = String::from_utf8_lossy(&[&ran.stdout[..], &ran.stderr].concat()).into_owned();
    let mut explanations = printed
        .lines()
        .filter_map(|line| line.split_once(EXPLANATION_MARK));
    if let Some((_, explanation)) = explanations.next() {
        bail!("{}", text::printable(explanation));
    }
    eprint!("{printed}");
    check_status(&command, &ran)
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
