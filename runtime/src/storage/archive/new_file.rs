//! The name and the contents that a dead letter gets in the archive.

use std::{
    io::{self, Write},
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;

use super::Record;
use crate::{
    config::{Limits, Queue},
    letters::base_id,
    model::{Message, headers},
};

/// Each part of a file's name is cut to this many characters.
const MAX_NAME_PART: usize = 60;

/// What the letters of one write have in common.
#[derive(Clone)]
pub struct Batch {
    pub queue: Arc<Queue>,
    pub limits: Limits,
    pub gzip: bool,
    pub time: Timestamp,
}

/// The name that a file should get.
pub struct NewName {
    stem: String,
    extension: &'static str,
}

impl Batch {
    /// Returns the folder of the batch's day.
    pub fn folder(&self) -> String {
        self.time.strftime("%Y/%m/%d").to_string()
    }

    /// Returns a letter's name and contents. This decodes the body, so it blocks.
    pub fn encode(&self, message: &Message) -> io::Result<(NewName, Vec<u8>)> {
        let record = Record::of(message, &self.queue, &self.limits, self.time);
        let name = NewName {
            stem: format!(
                "{}/{}",
                self.folder(),
                file_stem(&record, message, &base_id(&self.queue, message))
            ),
            extension: if self.gzip { "json.gz" } else { "json" },
        };
        let mut text = serde_json::to_vec_pretty(&record)?;
        text.push(b'\n');
        if !self.gzip {
            return Ok((name, text));
        }
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&text)?;
        Ok((name, gzip.finish()?))
    }
}

impl NewName {
    /// Nothing is ever overwritten. If a name is taken, the next copy gets `-2`, then `-3`, and so
    /// on.
    pub fn of_copy(&self, copy: u32) -> String {
        let Self { stem, extension } = self;
        if copy == 1 {
            format!("{stem}.{extension}")
        } else {
            format!("{stem}-{copy}.{extension}")
        }
    }
}

/// Returns a file's name without its extension: the time, the task type, the name of the task's log
/// file and the letter's id.
fn file_stem(record: &Record, message: &Message, id: &str) -> String {
    let parts = [
        record.task_type.as_deref(),
        message.header_text(headers::LOG_FILENAME).as_deref(),
        Some(id),
    ]
    .map(safe_name_part);
    format!("{}_{}", record.timestamp, parts.join("_"))
}

/// Turns text from a message into part of a file's name, which cannot lead out of its folder.
fn safe_name_part(text: Option<&str>) -> String {
    let text = text.filter(|text| !text.is_empty()).unwrap_or("unknown");
    let mut part = String::new();
    for c in text.chars().take(MAX_NAME_PART) {
        let is_safe = c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
        part.push(if is_safe { c } else { '-' });
    }
    part.replace("..", "--")
}
