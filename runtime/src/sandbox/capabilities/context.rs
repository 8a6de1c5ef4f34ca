//! `context`: the log, settings and the time. Always granted.

use crate::{
    message::now_ms,
    sandbox::{
        state::State,
        wit::context::{Host, Level},
    },
};

impl Host for State {
    fn log(&mut self, level: Level, message: String) {
        self.log.write(level, &message);
    }

    fn setting(&mut self, name: String) -> Option<String> {
        let setting = self.call.route_settings.get(&name).or_else(|| self.plugin.settings.get(&name));
        setting.cloned().or_else(|| Some(self.plugin.secrets.get(&name)?.expose().to_owned()))
    }

    fn now_ms(&mut self) -> u64 {
        now_ms().try_into().unwrap_or(0)
    }

    fn stage(&mut self, name: String) {
        self.log.write(Level::Debug, &format!("stage {name}"));
    }

    fn annotate(&mut self, name: String, value: String) {
        self.log.write(Level::Debug, &format!("{name} = {value}"));
    }
}
