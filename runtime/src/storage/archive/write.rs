//! Writing archive files so that each is whole and on disk before its message is acknowledged.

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

const LONGEST_PART: usize = 60;
/// Where a file is until it is whole.
const DRAFTS: &str = ".drafts";
/// A draft this old was left by a host that was killed. Its message was never acknowledged.
const ABANDONED: Duration = Duration::from_secs(3600);

/// A failed write counts against health for this long, unless the next one succeeds.
const FAILURE_STANDS_FOR: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Writer {
    config: config::Archive,
    limits: Limits,
    /// Why the latest write of each kind failed, and when. A small probe can succeed where a letter does not.
    failures: Arc<Mutex<BTreeMap<Writing, (String, Instant)>>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Writing {
    LettersOf(String),
    Probe,
}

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

    /// Why files are not being written, if they are not.
    pub fn trouble(&self) -> Option<String> {
        self.failures
            .lock()
            .values()
            .find(|(_, at)| at.elapsed() < FAILURE_STANDS_FOR)
            .map(|(why, _)| why.clone())
    }

    /// Returns the path of each message's file. If it fails, none of them counts as archived.
    pub async fn write(
        &self,
        queue: &Arc<Queue>,
        messages: Vec<Message>,
    ) -> Result<Vec<PathBuf>, WriteError> {
        let queue = queue.clone();
        let writing = Writing::LettersOf(queue.name.clone());
        self.off_thread(writing, move |writer| {
            writer.write_all(&queue, &messages, Timestamp::now())
        })
        .await
    }

    /// Finds out whether a file could be written now, and clears away abandoned drafts.
    pub async fn probe(&self) -> Result<(), WriteError> {
        self.off_thread(Writing::Probe, |writer| {
            let drafts = writer.drafts()?;
            for draft in fs::read_dir(&drafts)?.flatten() {
                let age = draft
                    .metadata()
                    .and_then(|file| file.modified())
                    .ok()
                    .and_then(|time| time.elapsed().ok());
                if age.is_some_and(|age| age > ABANDONED) {
                    let _ = fs::remove_file(draft.path());
                }
            }
            writer
                .draft(&drafts, &Record::default())?
                .as_file()
                .sync_all()
        })
        .await
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        writing: Writing,
        work: impl FnOnce(Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, WriteError> {
        let writer = self.clone();
        let done = tokio::task::spawn_blocking(|| work(writer)).await;
        let done = done
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|cause| WriteError {
                folder: self.config.path.clone(),
                cause,
            });
        match &done {
            Ok(_) => self.failures.lock().remove(&writing),
            Err(error) => self
                .failures
                .lock()
                .insert(writing, (error.to_string(), Instant::now())),
        };
        done
    }

    /// Writes all before it syncs any, which lets the file system commit them together.
    fn write_all(
        &self,
        queue: &Queue,
        messages: &[Message],
        now: Timestamp,
    ) -> io::Result<Vec<PathBuf>> {
        let folder = self.config.path.join(now.strftime("%Y/%m/%d").to_string());
        create_durably(&folder)?;
        let (unfinished, mut drafts) = (self.drafts()?, Vec::new());
        for message in messages {
            let record = Record::of(message, queue, &self.limits, now);
            drafts.push((
                self.draft(&unfinished, &record)?,
                file_stem(&record, message, &base_id(queue, message)),
            ));
        }
        drafts
            .iter()
            .try_for_each(|(draft, _)| draft.as_file().sync_all())?;
        let ending = if self.config.gzip { "json.gz" } else { "json" };
        let paths = drafts
            .into_iter()
            .map(|(draft, stem)| give_name(draft, &folder, &stem, ending))
            .collect::<io::Result<_>>()?;
        fs::File::open(&folder)?.sync_all()?;
        Ok(paths)
    }

    fn drafts(&self) -> io::Result<PathBuf> {
        let folder = self.config.path.join(DRAFTS);
        create_durably(&folder).map(|()| folder)
    }

    fn draft(&self, folder: &Path, record: &Record) -> io::Result<NamedTempFile> {
        let draft = tempfile::Builder::new()
            .prefix(".writing-")
            .make_in(folder, |path| fs::File::create_new(path))?;
        let mut text = serde_json::to_vec_pretty(record)?;
        text.push(b'\n');
        if self.config.gzip {
            let mut packed =
                GzEncoder::new(BufWriter::new(draft.as_file()), Compression::default());
            packed.write_all(&text)?;
            packed.finish()?.flush()?;
        } else {
            draft.as_file().write_all(&text)?;
        }
        Ok(draft)
    }
}

/// A new folder survives a power cut only once its parent is synced.
fn create_durably(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else {
        return Ok(());
    };
    create_durably(parent)?;
    fs::create_dir_all(folder)?;
    fs::File::open(parent)?.sync_all()
}

fn give_name(
    mut draft: NamedTempFile,
    folder: &Path,
    stem: &str,
    ending: &str,
) -> io::Result<PathBuf> {
    let mut copy = 1;
    loop {
        let path = folder.join(if copy == 1 {
            format!("{stem}.{ending}")
        } else {
            format!("{stem}-{copy}.{ending}")
        });
        match draft.persist_noclobber(&path) {
            Ok(_) => return Ok(path),
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => draft = taken.file,
            Err(failed) => return Err(failed.error),
        }
        copy += 1;
    }
}

fn file_stem(record: &Record, message: &Message, id: &str) -> String {
    let parts = [
        record.task_type.as_deref(),
        message.header_text(headers::LOG_FILENAME).as_deref(),
        Some(id),
    ]
    .map(safe_part);
    format!("{}_{}", record.timestamp, parts.join("_"))
}

fn safe_part(text: Option<&str>) -> String {
    let safe = |c: char| {
        if c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.') {
            c
        } else {
            '-'
        }
    };
    let part: String = text
        .filter(|text| !text.is_empty())
        .unwrap_or("unknown")
        .chars()
        .take(LONGEST_PART)
        .map(safe)
        .collect();
    part.replace("..", "--")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[tokio::test]
    async fn a_draft_that_a_killed_host_left_is_cleared_away_and_a_fresh_one_is_not() {
        let (config, folder) = (config("queues.q = {}"), tempfile::tempdir().unwrap());
        let writer = Writer::new(
            config::Archive {
                path: folder.path().into(),
                ..config.archive.clone()
            },
            config.limits,
        );
        let [old, fresh] = ["old", "fresh"].map(|name| writer.drafts().unwrap().join(name));
        fs::File::create(&old)
            .unwrap()
            .set_modified(std::time::SystemTime::now() - 2 * ABANDONED)
            .unwrap();
        fs::File::create(&fresh).unwrap();

        writer.probe().await.unwrap();

        assert_eq!((old.exists(), fresh.exists()), (false, true));
    }

    #[test]
    fn hostile_names_stay_inside_the_folder_and_nothing_is_overwritten() {
        let (config, folder) = (config("queues.q = {}"), tempfile::tempdir().unwrap());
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
