//! Builds a plugin with its language's own tools. The packages that those tools need are installed
//! inside the plugin's folder.

mod clock_calls;
mod javascript;
mod python;
mod rust;
mod tools;
mod wasm_bindgen;

use std::path::Path;

use anyhow::{Error, Result};
pub use rust::RustTarget;

use super::{Language, Project};
use crate::plugins::sandbox::Export;

impl Project {
    /// Builds the plugin and writes it to `output`, which is an absolute path. The tools' messages
    /// go to standard error.
    pub fn build_to(&self, output: &Path) -> Result<()> {
        let folder = self.absolute_folder()?;
        eprintln!("building {}", self.name);
        match self.language {
            Language::Rust => rust::build(&folder, self.target.unwrap_or_default(), output),
            Language::Python => python::build(&folder, self.world(), output),
            Language::Js | Language::Ts => {
                javascript::build(&folder, self.language, self.world(), output)
            }
        }
    }

    /// Returns an error that names the package at fault, if the built plugin does not load for a
    /// known reason. Otherwise it returns `error` itself.
    pub fn explain_load_error(&self, error: Error) -> Error {
        if self.language != Language::Rust || !error.to_string().contains("__wbindgen") {
            return error;
        }
        let target = self.target.unwrap_or_default();
        let folder = self.absolute_folder();
        let explanation = folder.and_then(|folder| wasm_bindgen::explain(&folder, target));
        explanation.map_or(error, Error::msg)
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
