//! Setting a harness up, and choosing the code that runs in it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;

use super::Harness;
use crate::{
    config::{Draft, Environment, Limits, Plugin},
    plugins::{
        registry::load_code,
        sandbox::{Code, Export, Sandbox},
    },
};

impl Harness {
    pub fn new(draft: Draft) -> Result<Self> {
        // A partner's developer has only their own secrets, so other included files may have
        // errors.
        let config = draft.accept()?;
        let config_report = draft.report;
        Ok(Self {
            config,
            live_databases: false,
            config_report,
            sandbox: sandbox(),
            compiled: Mutex::default(),
            override_plugin: None,
        })
    }

    /// Makes a harness for a plugin file with no configuration. Every message goes to the plugin,
    /// and it is granted nothing.
    pub fn for_file(file: &Path) -> Result<Self> {
        let code = Self::compile(file)?;
        let harness = Self::new(Self::config_for_any_message(
            code.exports(Export::Classifier),
        )?)?;
        harness.compiled.lock().insert("plugin".to_owned(), code);
        Ok(harness)
    }

    /// Returns a configuration with one queue, and one route to a plugin that is granted nothing.
    pub(super) fn config_for_any_message(has_classifier: bool) -> Result<Draft> {
        let mut source = "[queues.local]\n[plugins.plugin]\npath = 'plugin.wasm'\n\
                          [[routes]]\nqueue = 'local'\ntask_type = '*'\nhandler = 'plugin'\n"
            .to_owned();
        if has_classifier {
            source += "classifier = 'plugin'";
        }
        Ok(Draft::parse(
            Path::new("wharfage.toml"),
            &source,
            Environment::default(),
        )?)
    }

    /// Returns the code of the configuration's plugin that has this name. This blocks.
    pub(super) fn code_named(&self, name: &str) -> Result<Arc<Code>> {
        let plugin = self.config.plugins.get(name).with_context(|| {
            format!("the recording is of the plugin {name}, which is not configured; give --plugin")
        })?;
        self.configured_code(plugin)
    }

    pub fn with_override(mut self, file: &Path) -> Result<Self> {
        let code = Self::compile(file)?;
        ensure!(
            code.exports(Export::Handler) || code.exports(Export::Classifier),
            "{} exports no handler and no classifier",
            file.display()
        );
        self.override_plugin = Some(code);
        Ok(self)
    }

    /// Compiles any plugin file as the host would. This blocks.
    pub fn compile(file: &Path) -> Result<Arc<Code>> {
        Code::read(file, Limits::PLUGIN_FILE)
            .and_then(|bytes| Code::load(&sandbox(), &bytes, 1, None))
            .map_err(|cause| anyhow!("{} cannot be loaded: {cause}", file.display()))
    }

    /// Returns the code that runs as a route's handler. This blocks.
    pub(super) fn handler_code(&self, handler: &Plugin) -> Result<Arc<Code>> {
        let code = match self.override_exporting(Export::Handler) {
            Some(code) => code.clone(),
            None => self.configured_code(handler)?,
        };
        ensure!(
            code.exports(Export::Handler),
            "the plugin is no handler; give it a failure to classify, with --fail"
        );
        Ok(code)
    }

    /// Returns the code that runs as a route's classifier, if any does. This blocks.
    pub(super) fn classifier_code(
        &self,
        handler: &Plugin,
        classifier: Option<&Plugin>,
    ) -> Result<Option<Arc<Code>>> {
        // An override that exports both roles stands for the handler's plugin. It classifies only
        // if that plugin is also the route's classifier.
        let is_same_plugin = classifier.is_some_and(|classifier| classifier.name == handler.name);
        if let Some(code) = self.override_exporting(Export::Classifier)
            && (is_same_plugin || !code.exports(Export::Handler))
        {
            return Ok(Some(code.clone()));
        }
        classifier
            .map(|plugin| self.configured_code(plugin))
            .transpose()
    }

    /// Fails if the override would have nothing to do in a case whose handler does not run.
    pub(super) fn check_override_classifies(&self) -> Result<()> {
        ensure!(
            self.override_plugin.is_none() || self.override_exporting(Export::Classifier).is_some(),
            "the given plugin is no classifier, and with a given failure no handler runs"
        );
        Ok(())
    }

    fn override_exporting(&self, export: Export) -> Option<&Arc<Code>> {
        self.override_plugin
            .as_ref()
            .filter(|code| code.exports(export))
    }

    fn configured_code(&self, plugin: &Plugin) -> Result<Arc<Code>> {
        if let Some(code) = self.compiled.lock().get(&plugin.name) {
            return Ok(code.clone());
        }
        let mut included = self.config.files.included.iter();
        let file = included.find(|file| file.contents.plugins.contains_key(&plugin.name));
        let report = file.map_or(&self.config_report, |file| &file.report);
        let code = load_code(&self.sandbox, &self.config, plugin)
            .map_err(|problems| report.with_only(problems))?;
        self.compiled
            .lock()
            .insert(plugin.name.clone(), code.clone());
        Ok(code)
    }
}

/// The harness uses a cache in the user's own folder, because only the host may write to the
/// host's.
fn sandbox() -> Arc<Sandbox> {
    let folder_in = |variable| {
        let folder = PathBuf::from(std::env::var_os(variable)?);
        folder.is_absolute().then_some(folder)
    };
    let caches = folder_in("XDG_CACHE_HOME").or_else(|| Some(folder_in("HOME")?.join(".cache")));
    Sandbox::new(caches.map(|caches| caches.join("wharfage")).as_deref())
}
