//! A configuration to rehearse with, and its plugins, each compiled when it is first needed.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;

use crate::{
    config::{Config, Draft, Environment, Limits, Plugin, Queue, Report},
    plugins::sandbox::{Code, Export, Sandbox},
    queues::load_code,
};

pub struct Stage {
    pub config: Arc<Config>,
    /// Use the configured databases, and roll back, rather than empty SQLite files.
    pub live_databases: bool,
    /// For errors in the configuration's own words.
    blank: Report,
    sandbox: Arc<Sandbox>,
    loaded: Mutex<HashMap<String, Arc<Code>>>,
    /// Takes the place of the route's handler or, if it is none, of its classifier.
    understudy: Option<Arc<Code>>,
}

impl Stage {
    pub fn new(draft: Draft) -> Result<Self> {
        let (config, blank) = draft.accept()?;
        Ok(Self {
            config,
            blank,
            live_databases: false,
            sandbox: sandbox(),
            loaded: Mutex::default(),
            understudy: None,
        })
    }

    /// For a file with no configuration: every message goes to it, and it is granted nothing.
    pub fn around(file: &Path) -> Result<Self> {
        let code = Self::compile(file)?;
        let classifier = if code.exports(Export::Classifier) {
            "classifier = 'plugin'"
        } else {
            ""
        };
        let source = format!(
            "[queues.local]\n[plugins.plugin]\npath = 'plugin.wasm'\n\
             [[routes]]\nqueue = 'local'\ntask_type = '*'\nhandler = 'plugin'\n{classifier}"
        );
        let stage = Self::new(Draft::parse(
            Path::new("wharfage.toml"),
            &source,
            &Environment::default(),
        )?)?;
        stage.loaded.lock().insert("plugin".to_owned(), code);
        Ok(stage)
    }

    pub fn with_understudy(self, file: &Path) -> Result<Self> {
        let code = Self::compile(file)?;
        ensure!(
            code.exports(Export::Handler) || code.exports(Export::Classifier),
            "{} exports no handler and no classifier",
            file.display()
        );
        Ok(Self {
            understudy: Some(code),
            ..self
        })
    }

    /// Any plugin's file, as the host would load it. This blocks.
    pub fn compile(file: &Path) -> Result<Arc<Code>> {
        let load = || {
            Code::load(
                &sandbox(),
                &Code::read(file, Limits::PLUGIN_FILE)?,
                None,
                1,
                None,
            )
        };
        load().map_err(|why| anyhow!("{} cannot be loaded: {why}", file.display()))
    }

    /// Who plays `role` on a route whose handler is `handler`, where the configuration casts `cast`.
    pub(super) fn player(
        &self,
        handler: &Plugin,
        cast: Option<&Plugin>,
        role: Export,
    ) -> Result<Option<(Plugin, Arc<Code>)>> {
        let is_own_classifier = cast.is_some_and(|cast| cast.name == handler.name);
        let code = match (&self.understudy, role, cast) {
            (Some(code), Export::Handler, _) if code.exports(role) => code.clone(),
            (Some(code), Export::Classifier, _)
                if code.exports(role) && (is_own_classifier || !code.exports(Export::Handler)) =>
            {
                code.clone()
            }
            (.., Some(cast)) => self.code(cast)?,
            (.., None) => return Ok(None),
        };
        ensure!(
            code.exports(role),
            "the plugin is no handler; give it a failure to classify, with --fail"
        );
        Ok(Some((cast.unwrap_or(handler).clone(), code)))
    }

    /// Fails if a given file would have no part in a scene whose handler does not run.
    pub(super) fn check_understudy(&self) -> Result<()> {
        let is_idle = self
            .understudy
            .as_ref()
            .is_some_and(|code| !code.exports(Export::Classifier));
        ensure!(
            !is_idle,
            "the given plugin is no classifier, and with a given failure no handler runs"
        );
        Ok(())
    }

    fn code(&self, plugin: &Plugin) -> Result<Arc<Code>> {
        if let Some(code) = self.loaded.lock().get(&plugin.name) {
            return Ok(code.clone());
        }
        let one_at_a_time = Plugin {
            concurrency: 1,
            ..plugin.clone()
        };
        let code = load_code(&self.sandbox, &self.config, &one_at_a_time, None);
        let code = code.map_err(|problems| self.blank.with_only(problems))?;
        self.loaded.lock().insert(plugin.name.clone(), code.clone());
        Ok(code)
    }

    pub(super) fn queue(
        &self,
        name: Option<&str>,
        is_routed: impl Fn(&Arc<Queue>) -> bool,
    ) -> Result<&Arc<Queue>> {
        let queues = &self.config.queues;
        let found = match name {
            Some(name) => self.config.queue(name),
            None => queues
                .iter()
                .find(|queue| is_routed(queue))
                .or(queues.first()),
        };
        let known: Vec<_> = queues.iter().map(|queue| &*queue.key).collect();
        found.with_context(|| {
            format!(
                "there is no queue \"{}\"; the configuration has {}",
                name.unwrap_or_default(),
                known.join(", ")
            )
        })
    }
}

/// The cache is the user's own, since the host's may be written only by the host.
fn sandbox() -> Arc<Sandbox> {
    let folder = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute())
    };
    let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    Sandbox::new(caches.map(|caches| caches.join("wharfage")).as_deref())
}
