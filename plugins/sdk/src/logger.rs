//! Sends the macros of `log` and `tracing` to the plugin's log.

use crate::context::{self, Level};

struct HostLogger;

/// Makes the host's log the destination. In a reused instance, that has been done already.
pub fn install() {
    if log::set_logger(&HostLogger).is_ok() {
        // Libraries say a great deal at the trace level, which would use up `limits.log`.
        log::set_max_level(log::LevelFilter::Debug);
    }
}

impl log::Log for HostLogger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record) {
        let level = match record.level() {
            log::Level::Trace => Level::Trace,
            log::Level::Debug => Level::Debug,
            log::Level::Info => Level::Info,
            log::Level::Warn => Level::Warn,
            log::Level::Error => Level::Error,
        };
        context::log(level, record.args());
    }

    fn flush(&self) {}
}
