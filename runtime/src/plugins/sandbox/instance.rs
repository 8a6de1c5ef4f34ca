//! One live instance of a plugin.

use wasmtime::{Store, UpdateDeadline, component};

use super::{plugin::Plugin, state::State, turns::Player, wit::handler};

/// A call gets at least one whole tick before it must take turns.
const FIRST_SLICE: u64 = 2;

pub struct Instance {
    pub store: Store<State>,
    pub player: Player,
    /// `None` until the first call, whose deadline also covers the start.
    started: Option<component::Instance>,
    /// Looked up at the first call.
    pub handler: Option<handler::Guest>,
    pub calls: u32,
}

impl Instance {
    pub fn new(plugin: &Plugin, partner: Option<String>) -> Self {
        let mut store = Store::new(plugin.code.pre.engine(), State::new(plugin));
        store.limiter(|state| &mut state.memory);
        // Lists can overlap in the guest's memory, so without this a small guest could make the host copy without end.
        store.set_hostcall_fuel(plugin.config.memory);
        let player = plugin.code.turns.player(partner);
        let waiting = player.clone();
        store.epoch_deadline_callback(move |_| {
            Ok(UpdateDeadline::YieldCustom(1, waiting.next_turn()))
        });
        Self {
            store,
            player,
            handler: None,
            started: None,
            calls: 0,
        }
    }

    pub async fn start(&mut self, plugin: &Plugin) -> wasmtime::Result<component::Instance> {
        self.store.set_epoch_deadline(FIRST_SLICE);
        self.calls += 1;
        match self.started {
            Some(started) => Ok(started),
            None => Ok(*self
                .started
                .insert(Box::pin(plugin.code.pre.instantiate_async(&mut self.store)).await?)),
        }
    }
}
