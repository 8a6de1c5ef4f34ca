//! Making an action touch exactly the letters that its user was shown.
//!
//! A preview fixes the period of the letters that match a filter, and has a digest of their ids. An
//! action that is given the preview leaves later letters alone. It is refused if the letters of that
//! period are no longer the same.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use super::{Dlq, DlqError, ScanCondition};
use crate::{
    config::Queue,
    model::{fingerprint, millis, now_ms},
    storage::store::{Filter, Outline, Page},
};

/// Letters can reach the queue out of order by about this much.
const ARRIVAL_TIME: Duration = Duration::from_millis(300);

/// Identifies a set of letters, and what is to be done with each.
#[derive(Clone, Debug, PartialEq)]
pub struct Preview {
    /// The filter's start, which is fixed here in case it was given as an age such as `2h`.
    since: Option<i64>,
    /// When the latest of the letters failed.
    until: i64,
    digest: String,
}

impl Preview {
    /// `plan` stands for anything that must stay the same besides the letters.
    pub(super) fn of(filter: &Filter, letters: &[Outline], plan: &[u8]) -> Self {
        let mut parts = vec![filter.queue.as_bytes(), plan];
        parts.extend(letters.iter().map(|letter| letter.id.as_bytes()));
        Self {
            since: filter.since,
            until: letters.last().map_or(-1, |letter| letter.failed_at),
            digest: fingerprint(&parts),
        }
    }

    /// Fails unless `letters` and `plan` are the ones that were previewed.
    pub(super) fn check(
        &self,
        filter: &Filter,
        letters: &[Outline],
        plan: &[u8],
    ) -> Result<(), DlqError> {
        if Self::of(filter, letters, plan).digest != self.digest {
            return Err(DlqError::LettersChanged);
        }
        Ok(())
    }

    /// Returns `filter`, confined to the preview's period.
    pub(super) fn confine(&self, filter: &Filter) -> Filter {
        Filter {
            since: self.since,
            until: Some(self.until),
            ..filter.clone()
        }
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since = self.since.map(|time| time.to_string()).unwrap_or_default();
        write!(f, "{since}_{}_{}", self.until, self.digest)
    }
}

impl FromStr for Preview {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "`preview` is wrong; send it exactly as the host gave it";
        let [since, until, digest] = text.split('_').collect::<Vec<_>>()[..] else {
            return Err(HINT);
        };
        let since = (!since.is_empty()).then(|| since.parse());
        Ok(Self {
            since: since.transpose().map_err(|_| HINT)?,
            until: until.parse().map_err(|_| HINT)?,
            digest: digest.to_owned(),
        })
    }
}

impl Dlq {
    /// Returns how many letters match now, and their preview.
    pub async fn preview(
        &self,
        queue: &Arc<Queue>,
        filter: &Filter,
    ) -> Result<(usize, Preview), DlqError> {
        let letters = self.letters_to_preview(queue, filter, None).await?;
        Ok((letters.len(), Preview::of(filter, &letters, &[])))
    }

    /// Lists the oldest letters that match. While letters are arriving, this waits for those that
    /// failed before the latest one. Otherwise they would soon make the preview out of date.
    pub(super) async fn letters_to_preview(
        &self,
        queue: &Arc<Queue>,
        filter: &Filter,
        limit: Option<u32>,
    ) -> Result<Vec<Outline>, DlqError> {
        let letters = self.oldest_letters(queue, filter, limit).await?;
        let latest = letters.last().map_or(0, |letter| letter.failed_at);
        if latest < now_ms() - millis(ARRIVAL_TIME) {
            return Ok(letters);
        }
        tokio::time::sleep(ARRIVAL_TIME).await;
        let up_to_latest = Filter {
            until: Some(latest),
            ..filter.clone()
        };
        self.oldest_letters(queue, &up_to_latest, limit).await
    }

    /// Lists the oldest letters that match. With a preview, they must be its letters, and `limit`
    /// applies to those.
    pub(super) async fn chosen_letters(
        &self,
        queue: &Arc<Queue>,
        filter: &Filter,
        limit: Option<u32>,
        preview: Option<&Preview>,
    ) -> Result<Vec<Outline>, DlqError> {
        let Some(preview) = preview else {
            return self.oldest_letters(queue, filter, limit).await;
        };
        let confined = preview.confine(filter);
        let mut letters = self.oldest_letters(queue, &confined, None).await?;
        preview.check(filter, &letters, &[])?;
        letters.truncate(limit.unwrap_or(u32::MAX) as usize);
        Ok(letters)
    }

    pub(super) async fn oldest_letters(
        &self,
        queue: &Arc<Queue>,
        filter: &Filter,
        limit: Option<u32>,
    ) -> Result<Vec<Outline>, DlqError> {
        self.sync(queue, ScanCondition::IfDifferent).await?;
        let page = Page::first(limit.unwrap_or(u32::MAX));
        Ok(self.store.outlines(filter, page).await?)
    }
}
