//! `[[schedules]]`: messages that the host publishes at set times.

use std::sync::Arc;

use croner::{
    Cron,
    parser::{CronParser, Year},
};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use strum::VariantNames;

use super::{
    Queue,
    item::Item,
    key::{Key, Kind},
    queues,
    section::Section,
};
use crate::model::{MAX_SHORT_STRING_BYTES, Table, text};

/// This leaves room in a message's id for the time.
const MAX_NAME_BYTES: usize = 100;

pub(super) const KEYS: &[Key] = &[
    Key::new("name", Kind::Text)
        .required("\"nightly-export\"")
        .description("The schedule's name, which must be unique."),
    Key::new("cron", Kind::Text)
        .required("\"30 2 * * *\"")
        .description(
            "The minute, hour, day of the month, month and day of the week. A sixth field, at the \
             start, is the second.",
        ),
    Key::new("time_zone", Kind::Text)
        .default("UTC")
        .description("The time zone of `cron`, by its IANA name, such as `Europe/Warsaw`."),
    Key::new("queue", Kind::Text)
        .required("\"tasks\"")
        .description("The work queue to publish to."),
    Key::new("body", Kind::Any)
        .required("{ type = \"EXPORT\" }")
        .description("The message. Text is sent as it is, and any other value as JSON."),
    Key::new("headers", Kind::Map(&Kind::Text)).description("Headers to add to the message."),
    Key::new("missed", Kind::Choice(Missed::VARIANTS))
        .default("latest")
        .description("Which of the times that passed while no host could publish are made up for."),
];

/// A message, and when to publish it. [`KEYS`] describes the fields that have no comment.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub name: String,
    pub cron: Cron,
    /// The expression as the user wrote it.
    pub cron_text: String,
    pub time_zone: TimeZone,
    /// The work queue's name on the broker.
    pub queue: String,
    pub body: String,
    pub headers: Table,
    pub missed: Missed,
}

/// What to do about the times that passed while no host could publish.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Missed {
    /// One message is published, for the latest of those times.
    Latest,
    /// A message is published for each of them.
    All,
    Skip,
}

impl Schedule {
    /// Returns the first time after `time`. All times are in epoch milliseconds.
    pub fn next_after(&self, time: i64) -> Option<i64> {
        let next = self.cron.find_next_occurrence(&self.zoned(time)?, false);
        Some(next.ok()?.timestamp().as_millisecond())
    }

    /// Returns the last time that is not after `time`.
    pub fn last_until(&self, time: i64) -> Option<i64> {
        let last = self.cron.find_previous_occurrence(&self.zoned(time)?, true);
        Some(last.ok()?.timestamp().as_millisecond())
    }

    pub fn time_zone_name(&self) -> &str {
        self.time_zone.iana_name().unwrap_or("UTC")
    }

    fn zoned(&self, time: i64) -> Option<ZonedDateTime> {
        let whole_second = Timestamp::from_second(time.div_euclid(1000)).ok()?;
        Some(whole_second.to_zoned_datetime(self.time_zone.clone()))
    }

    fn read(section: &Section, queues: &[Arc<Queue>], earlier: &[Arc<Self>]) -> Option<Self> {
        let name = section.read("name", |item| read_name(item, earlier));
        let cron = section.read("cron", read_cron);
        let time_zone = section.read_or_default("time_zone", read_time_zone);
        let queue = section.read("queue", |item| queues::read_reference(item, queues));
        let body = section.read("body", read_body);
        let headers = read_headers(&section.section("headers"), queue.map(Arc::as_ref));
        let missed = section.read_or_default("missed", Item::choice);
        let (cron, cron_text) = cron?;
        Some(Self {
            name: name?,
            cron,
            cron_text,
            time_zone,
            queue: queue?.name.clone(),
            body: body?,
            headers,
            missed,
        })
    }
}

pub(super) fn read(root: &Section, queues: &[Arc<Queue>]) -> Vec<Arc<Schedule>> {
    let mut schedules = Vec::new();
    for item in root.list("schedules") {
        if let Some(schedule) = Schedule::read(&item.section(), queues, &schedules) {
            schedules.push(Arc::new(schedule));
        }
    }
    schedules
}

fn read_name(item: &Item, earlier: &[Arc<Schedule>]) -> Option<String> {
    let name = item.non_empty_text()?;
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return item.refuse("cannot be used", "a name has up to 100 bytes, on one line");
    }
    if earlier.iter().any(|schedule| schedule.name == name) {
        return item.refuse("is that of an earlier schedule", "give each its own name");
    }
    Some(name)
}

fn read_body(item: &Item) -> Option<String> {
    let body = text::of_json(&item.json()?);
    match serde_json::from_str::<serde::de::IgnoredAny>(&body) {
        Err(error) if body.starts_with('{') => item.refuse("is not valid JSON", error.to_string()),
        _ => Some(body),
    }
}

fn read_cron(item: &Item) -> Option<(Cron, String)> {
    item.parse("is not a cron expression", |text| {
        let parser = CronParser::builder().year(Year::Disallowed).build();
        let cron = parser.parse(text).map_err(|_| {
            "write the minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7): \
             \"30 2 * * *\" is every day at 02:30"
        })?;
        let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        if cron.find_next_occurrence(&now, false).is_err() {
            return Err("no date matches it".to_owned());
        }
        Ok((cron, text.split_whitespace().collect::<Vec<_>>().join(" ")))
    })
}

fn read_time_zone(item: &Item) -> Option<TimeZone> {
    item.parse("is not a time zone", |name| {
        TimeZone::get(name).map_err(|_| "write an IANA name, such as \"Europe/Warsaw\"".to_owned())
    })
}

fn read_headers(section: &Section, queue: Option<&Queue>) -> Table {
    let mut table = Table::new();
    for (name, item) in section.entries() {
        let is_reserved = queue.is_some_and(|queue| queue.reserves_header(name));
        if is_reserved || name.len() > MAX_SHORT_STRING_BYTES {
            let hint = "a header's name has at most 255 bytes, and is not one that the host sets";
            item.refuse::<()>("cannot be a header", hint);
        } else if let Some(value) = item.text() {
            table.insert(name.to_owned(), value.into());
        }
    }
    table
}
