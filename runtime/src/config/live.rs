//! The configuration of a running host.

use std::sync::Arc;

use parking_lot::RwLock;

use super::Config;

/// A shared handle on the configuration that is in effect. A reload replaces it as a whole.
#[derive(Clone)]
pub struct LiveConfig(Arc<RwLock<Arc<Config>>>);

impl LiveConfig {
    pub fn new(config: Arc<Config>) -> Self {
        Self(Arc::new(RwLock::new(config)))
    }

    pub fn get(&self) -> Arc<Config> {
        self.0.read().clone()
    }

    /// The new configuration must agree with the old one in every setting that needs a restart.
    pub fn set(&self, config: Arc<Config>) {
        *self.0.write() = config;
    }
}
