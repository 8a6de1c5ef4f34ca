//! `wharfage plugin build` and `wharfage plugin inspect`, which make and describe a `.wasm` file.

use std::{os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{GlobalArgs, built_file, output, projects_in};
use crate::{
    authoring::{
        harness::Harness,
        project::{Language, Project, RustTarget},
    },
    model::text,
    plugins::sandbox::{Code, Export},
    telemetry,
};

const COMPILER_WARNINGS: &str = "wharfage::plugins::sandbox::engine=warn";

/// Builds every plugin in `folder`, and stops at the first that fails.
pub fn build_all(global: &GlobalArgs, folder: &Path, target: Option<RustTarget>) -> Result<()> {
    let mut projects = projects_in(folder)?;
    ensure!(
        target.is_none()
            || projects
                .iter()
                .any(|project| project.language == Language::Rust),
        "--target is only for a Rust plugin"
    );
    for project in &mut projects {
        project.target = target.or(project.target);
    }
    build_each(global, &projects)
}

/// Builds each of the plugins, and stops at the first that fails.
pub fn build_each(global: &GlobalArgs, projects: &[Project]) -> Result<()> {
    let mut built = Vec::new();
    for project in projects {
        let file = project.output();
        let code =
            build(project, &file).with_context(|| format!("{} was not built", project.name))?;
        if !global.json {
            let name = text::printable(&file.to_string_lossy());
            output::line(format!("built {name} ({})", text::size(code.compiled.size)))?;
        }
        built.push(describe(&file, &code));
    }
    if global.json {
        output::json(&json!({"plugins": built}))?;
    }
    Ok(())
}

/// Builds a project into `file`.
///
/// A running host may be watching `file`. It is therefore replaced in one step, and only after the
/// new build has been loaded successfully.
fn build(project: &Project, file: &Path) -> Result<Arc<Code>> {
    let temporary = tempfile::Builder::new()
        .prefix(".building-")
        .suffix(".wasm")
        .tempfile_in(project.absolute_folder()?)?;
    project.build_to(temporary.path())?;

    // The compiler logs why a plugin will be slow. This fails only if the log has started already.
    let _ = telemetry::start(telemetry::Format::Text, COMPILER_WARNINGS);
    let spinner = output::progress(None, "checking that it loads");
    let loaded = Harness::compile(temporary.path());
    spinner.finish_and_clear();
    let code = loaded.map_err(|error| project.explain_load_error(error))?;
    for export in &project.exports {
        ensure!(
            code.exports(*export),
            "it exports no {export}, though plugin.toml says that it does"
        );
    }

    std::fs::set_permissions(temporary.path(), PermissionsExt::from_mode(0o644))?;
    temporary.persist(file)?;
    Ok(code)
}

/// Describes a `.wasm` file, or the file that a plugin's folder builds.
pub fn inspect(global: &GlobalArgs, plugin: &Path) -> Result<()> {
    let file = built_file(plugin)?;
    let code = Harness::compile(&file)?;
    let description = describe(&file, &code);
    if global.json {
        return output::json(&description);
    }
    output::facts([
        ("file", file.display().to_string()),
        ("exports", list_or_none(&description["exports"])),
        ("capabilities", list_or_none(&description["capabilities"])),
        ("sha256", code.digest.clone()),
        ("size", text::size(code.compiled.size)),
    ])
}

fn list_or_none(array: &Value) -> String {
    let items = array.as_array().into_iter().flatten();
    let items: Vec<_> = items.map(text::of_json).collect();
    if items.is_empty() {
        "none".to_owned()
    } else {
        items.join(", ")
    }
}

fn describe(file: &Path, code: &Code) -> Value {
    let exports: Vec<_> = [Export::Handler, Export::Classifier]
        .into_iter()
        .filter(|export| code.exports(*export))
        .collect();
    json!({
        "file": file.to_string_lossy(),
        "exports": exports,
        "capabilities": code.compiled.capabilities(),
        "sha256": code.digest,
        "size": code.compiled.size,
    })
}
