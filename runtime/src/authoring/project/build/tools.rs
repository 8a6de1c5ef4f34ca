//! Runs a language's own tools.

use std::{
    fs,
    io::ErrorKind,
    path::Path,
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

/// Calls `install`, unless the packages in `package_list` were installed into this same
/// `destination` before. A stamp file in `destination` records the list and the path.
pub fn install_if_changed(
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
pub fn tool(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    command
}

/// Runs `command`, and sends its output to standard error. `remedy` is as for [`output_of`].
pub fn run(command: &mut Command, remedy: &str) -> Result<()> {
    capture(command.stdout(std::io::stderr()), remedy).map(drop)
}

/// Runs `command`, and returns its standard output. `remedy` is as for [`output_of`].
pub fn capture(command: &mut Command, remedy: &str) -> Result<String> {
    let output = output_of(command, remedy)?;
    check_status(command, &output)?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs `command` to its end. If the program is not found, the error includes `remedy`.
pub fn output_of(command: &mut Command, remedy: &str) -> Result<Output> {
    let name = program_name(command);
    match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{name} was not found; {remedy}")
        }
        Err(error) => bail!("cannot run {name}: {error}"),
        Ok(output) => Ok(output),
    }
}

/// Fails unless `command` ended with success.
pub fn check_status(command: &Command, output: &Output) -> Result<()> {
    let status = output.status;
    ensure!(
        status.success(),
        "{} failed ({status})",
        program_name(command)
    );
    Ok(())
}

fn program_name(command: &Command) -> String {
    let program = Path::new(command.get_program());
    program
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string()
}
