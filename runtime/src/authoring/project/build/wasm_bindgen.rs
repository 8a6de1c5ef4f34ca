//! Finds the crates that bring `wasm-bindgen` into a plugin, and says what to do about each.
//!
//! Many crates take `wasm32-unknown-unknown` to mean a browser, and then call JavaScript.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, ensure};

use super::{
    rust::{NEEDS_RUST, RustTarget},
    tools::{capture, tool},
};

/// These crates only wrap a browser's functions, so the crate that uses them is the one to name.
const BROWSER_CRATES: [&str; 4] = ["wasm-bindgen", "js-sys", "web-sys", "gloo"];

/// Returns a sentence on each crate that needs a browser.
pub fn explain(folder: &Path, target: RustTarget) -> Result<String> {
    let mut cargo = tool("cargo", folder);
    cargo
        .args(["tree", "--quiet", "--invert", "wasm-bindgen", "--no-dedupe"])
        .args(["--edges", "normal,no-proc-macro", "--prefix", "depth"])
        .args(["--target", &target.to_string()]);
    let tree = capture(&mut cargo, NEEDS_RUST)?;
    let mut culprits = culprits(&tree);
    // With the SDK's randomness, getrandom never calls the browser, whatever its features are.
    if culprits.len() > 1 {
        culprits.remove("getrandom");
    }
    let mut sentences = Vec::new();
    for (name, dependency) in culprits {
        // Nearly every crate leads to getrandom, and only one of them has turned on its feature.
        let through = match dependency.filter(|_| name != "getrandom") {
            Some(dependency) => format!(", which {dependency} uses,"),
            None => String::new(),
        };
        sentences.push(format!(
            "the crate {name}{through} brings in wasm-bindgen, which needs a browser; {}",
            remedy(name)
        ));
    }
    ensure!(
        !sentences.is_empty(),
        "cargo names no crate that uses wasm-bindgen"
    );
    Ok(sentences.join(". Also, "))
}

/// Reads cargo's inverted tree, in which each line is a depth and a crate. Returns each crate that
/// uses a browser's functions, with the plugin's own dependency that leads to it if that differs.
fn culprits(tree: &str) -> BTreeMap<&str, Option<&str>> {
    let mut paths: Vec<Vec<&str>> = Vec::new();
    for line in tree.lines() {
        let after_depth = line.trim_start_matches(|c: char| c.is_ascii_digit());
        let Ok(depth) = line[..line.len() - after_depth.len()].parse() else {
            continue;
        };
        let mut path = paths.last().cloned().unwrap_or_default();
        // Only whole paths are kept, from wasm-bindgen to the plugin.
        if depth == path.len() {
            paths.pop();
        }
        path.truncate(depth);
        path.extend(after_depth.split(' ').next());
        paths.push(path);
    }
    let mut culprits = BTreeMap::new();
    for mut path in paths {
        path.retain(|name| !BROWSER_CRATES.iter().any(|part| name.contains(part)));
        match path[..] {
            [culprit, .., dependency, _plugin] => {
                culprits.entry(culprit).or_insert(Some(dependency));
            }
            [culprit, ..] => drop(culprits.insert(culprit, None)),
            [] => {}
        }
    }
    culprits
}

fn remedy(name: &str) -> &'static str {
    match name {
        "chrono" => {
            "give it default-features = false, and take the time from context::now_chrono()"
        }
        "jiff" => "turn off its feature `js`, and take the time from context::now_jiff()",
        "time" => "turn off its feature `wasm-bindgen`, and take the time from context::now()",
        "uuid" => "turn off its feature `js`, and turn on the SDK's feature `getrandom`",
        "getrandom" => {
            "use the SDK's feature `getrandom` in place of its feature `js` or `wasm_js`, and see \
             `cargo tree --edges features --invert getrandom` for the crate that turns that on"
        }
        "reqwest" => "use wharfage_sdk::http in its place",
        _ => {
            "turn off the feature that does so, often named `js` or `wasm`, or build with \
             --target wasm32-wasip2"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_crate_nearest_to_the_browser_is_named_with_the_dependency_that_leads_to_it() {
        let tree = "0wasm-bindgen v0.2.1\n1chrono v0.4.1\n2mine v0.1.0 (/a b)\n1js-sys v0.3.1\n\
                    2chrono v0.4.1\n3mine v0.1.0\n2getrandom v0.2.1\n3ring v0.17.1\n\
                    4jsonwebtoken v9.0.0\n5mine v0.1.0\n";
        assert_eq!(
            Vec::from_iter(culprits(tree)),
            [("chrono", None), ("getrandom", Some("jsonwebtoken"))]
        );
    }
}
