//! Writes the alert mails. They are plain text, and any text that comes from a message stays on one
//! line.

use super::level::Notice;
use crate::{
    config::{Config, OnProcess, Queue},
    letters::{Letter, group},
    mail::Mail,
    model::{now_ms, text},
    storage::store::{Group, OpenBreaker},
};

const MAX_LISTED_BREAKERS: usize = 50;
const MAX_LISTED_CATEGORIES: usize = 20;
const MAX_EXAMPLE_LINE_LENGTH: usize = 300;

/// A summary of dead letters that no mail has reported yet.
pub struct Digest<'a> {
    /// The route that the letters come from. It is `None` for the digest of the categories in
    /// `alerts.on_categories`.
    pub route: Option<&'a str>,
    /// The name of each category, with its number of letters.
    pub categories: Vec<(String, i64)>,
    pub examples: Vec<Letter>,
}

/// Writes the mail which says that a dead-letter queue is over a threshold, or has recovered.
pub fn depth_mail(
    config: &Config,
    queue: &Queue,
    notice: Notice,
    letters: u32,
    categories: &[(String, i64)],
    groups: &[Group],
) -> Mail {
    let thresholds = config.thresholds(queue);
    let status = notice.to_string().to_uppercase();
    let headline = if notice == Notice::Recovered {
        "DLQ Recovered"
    } else {
        "DLQ Alert"
    };
    let facts = format!(
        "Status:       {status}\n\
         Dead letters: {letters} in {}\n\
         Thresholds:   warning from {}, critical from {}\n\
         Time:         {}\n",
        queue.dead_letter_queue,
        thresholds.warning,
        thresholds.critical,
        text::time(now_ms()),
    );
    let advice = if notice == Notice::Recovered {
        "The queue is below its warning threshold again. Nothing needs doing.\n".to_owned()
    } else {
        format!(
            "{}\n{}{}",
            category_breakdown(config, categories),
            largest_groups(groups),
            next_steps(queue)
        )
    };
    Mail {
        to: config.alerts.to.clone(),
        subject: format!(
            "[{}][{status}] {headline}: {letters} failed {}",
            config.alerts.subject_tag,
            queue.key.replace(['_', '-', '.'], " ")
        ),
        text: format!("{facts}\n{advice}\n{}", footer(config, queue)),
        ..Mail::default()
    }
}

/// Writes the mail that reports new dead letters.
pub fn digest_mail(config: &Config, queue: &Queue, digest: &Digest) -> Mail {
    let total: i64 = digest.categories.iter().map(|(_, count)| count).sum();
    let new = text::count(total as u64, "new dead letter", "new dead letters");
    let source = match digest.route {
        Some(route) => format!("from route {route}"),
        None => {
            let names: Vec<_> = digest
                .categories
                .iter()
                .map(|(name, _)| name.as_str())
                .collect();
            format!("({})", names.join(", "))
        }
    };
    let examples: String = digest.examples.iter().map(describe_letter).collect();
    Mail {
        to: config.alerts.to.clone(),
        subject: format!(
            "[{}][NOTICE] {new} in {} {source}",
            config.alerts.subject_tag, queue.dead_letter_queue
        ),
        text: format!(
            "{new} in {} as of {}.\n\n{}\nThe latest\n{examples}\n{}\n{}",
            queue.dead_letter_queue,
            text::time(now_ms()),
            category_breakdown(config, &digest.categories),
            next_steps(queue),
            footer(config, queue),
        ),
        ..Mail::default()
    }
}

/// Writes the mail that reports open circuit breakers.
pub fn breaker_mail(config: &Config, queue: &Queue, breakers: &[OpenBreaker]) -> Mail {
    let headline = match breakers {
        [only] => format!("Breaker open: {}", only.name()),
        _ => format!("{} breakers open on {}", breakers.len(), queue.name),
    };
    let list: String = breakers
        .iter()
        .take(MAX_LISTED_BREAKERS)
        .map(describe_breaker)
        .collect();
    Mail {
        to: config.alerts.to.clone(),
        subject: format!("[{}][WARNING] {headline}", config.alerts.subject_tag),
        text: format!(
            "These have failed too often in a row:\n{list}\n\
             Their messages are held, and spend no attempts. They go on by themselves once a probe \
             succeeds, and become dead letters after {}.\n\
             See how they stand with: wharfage holds {}\n\n{}",
            text::duration(queue.max_hold),
            queue.name,
            footer(config, queue),
        ),
        ..Mail::default()
    }
}

