//! `wharfage dlq list` and `wharfage dlq groups` print tables of dead letters.

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    admin::types::{
        GroupReply, GroupsQuery, GroupsReply, LetterReply, LettersQuery, LettersReply, Selection,
        TotalMode,
    },
    cli::{
        client::{Client, Reply, optional_cell, print_warning},
        output,
        selection::SelectionArgs,
    },
    model::text,
    storage::store::Order,
};

const TASK_TYPE_WIDTH: usize = 32;
const PARTNER_WIDTH: usize = 16;
const BY_WORDS: &str = "no letter has the whole text, so these have each of its words; a command that \
    changes letters goes only by the whole text";

/// The arguments of `wharfage dlq list`.
#[derive(clap::Args)]
pub struct ListArgs {
    queue: String,
    #[arg(long, default_value_t = 50)]
    limit: u32,
    #[arg(long)]
    offset: Option<u32>,
    /// Newest first
    #[arg(long)]
    newest: bool,
    /// Scan the queue first
    #[arg(long)]
    refresh: bool,
    /// Estimate the total of a search that matches much of a deep queue, which is quicker
    #[arg(long)]
    estimate: bool,
    #[command(flatten)]
    selection: SelectionArgs,
}

/// The arguments of `wharfage dlq groups`.
#[derive(clap::Args)]
pub struct GroupsArgs {
    queue: String,
    #[arg(long, default_value_t = 50, value_parser = output::page_size())]
    limit: u32,
    #[command(flatten)]
    selection: SelectionArgs,
}

/// Prints a page of the chosen letters.
pub async fn letters(client: &Client, args: ListArgs) -> Result<()> {
    let selection = args.selection.into_selection()?;
    let query = LettersQuery {
        limit: Some(args.limit),
        offset: args.offset,
        order: args.newest.then_some(Order::Newest),
        refresh: args.refresh.then_some(true),
        total: args.estimate.then_some(TotalMode::Estimate),
        ..LettersQuery::default()
    };
    let path = ["dlq", &args.queue, "messages"];
    let reply: Reply<LettersReply> = get_selected(client, &path, &selection, &query).await?;
    client.print(&reply, |page| print_letters(page, &selection))
}

/// Sends a GET for the selected letters. In a query, each label is a parameter of its own.
async fn get_selected<T: DeserializeOwned>(
    client: &Client,
    path: &[&str],
    selection: &Selection,
    query: &impl Serialize,
) -> Result<Reply<T>> {
    let mut fields = selection.clone();
    let labels = std::mem::take(&mut fields.labels);
    client
        .get_with_selection(path, &fields, labels, query)
        .await
}

fn print_letters(page: &LettersReply, selection: &Selection) -> Result<()> {
    let warning = page.warning.as_deref();
    print_warning(warning);
    print_warning(page.by_words.then_some(BY_WORDS));
    let total = u64::try_from(page.total).unwrap_or(0);
    let extent = if page.total_is_estimate {
        output::Extent::OfAbout(total)
    } else {
        output::Extent::Of(total)
    };
    output::page(
        [
            "#",
            "ID",
            "FAILED (UTC)",
            "TASK TYPE",
            "PARTNER",
            "CATEGORY",
            "REASON",
        ],
        page.messages.iter().map(letter_row).collect(),
        extent,
        describe_letters(selection, warning),
    )
}

fn letter_row(letter: &LetterReply) -> [String; 7] {
    [
        optional_cell(letter.position),
        letter.id.clone(),
        time_cell(letter.enqueued_at.as_deref()),
        shortened_cell(letter.task_type.as_deref(), TASK_TYPE_WIDTH),
        shortened_cell(letter.partner.as_deref(), PARTNER_WIDTH),
        letter.category.clone(),
        output::first_line(&letter.error_message),
    ]
}

/// Prints the failure groups of the chosen letters.
pub async fn groups(client: &Client, args: GroupsArgs) -> Result<()> {
    let selection = args.selection.into_selection()?;
    let query = GroupsQuery {
        limit: Some(args.limit),
        ..GroupsQuery::default()
    };
    let path = ["dlq", &args.queue, "groups"];
    let reply: Reply<GroupsReply> = get_selected(client, &path, &selection, &query).await?;
    client.print(&reply, |page| print_groups(page, &selection, args.limit))
}

fn print_groups(page: &GroupsReply, selection: &Selection, limit: u32) -> Result<()> {
    let warning = page.warning.as_deref();
    print_warning(warning);
    print_warning(page.by_words.then_some(BY_WORDS));
    output::page(
        [
            "GROUP",
            "COUNT",
            "TREND",
            "FIRST (UTC)",
            "LAST (UTC)",
            "TASK TYPE",
            "PARTNER",
            "PLUGIN",
            "CATEGORY",
            "REASON",
        ],
        page.groups.iter().map(group_row).collect(),
        output::Extent::UpTo(limit),
        describe_letters(selection, warning),
    )
}

fn group_row(group: &GroupReply) -> [String; 10] {
    let reason = match group.code.as_deref() {
        None | Some("") => group.pattern.clone(),
        Some(code) if group.reason_count > 1 => {
            format!(
                "{code}: {} reasons, such as {}",
                group.reason_count, group.pattern
            )
        }
        Some(code) => format!("{code}: {}", group.pattern),
    };
    [
        group.id.clone(),
        group.count.to_string(),
        group.trend.clone(),
        time_cell(group.first_seen.as_deref()),
        time_cell(group.last_seen.as_deref()),
        shortened_cell(group.task_type.as_deref(), TASK_TYPE_WIDTH),
        shortened_cell(group.partner.as_deref(), PARTNER_WIDTH),
        optional_cell(group.plugin.as_ref()),
        group.category.clone(),
        output::first_line(&reason),
    ]
}

fn time_cell(time: Option<&str>) -> String {
    output::brief_time(time.unwrap_or_default())
}

fn shortened_cell(field: Option<&str>, width: usize) -> String {
    text::shorten(field.unwrap_or_default(), width)
}

/// Says what a table lists, so that neither a misspelt filter nor a queue that could not be scanned
/// looks like an empty queue.
fn describe_letters(selection: &Selection, warning: Option<&str>) -> &'static str {
    if warning.is_some() {
        "dead letters in the catalogue, which may be out of date"
    } else if selection.is_everything() {
        "dead letters"
    } else {
        "dead letters that match"
    }
}
