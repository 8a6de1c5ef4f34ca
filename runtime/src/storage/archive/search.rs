//! Searches the archive, newest first. It has no index, so a search reads files for a limited time
//! and says where it stopped.

use std::{
    collections::BTreeMap,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt};

use super::{Record, Storage, files};
use crate::{
    config::{Config, Queue},
    letters::{Letter, base_id},
    model::{
        Message, View, body,
        search::{self, SearchMode, passes_filter},
    },
    storage::store::{Entry, TaskRow},
    supervisor::off_thread,
};

const MAX_SEARCH_TIME: Duration = Duration::from_secs(3);

/// Selects the archived messages that match every field that is set.
#[derive(Default)]
pub struct ArchiveFilter {
    pub queue: Option<String>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub category: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Words that must each be in the message or the file's name.
    pub text: Option<String>,
    /// These two apply to the time of archiving.
    pub since: Option<i64>,
    pub until: Option<i64>,
}

/// An archive file that has been read.
pub struct ArchivedLetter {
    /// The file's path within the archive.
    pub file: String,
    pub archived_at: Option<i64>,
    pub queue: Option<String>,
    pub message: Message,
    pub entry: Entry,
}

/// One page of a search's results. The letters in it have no `message`, which can be large.
#[derive(Default)]
pub struct ArchivePage {
    pub letters: Vec<ArchivedLetter>,
    /// The last file that was looked at, if there are more.
    pub next: Option<String>,
    /// Why each file that could not be read was left out.
    pub unreadable: Vec<String>,
}

impl ArchiveFilter {
    fn has_time(&self, time: Option<i64>) -> bool {
        let is_unbounded = self.since.is_none() && self.until.is_none();
        let period = self.since.unwrap_or(i64::MIN)..=self.until.unwrap_or(i64::MAX);
        is_unbounded || time.is_some_and(|time| period.contains(&time))
    }

    fn matches(&self, archived: &ArchivedLetter) -> bool {
        let letter = &archived.entry.letter;
        let has_label = |(name, value): (&String, &String)| {
            let labels = archived.entry.labels.as_ref();
            labels.and_then(|labels| labels.get(name)) == Some(&TaskRow::storable_label(value))
        };
        let has_words = |words: &str| {
            let text = archived.entry.search_text() + &archived.file.to_lowercase();
            let terms = search::terms(words, SearchMode::Words);
            terms.iter().all(|term| term.is_in(&text))
        };
        self.has_time(archived.archived_at)
            && passes_filter(&self.queue, archived.queue.as_deref())
            && passes_filter(&self.partner, letter.partner.as_deref())
            && passes_filter(&self.task_type, letter.task_type.as_deref())
            && passes_filter(&self.category, Some(&letter.category))
            && self.labels.iter().all(has_label)
            && self.text.as_deref().is_none_or(has_words)
    }
}

/// Returns up to `limit` matches among the files that are older than the file `after`.
pub async fn search(
    storage: &Storage,
    config: Arc<Config>,
    filter: ArchiveFilter,
    after: Option<&str>,
    limit: usize,
) -> io::Result<ArchivePage> {
    let deadline = Instant::now() + MAX_SEARCH_TIME;
    let search = Arc::new(Search {
        storage: storage.clone(),
        config,
        filter,
    });
    let examined =
        files::newest_first(storage, "", after).map_ok(move |name| search.clone().examine(name));
    let mut examined = examined.try_buffered(files::CONCURRENCY).boxed();
    let mut page = ArchivePage::default();
    let mut last_seen = None;
    while let Some((name, found)) = examined.try_next().await? {
        if last_seen.is_some() && (page.letters.len() >= limit || Instant::now() > deadline) {
            page.next = last_seen;
            break;
        }
        last_seen = Some(name);
        match found {
            Ok(archived) => page.letters.extend(archived),
            Err(cause) => page.unreadable.push(cause),
        }
    }
    Ok(page)
}

struct Search {
    storage: Storage,
    config: Arc<Config>,
    filter: ArchiveFilter,
}

/// A file's letter if it matches, or the reason that the file cannot be read.
type Finding = Result<Option<ArchivedLetter>, String>;

impl Search {
    async fn examine(self: Arc<Self>, name: String) -> io::Result<(String, Finding)> {
        // A file whose name shows that it is from another time need not be read.
        let time = files::time_in_name(&name);
        if time.is_some() && !self.filter.has_time(time) {
            return Ok((name, Ok(None)));
        }
        let bytes = match self.storage.read(&name).await {
            Ok(Some(bytes)) => bytes,
            // It has just been pruned.
            Ok(None) => return Ok((name, Ok(None))),
            Err(error) if self.storage.fails_as_a_whole() => return Err(error),
            Err(error) => return Ok((name.clone(), Err(format!("{name}: {error}")))),
        };
        let file = name.clone();
        let find = move || {
            let archived = parse(&self.config, file, &bytes)?;
            let is_match = self.filter.matches(&archived);
            Ok(is_match.then(|| ArchivedLetter {
                message: Message::default(),
                ..archived
            }))
        };
        Ok((name, off_thread(find).await))
    }
}

/// Reads the contents of an archive file as a letter. An error starts with the file's name. This
/// decodes the body, so it blocks.
pub fn parse(config: &Config, file: String, bytes: &[u8]) -> Result<ArchivedLetter, String> {
    let with_name = |cause| format!("{file}: {cause}");
    let record = files::text_of(bytes)
        .and_then(|text| Record::parse(&text))
        .map_err(with_name)?;
    let message = record.to_message().map_err(with_name)?;
    let queue = queue_to_read_with(config, record.queue_name.as_deref())
        .ok_or_else(|| with_name("no queue is configured".to_owned()))?;
    let decoded = body::decode(&message, config.limits.decompressed_body);
    let view = View::new(&message, &decoded, config.limits.json_depth);
    let letter = Letter::read(config, &queue, &view, base_id(&queue, &message));
    Ok(ArchivedLetter {
        archived_at: files::time_in_name(&file).or_else(|| record.time()),
        entry: Entry::with_labels(letter, &view, &queue),
        queue: record.queue_name,
        message,
        file,
    })
}

/// A file can outlive its queue. It is then read as a letter of another queue would be, but without
/// that queue's partners and labels.
fn queue_to_read_with(config: &Config, name: Option<&str>) -> Option<Queue> {
    if let Some(queue) = name.and_then(|name| config.queue(name)) {
        return Some(Queue::clone(queue));
    }
    Some(Queue {
        partner_from: None,
        labels: Vec::new(),
        ..Queue::clone(config.queues.first()?)
    })
}