/// Writes the mail that `wharfage alerts test` sends.
pub fn test_mail(config: &Config) -> Mail {
    Mail {
        to: config.alerts.to.clone(),
        subject: format!("[{}][TEST] Alerts can reach you", config.alerts.subject_tag),
        text: format!(
            "`wharfage alerts test` sent this. Alerts come from {} dead letters, and are critical \
             from {}.\n",
            config.alerts.thresholds.warning, config.alerts.thresholds.critical
        ),
        ..Mail::default()
    }
}

fn describe_letter(letter: &Letter) -> String {
    let labels = join_labels(&[
        letter.task_type.as_deref(),
        letter.partner.as_deref(),
        Some(letter.category.as_str()),
    ]);
    let labels = text::printable(&text::shorten(&labels, MAX_EXAMPLE_LINE_LENGTH));
    let reason = text::printable(&text::shorten(&letter.reason, MAX_EXAMPLE_LINE_LENGTH));
    format!("  {labels} [{}]\n    {reason}\n", letter.id)
}

fn describe_breaker(breaker: &OpenBreaker) -> String {
    format!(
        "  {}, since {}\n    {}\n",
        breaker.name(),
        text::time(breaker.since),
        text::printable(&breaker.reason)
    )
}

fn largest_groups(groups: &[Group]) -> String {
    if groups.is_empty() {
        return String::new();
    }
    let list: String = groups.iter().map(describe_group).collect();
    format!("The largest groups\n{list}\n")
}

fn describe_group(group: &Group) -> String {
    let letter = &group.latest.letter;
    let labels = join_labels(&[
        letter.task_type.as_deref(),
        letter.partner.as_deref(),
        letter.plugin.as_deref(),
        letter.code.as_deref(),
    ]);
    format!(
        "  {} of {} [{}]\n    {}\n",
        group.count,
        text::printable(&labels),
        group.id,
        text::printable(&group::pattern(&letter.reason))
    )
}

/// Joins the labels that are present with commas.
fn join_labels(labels: &[Option<&str>]) -> String {
    let present: Vec<&str> = labels.iter().flatten().copied().collect();
    present.join(", ")
}

fn category_breakdown(config: &Config, categories: &[(String, i64)]) -> String {
    if categories.is_empty() {
        return "The breakdown by category is not available; /api/health says why.\n".to_owned();
    }
    let total: i64 = categories.iter().map(|(_, count)| count).sum();
    let mut breakdown = "By category\n".to_owned();
    for (name, count) in categories.iter().take(MAX_LISTED_CATEGORIES) {
        let advice = match config.categories.get(name).on_process {
            OnProcess::Retry | OnProcess::RetryLater => "worth a retry once the cause is gone",
            OnProcess::Archive => "would fail again as they are",
            OnProcess::Keep => "need a person",
        };
        let percent = 100.0 * *count as f64 / total as f64;
        let name = text::printable(name);
        breakdown.push_str(&format!("  {name}: {count} ({percent:.0}%), {advice}\n"));
    }
    breakdown
}

fn next_steps(queue: &Queue) -> String {
    let name = &queue.name;
    format!(
        "What to do\n  \
         1. Read the reasons in the dashboard, or with: wharfage dlq list {name}\n  \
         2. Mend the cause.\n  \
         3. See what would be retried and archived: wharfage dlq process {name} --dry-run\n  \
         4. Run that without --dry-run, or retry chosen letters.\n"
    )
}

fn footer(config: &Config, queue: &Queue) -> String {
    let name: String = url::form_urlencoded::byte_serialize(queue.name.as_bytes()).collect();
    format!(
        "Dashboard:    {}/#queue={name}\n\
         Retention:    {}\n\
         Archive:      {}\n\
         Max attempts: {}\n\n\
         To turn these mails off, set DLQ_ALERT_ENABLED=false, or enabled = false under \
         [alerts].\n",
        config.admin.url(),
        queue.retention.map_or("forever".to_owned(), text::duration),
        config.archive.path,
        queue.retry.max_attempts,
    )
}
