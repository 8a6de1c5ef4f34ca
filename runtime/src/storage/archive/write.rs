//! Writes archive files, so that each is complete and on disk before its message is acknowledged.
//!
//! A file is first written as a draft in a folder of its own. It is then synced, and moved to the
//! folder for its day.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::record::Record;
use crate::{
    config,
    config::{Limits, Queue},
    letters::base_id,
    model::{Message, headers},
};

/// Each part of a file's name is cut to this many characters.
const MAX_NAME_PART: usize = 60;
/// A file stays in this folder until it is complete.
const DRAFTS_FOLDER: &str = ".drafts";
/// An older draft was left by a host that was killed. It is safe to delete, because its message was
/// never acknowledged.
const MAX_DRAFT_AGE: Duration = Duration::from_secs(3600);

/// A failed write counts against health for this long, unless the next write of its kind succeeds.
const MAX_FAILURE_AGE: Duration = Duration::from_secs(300);

/// Writes dead letters to the archive folder, and remembers recent failures for the health report.
#[derive(Clone)]
pub struct Writer {
    config: config::Archive,
    limits: Limits,
    /// The failure of the latest write of each kind, if it failed. The kinds are kept apart because
    /// a small probe can succeed where a letter does not.
    failures: Arc<Mutex<BTreeMap<WriteKind, WriteFailure>>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum WriteKind {
    LettersOf(String),
    Probe,
}

struct WriteFailure {
    reason: String,
    at: Instant,
}

/// A failure to write to the archive folder.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to the archive at {}: {cause}", .folder.display())]
pub struct WriteError {
    folder: PathBuf,
    cause: io::Error,
}

impl Writer {
    pub fn new(config: config::Archive, limits: Limits) -> Self {
        Self {
            config,
            limits,
            failures: Arc::default(),
        }
    }

    /// Returns the reason for a recent failure to write, or `None` if files are being written.
    pub fn current_error(&self) -> Option<String> {
        self.failures
            .lock()
            .values()
            .find(|failure| failure.at.elapsed() < MAX_FAILURE_AGE)
            .map(|failure| failure.reason.clone())
    }

    /// Archives `messages`, and returns the path of each message's file. If this fails, none of the
    /// messages counts as archived.
    pub async fn write(
        &self,
        queue: &Arc<Queue>,
        messages: Vec<Message>,
    ) -> Result<Vec<PathBuf>, WriteError> {
        let queue = queue.clone();
        let kind = WriteKind::LettersOf(queue.name.clone());
        self.run_blocking(kind, move |writer| {
            writer.write_all(&queue, &messages, Timestamp::now())
        })
        .await
    }

    /// Finds out whether a file could be written now, and clears away abandoned drafts.
    pub async fn probe(&self) -> Result<(), WriteError> {
        self.run_blocking(WriteKind::Probe, |writer| {
            let folder = writer.ensure_drafts_folder()?;
            remove_abandoned_drafts(&folder)?;
            let draft = writer.write_draft(&folder, &Record::default())?;
            draft.as_file().sync_all()
        })
        .await
    }

    /// Runs `work` on a thread that may block, and records whether this kind of write failed.
    async fn run_blocking<T: Send + 'static>(
        &self,
        kind: WriteKind,
        work: impl FnOnce(Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, WriteError> {
        let writer = self.clone();
        let result = tokio::task::spawn_blocking(|| work(writer)).await;
        let result = result
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|cause| WriteError {
                folder: self.config.path.clone(),
                cause,
            });
        match &result {
            Ok(_) => {
                self.failures.lock().remove(&kind);
            }
            Err(error) => {
                let failure = WriteFailure {
                    reason: error.to_string(),
                    at: Instant::now(),
                };
                self.failures.lock().insert(kind, failure);
            }
        }
        result
    }

    /// Writes every file before it syncs any, which lets the file system commit them together.
    fn write_all(
        &self,
        queue: &Queue,
        messages: &[Message],
        now: Timestamp,
    ) -> io::Result<Vec<PathBuf>> {
        let folder = self.config.path.join(now.strftime("%Y/%m/%d").to_string());
        create_durably(&folder)?;
        let drafts_folder = self.ensure_drafts_folder()?;
        let mut drafts = Vec::new();
        for message in messages {
            let record = Record::of(message, queue, &self.limits, now);
            let draft = self.write_draft(&drafts_folder, &record)?;
            let stem = file_stem(&record, message, &base_id(queue, message));
            drafts.push((draft, stem));
        }
        for (draft, _) in &drafts {
            draft.as_file().sync_all()?;
        }
        let extension = if self.config.gzip { "json.gz" } else { "json" };
        let mut paths = Vec::with_capacity(drafts.len());
        for (draft, stem) in drafts {
            paths.push(persist_with_unique_name(draft, &folder, &stem, extension)?);
        }
        fs::File::open(&folder)?.sync_all()?;
        Ok(paths)
    }

