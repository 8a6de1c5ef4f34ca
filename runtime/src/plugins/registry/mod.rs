//! The plugins that are serving now.

mod load;
mod released;
mod snapshot;

use std::sync::Arc;

pub use load::{load_code, missing_exports};
use parking_lot::RwLock;
pub use released::{Canary, Released};
pub use snapshot::Snapshot;

/// Holds the current [`Snapshot`]. A reload or a release replaces the snapshot as a whole, and a
/// task that is running keeps the one that it started with.
pub struct Registry {
    current: RwLock<Arc<Snapshot>>,
}

impl Registry {
    pub fn new(snapshot: Snapshot) -> Self {
        snapshot.configure_memory();
        Self {
            current: RwLock::new(Arc::new(snapshot)),
        }
    }

    pub fn current(&self) -> Arc<Snapshot> {
        self.current.read().clone()
    }

    pub fn is_current(&self, snapshot: &Arc<Snapshot>) -> bool {
        Arc::ptr_eq(&self.current.read(), snapshot)
    }

    /// Serves a reloaded snapshot. The releases that still apply are carried over to it.
    pub fn replace(&self, reloaded: Snapshot) {
        reloaded.configure_memory();
        let mut current = self.current.write();
        *current = Arc::new(reloaded.with_releases_of(&current));
    }

    /// Serves a release of a plugin. With `None`, the plugin's own file serves again.
    pub fn set_released(&self, plugin: &str, released: Option<&Released>) {
        // This copies the snapshot only if a task or a request is using it.
        Arc::make_mut(&mut self.current.write()).set_released(plugin, released);
    }
}
