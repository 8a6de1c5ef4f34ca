//! `context`: the log, settings, the time, randomness, and progress for a task's tracker. It needs
//! no grant.

mod log;

use chacha20::rand_core::Rng;
pub use log::{Log, Stream};

use super::wasi::{MAX_RANDOM_BYTES, draw_random, wall_time};
use crate::{
    model::text,
    plugins::{
        Record,
        host_call::{HostCall, dispatch},
        recording::Question,
        redact,
        run_context::RunContext,
        sandbox::{
            State,
            wit::{
                HostError,
                context::{Host, Level},
            },
        },
    },
};

const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 1024;
const MAX_ANNOTATIONS: usize = 32;

/// None of these calls can fail, so the contract gives them no error to return.
impl Host for State {
    async fn log(&mut self, level: Level, message: String) {
        let _ = dispatch(&self.run, &mut self.log, WriteLine { level, message }).await;
    }

    async fn setting(&mut self, name: String) -> Option<String> {
        // A recording keeps all of the settings, so reading one is not a call that it needs.
        let plugin = &self.run.plugin;
        let setting = self.run.route_settings.get(&name);
        let setting = setting.or_else(|| plugin.settings.get(&name)).cloned();
        setting.or_else(|| Some(plugin.secrets.get(&name)?.expose().to_owned()))
    }

    async fn now_ms(&mut self) -> u64 {
        wall_time(&self.run).as_millis() as u64
    }

    async fn random_bytes(&mut self, count: u32) -> Vec<u8> {
        let mut bytes = vec![0; count.min(MAX_RANDOM_BYTES) as usize];
        draw_random(&self.run, |random| random.fill_bytes(&mut bytes));
        bytes
    }

    async fn stage(&mut self, name: String) {
        let name = sanitize(&self.run, &name, MAX_NAME_BYTES);
        let _ = dispatch(&self.run, &mut (), SetStage { name }).await;
    }

    async fn annotate(&mut self, name: String, value: String) {
        let call = Annotate {
            name: sanitize(&self.run, &name, MAX_NAME_BYTES),
            value: sanitize(&self.run, &value, MAX_VALUE_BYTES),
        };
        let _ = dispatch(&self.run, &mut (), call).await;
    }
}

fn sanitize(run: &RunContext, text: &str, max_bytes: usize) -> String {
    text::shorten(&redact(&run.plugin, text), max_bytes)
}

#[derive(Clone)]
struct WriteLine {
    level: Level,
    message: String,
}

impl HostCall for WriteLine {
    type State = Log;
    type Answer = ();

    fn authorize(&self, _: &RunContext) -> Result<(), HostError> {
        Ok(())
    }

    fn question(&self, _: &Log) -> Option<Question> {
        None
    }

    async fn perform(self, _: &RunContext, log: &mut Log) -> Result<(), HostError> {
        log.write(self.level, &self.message);
        Ok(())
    }
}

#[derive(Clone)]
struct SetStage {
    name: String,
}

impl HostCall for SetStage {
    type State = ();
    type Answer = ();

    fn authorize(&self, _: &RunContext) -> Result<(), HostError> {
        Ok(())
    }

    fn question(&self, (): &()) -> Option<Question> {
        None
    }

    async fn perform(self, run: &RunContext, (): &mut ()) -> Result<(), HostError> {
        if let Some(progress) = &run.progress {
            progress.send_if_modified(|progress| {
                let is_new = progress.stage.as_ref() != Some(&self.name);
                progress.stage = Some(self.name);
                is_new
            });
        }
        Ok(())
    }

    fn record(&self, run: &RunContext, _: &Result<(), HostError>) -> Option<Record> {
        run.is_handler().then(|| Record::Value {
            field: "stage",
            value: self.name.clone().into(),
        })
    }
}

#[derive(Clone)]
struct Annotate {
    name: String,
    value: String,
}

impl HostCall for Annotate {
    type State = ();
    /// Whether the annotation was kept.
    type Answer = bool;

    fn authorize(&self, _: &RunContext) -> Result<(), HostError> {
        Ok(())
    }

    fn question(&self, (): &()) -> Option<Question> {
        None
    }

    async fn perform(self, run: &RunContext, (): &mut ()) -> Result<bool, HostError> {
        let Some(progress) = &run.progress else {
            return Ok(false);
        };
        let mut is_kept = false;
        progress.send_if_modified(|progress| {
            let annotations = &mut progress.annotations;
            is_kept = annotations.len() < MAX_ANNOTATIONS || annotations.contains_key(&self.name);
            if is_kept {
                annotations.insert(self.name, self.value);
            }
            // Nobody is woken. Annotations are written with the next stage, or when the run ends.
            false
        });
        Ok(is_kept)
    }

    fn record(&self, run: &RunContext, is_kept: &Result<bool, HostError>) -> Option<Record> {
        (run.is_handler() && matches!(is_kept, Ok(true))).then(|| Record::Entry {
            field: "annotations",
            key: self.name.clone(),
            value: self.value.clone().into(),
        })
    }
}