    fn ensure_drafts_folder(&self) -> io::Result<PathBuf> {
        let folder = self.config.path.join(DRAFTS_FOLDER);
        create_durably(&folder)?;
        Ok(folder)
    }

    fn write_draft(&self, folder: &Path, record: &Record) -> io::Result<NamedTempFile> {
        let draft = tempfile::Builder::new()
            .prefix(".writing-")
            .make_in(folder, |path| fs::File::create_new(path))?;
        let mut text = serde_json::to_vec_pretty(record)?;
        text.push(b'\n');
        if self.config.gzip {
            let mut gzip = GzEncoder::new(BufWriter::new(draft.as_file()), Compression::default());
            gzip.write_all(&text)?;
            gzip.finish()?.flush()?;
        } else {
            draft.as_file().write_all(&text)?;
        }
        Ok(draft)
    }
}

fn remove_abandoned_drafts(folder: &Path) -> io::Result<()> {
    for draft in fs::read_dir(folder)?.flatten() {
        if let Ok(modified) = draft.metadata().and_then(|file| file.modified())
            && modified.elapsed().is_ok_and(|age| age > MAX_DRAFT_AGE)
        {
            let _ = fs::remove_file(draft.path());
        }
    }
    Ok(())
}

/// Creates `folder` and any missing parents. A new folder survives a power cut only once its parent
/// is synced.
fn create_durably(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let Some(parent) = folder.parent() else {
        return Ok(());
    };
    create_durably(parent)?;
    fs::create_dir_all(folder)?;
    fs::File::open(parent)?.sync_all()
}

/// Moves `draft` into `folder`. It overwrites nothing: if the name is taken, it adds `-2`, `-3` and
/// so on.
fn persist_with_unique_name(
    mut draft: NamedTempFile,
    folder: &Path,
    stem: &str,
    extension: &str,
) -> io::Result<PathBuf> {
    let mut copy = 1;
    loop {
        let name = if copy == 1 {
            format!("{stem}.{extension}")
        } else {
            format!("{stem}-{copy}.{extension}")
        };
        let path = folder.join(name);
        match draft.persist_noclobber(&path) {
            Ok(_) => return Ok(path),
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => draft = taken.file,
            Err(failed) => return Err(failed.error),
        }
        copy += 1;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[tokio::test]
    async fn a_probe_deletes_an_abandoned_draft_and_keeps_a_fresh_draft() {
        let config = config("queues.q = {}");
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::new(
            config::Archive {
                path: folder.path().into(),
                ..config.archive.clone()
            },
            config.limits,
        );
        let drafts = writer.ensure_drafts_folder().unwrap();
        let old = drafts.join("old");
        let fresh = drafts.join("fresh");
        fs::File::create(&old)
            .unwrap()
            .set_modified(std::time::SystemTime::now() - 2 * MAX_DRAFT_AGE)
            .unwrap();
        fs::File::create(&fresh).unwrap();

        writer.probe().await.unwrap();

        assert_eq!((old.exists(), fresh.exists()), (false, true));
    }

    #[test]
    fn hostile_names_stay_inside_the_folder_and_nothing_is_overwritten() {
        let config = config("queues.q = {}");
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::new(
            config::Archive {
                path: folder.path().join("archive"),
                ..config.archive.clone()
            },
            config.limits,
        );
        let mut message = Message::default();
        message.set_header(headers::TASK_TYPE, "../../etc/passwd\0");
        message.set_header(headers::LOG_FILENAME, "ż".repeat(1000));
        let id = crate::letters::new_id(&"1d".repeat(16), &message.body);
        message.set_header(headers::LETTER_ID, &*id);

        let paths = writer
            .write_all(
                &config.queues[0],
                &[message.clone(), message],
                "2026-01-05T23:59:59Z".parse().unwrap(),
            )
            .unwrap();

        let stem = format!(
            "archive/2026/01/05/1767657599000_------etc-passwd-_{}_{id}",
            "-".repeat(60)
        );
        assert_eq!(
            paths,
            [
                folder.path().join(format!("{stem}.json")),
                folder.path().join(format!("{stem}-2.json"))
            ]
        );
        assert_eq!(fs::read_dir(paths[0].parent().unwrap()).unwrap().count(), 2);
    }
}
