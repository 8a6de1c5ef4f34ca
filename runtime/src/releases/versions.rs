//! Uploading a version of a plugin, finding it by name, and loading its code.

use std::sync::Arc;

use super::{ReleaseError, Releases, compile, refuse_if_pinned, short_version};
use crate::{
    config,
    model::{now_ms, text},
    plugins::{
        Plugin,
        registry::{Snapshot, missing_exports},
        sandbox::Code,
    },
    storage::store::{FILE, Version},
    supervisor::off_thread,
};

impl Releases {
    /// Checks that an upload loads, stores it, and returns its code. It serves only once it is
    /// promoted.
    pub async fn push(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        label: &str,
        bytes: Vec<u8>,
    ) -> Result<Arc<Code>, ReleaseError> {
        refuse_if_pinned(plugin)?;
        let bytes = Arc::new(bytes);
        let code = self
            .load(&self.registry.current(), &plugin.name, bytes.clone())
            .await?;
        let version = Version {
            digest: code.digest.clone(),
            size: code.compiled.size as i64,
            actor: actor.to_owned(),
            uploaded_at: now_ms(),
            number: None,
            label: label.to_owned(),
        };
        self.store
            .add_version(plugin, &version, Arc::unwrap_or_clone(bytes))
            .await?;
        let summary = format!(
            "{} was uploaded",
            self.name_of(plugin, &version.digest).await
        );
        self.audit(actor, "push", plugin, &version.digest, &summary)
            .await;
        Ok(code)
    }

    /// Returns a version's whole digest, or `file`. `given` is the word `file`, a name such as `v3`
    /// or the start of a digest. `None` stands for the latest upload.
    pub(super) async fn resolve(
        &self,
        plugin: &config::Plugin,
        given: Option<&str>,
    ) -> Result<String, ReleaseError> {
        let Some(given) = given else {
            let uploads = self.store.versions(plugin).await?;
            return match uploads.first() {
                Some(latest) => Ok(latest.digest.clone()),
                None => Err(unknown_version(plugin, "no upload; push one first")),
            };
        };
        let prefix = given.trim().trim_start_matches("sha256:").to_lowercase();
        if prefix == FILE {
            return Ok(prefix);
        }
        let mut uploads = self.store.versions(plugin).await?;
        uploads.retain(|version| match prefix.strip_prefix('v') {
            Some(number) => version.number.is_some_and(|own| number.parse() == Ok(own)),
            None => version.digest.starts_with(&prefix),
        });
        let problem = match &uploads[..] {
            [only] => return Ok(only.digest.clone()),
            [] => format!("no version \"{}\"", text::shorten(&prefix, 80)),
            _ => format!("several versions that start with \"{prefix}\""),
        };
        Err(unknown_version(plugin, &problem))
    }

    /// Returns a version's code. It compiles the stored upload unless the version is loaded
    /// already.
    pub(super) async fn code(
        &self,
        snapshot: &Snapshot,
        plugin: &str,
        version: &str,
    ) -> Result<Arc<Code>, ReleaseError> {
        let file = configured_file(snapshot, plugin)?;
        if let Some(code) = find_loaded(snapshot, file, version, &[]) {
            return Ok(code);
        }
        let Some(bytes) = self.store.version_bytes(&file.config, version).await? else {
            let why = format!("version {} is no longer kept", short_version(version));
            return Err(ReleaseError::UnknownVersion(why));
        };
        self.load(snapshot, plugin, Arc::new(bytes)).await
    }

    /// Compiles an upload, and checks that it exports what the plugin's routes need.
    async fn load(
        &self,
        snapshot: &Snapshot,
        plugin: &str,
        bytes: Arc<Vec<u8>>,
    ) -> Result<Arc<Code>, ReleaseError> {
        let file = configured_file(snapshot, plugin)?.code.clone();
        let lookup = {
            let sandbox = snapshot.sandbox.clone();
            let bytes = bytes.clone();
            let file = file.clone();
            move || Code::load_if_compiled(&sandbox, &bytes, &file)
        };
        let code = match off_thread(lookup).await {
            Some(code) => code,
            None => self.compile(snapshot, file, bytes).await?,
        };
        let missing = missing_exports(&snapshot.config, plugin, &code)
            .into_iter()
            .next();
        if let Some((export, _)) = missing {
            let why = format!("a route needs a {export}, and it exports none");
            return Err(ReleaseError::Unloadable(why));
        }
        Ok(code)
    }

    async fn compile(
        &self,
        snapshot: &Snapshot,
        file: Arc<Code>,
        bytes: Arc<Vec<u8>>,
    ) -> Result<Arc<Code>, ReleaseError> {
        let sandbox = snapshot.sandbox.clone();
        let _one_at_a_time = self.compiling.lock().await;
        compile::within_limits(&snapshot.config, &bytes)
            .await
            .map_err(ReleaseError::Unloadable)?;
        let loaded = tokio::task::spawn_blocking(move || {
            Code::load(&sandbox, &bytes, file.concurrency, Some(&file))
        })
        .await;
        loaded
            .unwrap_or_else(|error| Err(error.to_string()))
            .map_err(ReleaseError::Unloadable)
    }
}

fn unknown_version(plugin: &config::Plugin, problem: &str) -> ReleaseError {
    ReleaseError::UnknownVersion(format!("plugin {} has {problem}", plugin.name))
}

/// Returns the plugin as it is loaded from its configured file.
fn configured_file<'a>(snapshot: &'a Snapshot, plugin: &str) -> Result<&'a Plugin, ReleaseError> {
    let Some(config) = snapshot.config.plugins.get(plugin) else {
        let why = format!("plugin {plugin} has just been taken out of the configuration");
        return Err(ReleaseError::Conflict(why));
    };
    Ok(snapshot.file(config))
}

/// Finds a version's code without compiling. It looks at the plugin's file, the versions that are
/// serving, and `compiled`.
pub(super) fn find_loaded(
    snapshot: &Snapshot,
    file: &Plugin,
    version: &str,
    compiled: &[Arc<Code>],
) -> Option<Arc<Code>> {
    if version == FILE {
        return Some(file.code.clone());
    }
    let serving = snapshot
        .released(&file.config.name)
        .into_iter()
        .flat_map(|released| released.codes());
    serving
        .chain([&file.code])
        .chain(compiled)
        .find(|code| code.digest == version && code.concurrency == file.code.concurrency)
        .cloned()
}
