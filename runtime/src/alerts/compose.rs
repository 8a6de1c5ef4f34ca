//! The words of each mail. They are plain text, and what comes from messages stays on one line.

use super::level::Notice;
use crate::{
    config::{Config, OnProcess, Queue},
    letters::{Letter, group},
    mail::Mail,
    model::{now_ms, text},
    storage::store::{Group, OpenBreaker},
};

/// Letters that nobody has been told of: those of one route, or else of `alerts.on_categories`.
pub struct Digest<'a> {
    pub route: Option<&'a str>,
    pub categories: Vec<(String, i64)>,
    pub examples: Vec<Letter>,
}

pub fn depth(
    config: &Config,
    queue: &Queue,
    notice: Notice,
    letters: u32,
    categories: &[(String, i64)],
    groups: &[Group],
) -> Mail {
    let (alerts, status) = (&config.alerts, notice.to_string().to_uppercase());
    let headline = if notice == Notice::Recovered {
        "DLQ Recovered"
    } else {
        "DLQ Alert"
    };
    let facts = format!(
        "Status:       {status}\nDead letters: {letters} in {}\nThresholds:   warning from {}, critical from {}\nTime:         {}\n",
        queue.dead_letter_queue,
        alerts.warning,
        alerts.critical,
        text::time(now_ms()),
    );
    let advice = match notice {
        Notice::Recovered => {
            "The queue is below its warning threshold again. Nothing needs doing.\n".to_owned()
        }
        _ => format!(
            "{}\n{}{}",
            breakdown(config, categories),
            largest(groups),
            steps(queue)
        ),
    };
    Mail {
        to: config.alerts.to.clone(),
        subject: format!(
            "[{}][{status}] {headline}: {letters} failed {}",
            alerts.subject_tag,
            queue.key.replace(['_', '-', '.'], " ")
        ),
        text: format!("{facts}\n{advice}\n{}", footer(config, queue)),
        ..Mail::default()
    }
}

pub fn digest(config: &Config, queue: &Queue, digest: &Digest) -> Mail {
    let total: i64 = digest.categories.iter().map(|(_, count)| count).sum();
    let new = text::count(total as u64, "new dead letter", "new dead letters");
    let source = match digest.route {
        Some(route) => format!("from route {route}"),
        None => format!(
            "({})",
            digest
                .categories
                .iter()
                .map(|(name, _)| name.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        ),
    };
    let example = |letter: &Letter| {
        let about = [
            letter.task_type.as_deref(),
            letter.partner.as_deref(),
            Some(&letter.category),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
        let [about, reason] = [&about.join(", "), &letter.reason]
            .map(|words| text::printable(&text::shorten(words, 300)));
        format!("  {about} [{}]\n    {reason}\n", letter.id)
    };
    let examples: String = digest.examples.iter().map(example).collect();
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
            breakdown(config, &digest.categories),
            steps(queue),
            footer(config, queue),
        ),
        ..Mail::default()
    }
}

pub fn breakers(config: &Config, queue: &Queue, opened: &[OpenBreaker]) -> Mail {
    let whose = |breaker: &OpenBreaker| {
        let partner = breaker
            .partner
            .as_ref()
            .map(|partner| format!("{} on ", text::shorten(partner, 60)));
        text::printable(&format!(
            "{}route {}",
            partner.unwrap_or_default(),
            breaker.route
        ))
    };
    let line = |one: &OpenBreaker| {
        format!(
            "  {}, since {}\n    {}\n",
            whose(one),
            text::time(one.since),
            text::printable(&one.reason)
        )
    };
    let headline = match opened {
        [only] => format!("Breaker open: {}", whose(only)),
        _ => format!("{} breakers open on {}", opened.len(), queue.name),
    };
    Mail {
        to: config.alerts.to.clone(),
        subject: format!("[{}][WARNING] {headline}", config.alerts.subject_tag),
        text: format!(
            "These have failed too often in a row:\n{}\nTheir messages are held, and spend no attempts. They go on by themselves once a probe \
             succeeds, and become dead letters after {}.\nSee how they stand with: wharfage holds {}\n\n{}",
            opened.iter().take(50).map(line).collect::<String>(),
            text::duration(queue.max_hold),
            queue.name,
            footer(config, queue),
        ),
        ..Mail::default()
    }
}

fn largest(groups: &[Group]) -> String {
    let line = |Group {
                    id, count, latest, ..
                }: &Group| {
        let Letter {
            task_type,
            partner,
            plugin,
            code,
            reason,
            ..
        } = &latest.letter;
        let about: Vec<_> = [task_type, partner, plugin, code]
            .into_iter()
            .filter_map(Option::as_deref)
            .collect();
        format!(
            "  {count} of {} [{id}]\n    {}\n",
            text::printable(&about.join(", ")),
            text::printable(&group::pattern(reason))
        )
    };
    if groups.is_empty() {
        String::new()
    } else {
        format!(
            "The largest groups\n{}\n",
            groups.iter().map(line).collect::<String>()
        )
    }
}

pub fn test_mail(config: &Config) -> Mail {
    let alerts = &config.alerts;
    Mail {
        to: config.alerts.to.clone(),
        subject: format!("[{}][TEST] Alerts can reach you", alerts.subject_tag),
        text: format!(
            "`wharfage alerts test` sent this. Alerts come from {} dead letters, and are critical from {}.\n",
            alerts.warning, alerts.critical
        ),
        ..Mail::default()
    }
}

fn breakdown(config: &Config, categories: &[(String, i64)]) -> String {
    let total: i64 = categories.iter().map(|(_, count)| count).sum();
    let line = |(name, count): &(String, i64)| {
        let on_process = match config.categories.get(name).on_process {
            OnProcess::Retry | OnProcess::RetryLater => "worth a retry once the cause is gone",
            OnProcess::Archive => "would fail again as they are",
            OnProcess::Keep => "need a person",
        };
        format!(
            "  {}: {count} ({:.0}%), {on_process}\n",
            text::printable(name),
            100.0 * *count as f64 / total as f64
        )
    };
    match categories {
        [] => "The breakdown by category is not available; /api/health says why.\n".to_owned(),
        _ => format!(
            "By category\n{}",
            categories.iter().take(20).map(line).collect::<String>()
        ),
    }
}

fn steps(queue: &Queue) -> String {
    let name = &queue.name;
    format!(
        "What to do\n  1. Read the reasons in the dashboard, or with: wharfage dlq list {name}\n  2. Mend the cause.\n  \
         3. See what would be retried and archived: wharfage dlq process {name} --dry-run\n  4. Run that without --dry-run, or retry chosen letters.\n"
    )
}

fn footer(config: &Config, queue: &Queue) -> String {
    let name: String = url::form_urlencoded::byte_serialize(queue.name.as_bytes()).collect();
    format!(
        "Dashboard:    {}/#queue={name}\nRetention:    {}\nArchive:      {}\nMax attempts: {}\n\n\
         To turn these mails off, set DLQ_ALERT_ENABLED=false, or enabled = false under [alerts].\n",
        config.admin.url(),
        queue.retention.map_or("forever".to_owned(), text::duration),
        config.archive.path.display(),
        queue.retry.max_attempts,
    )
}
