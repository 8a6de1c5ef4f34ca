//! `context`: the log, settings, the time, and notes for a task's tracker. Always granted.

use crate::{
    model::{now_ms, text},
    plugins::sandbox::{
        state::State,
        wit::context::{Host, Level},
    },
};

const NAME_BYTES: usize = 64;
const VALUE_BYTES: usize = 1024;
const ANNOTATIONS: usize = 32;

impl Host for State {
    fn log(&mut self, level: Level, message: String) {
        self.log.write(level, &message);
    }

    fn setting(&mut self, name: String) -> Option<String> {
        let setting = self
            .call
            .route_settings
            .get(&name)
            .or_else(|| self.plugin.settings.get(&name));
        setting
            .cloned()
            .or_else(|| Some(self.plugin.secrets.get(&name)?.expose().to_owned()))
    }

    fn now_ms(&mut self) -> u64 {
        now_ms().try_into().unwrap_or(0)
    }

    fn stage(&mut self, name: String) {
        let name = self.tidy(&name, NAME_BYTES);
        if let Some(progress) = &self.call.progress {
            progress
                .send_if_modified(|progress| progress.stage.replace(name.clone()) != Some(name));
        }
    }

    fn annotate(&mut self, name: String, value: String) {
        let (name, value) = (self.tidy(&name, NAME_BYTES), self.tidy(&value, VALUE_BYTES));
        let Some(progress) = &self.call.progress else {
            return;
        };
        // Annotations are written with the next stage, or at the end of the run.
        progress.send_if_modified(|progress| {
            if progress.annotations.len() < ANNOTATIONS || progress.annotations.contains_key(&name)
            {
                progress.annotations.insert(name, value);
            }
            false
        });
    }
}

impl State {
    fn tidy(&self, text: &str, limit: usize) -> String {
        text::shorten(&crate::plugins::sandbox::redact(&self.plugin, text), limit)
    }
}
