//! Builds a JavaScript or TypeScript plugin with jco, which bundles its packages.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use super::tools::{capture, install_if_changed, run, tool};
use crate::authoring::project::Language;

const NEEDS_NODE: &str = "install Node.js 20 or later";
const NEEDS_JCO: &str = "add @bytecodealliance/jco to package.json";
const NEEDS_TYPESCRIPT: &str = "add typescript to package.json";

pub fn build(folder: &Path, language: Language, world: &str, output: &Path) -> Result<()> {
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

    // The bundler only strips the types, so they are checked first.
    if language == Language::Ts {
        let mut check_types = tool(folder.join("node_modules/.bin/tsc"), folder);
        run(check_types.arg("--noEmit"), NEEDS_TYPESCRIPT).context("its types do not check")?;
    }

    // jco adds to the contract each Node.js module that the source imports, so it is given a copy.
    let copy = tempfile::tempdir()?;
    let contract = copy.path().join("plugin.wit");
    fs::copy(folder.join("sdk/wit/plugin.wit"), &contract)
        .context("cannot read sdk/wit/plugin.wit")?;
    let mut componentize = tool(&jco, folder);
    componentize
        .args(["componentize", language.source_file()])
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
