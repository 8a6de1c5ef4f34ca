//! Joins the main file and the included files into one configuration.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    Categories, Config, Files, Included, MainFile, Plugin, Problem, Queue, Route, RouteTable, Rule,
    Span, Token,
};
use crate::model::fingerprint;

/// The names and secrets that must be unique, each with the name of the file that has it.
#[derive(Default)]
pub(super) struct Taken {
    plugins: HashMap<String, String>,
    routes: HashMap<String, String>,
    secrets: HashMap<String, String>,
}

impl Taken {
    /// Takes the names and secrets of a file. If an earlier file has any of them, this takes
    /// nothing, and returns an error for each.
    pub fn take<'a>(
        &mut self,
        file: &str,
        plugins: impl Iterator<Item = &'a Arc<Plugin>> + Clone,
        routes: &[Arc<Route>],
        tokens: &[Token],
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut refuse = |span: &Span, what: String, other: Option<&String>, hint: &str| {
            if let Some(other) = other {
                let message = format!("{what} is in {other} too");
                problems.push(Problem::error(span.clone(), message).hint(hint));
            }
        };
        for plugin in plugins.clone() {
            let hint = "give each plugin a name of its own; they can share a path";
            refuse(
                &plugin.span,
                format!("a plugin named {}", plugin.name),
                self.plugins.get(&plugin.name),
                hint,
            );
        }
        for route in routes {
            let hint = "give each route a name of its own";
            refuse(
                &route.handler.span,
                format!("a route named \"{}\"", route.name),
                self.routes.get(&route.name),
                hint,
            );
        }
        for token in tokens {
            let hint = "each name needs a token of its own";
            refuse(
                &Span::File,
                format!("the secret of the token \"{}\"", token.name),
                self.secrets.get(token.secret.expose()),
                hint,
            );
        }
        if problems.is_empty() {
            let of_file = |name: &str| (name.to_owned(), file.to_owned());
            self.plugins
                .extend(plugins.map(|plugin| of_file(&plugin.name)));
            self.routes
                .extend(routes.iter().map(|route| of_file(&route.name)));
            self.secrets
                .extend(tokens.iter().map(|token| of_file(token.secret.expose())));
        }
        problems
    }
}

/// Returns the configuration that the files make together. The included files' routes come first.
pub(super) fn merge(main: &Arc<MainFile>, included: Vec<Included>) -> Config {
    let mut config = main.config.clone();
    config.routes.clear();
    let mut inputs = vec![main.config.fingerprint.as_bytes()];
    for file in &included {
        let standing = if file.serving().is_some() {
            "serving"
        } else {
            "unusable"
        };
        inputs.extend(
            [
                &file.file.name,
                &file.contents.version.fingerprint,
                standing,
            ]
            .map(str::as_bytes),
        );
        if let Some(contents) = file.serving() {
            config.plugins.extend(contents.plugins.clone());
            config.routes.extend(contents.routes.iter().cloned());
            config.admin.tokens.extend(contents.tokens.iter().cloned());
        }
    }
    config.fingerprint = fingerprint(&inputs);
    config.routes.extend(main.config.routes.iter().cloned());
    config.route_table = route_table(&main.config, &included);
    for queue in &mut config.queues {
        let delays = wait_delays(queue, &config.routes, &config.categories);
        if delays != queue.wait_delays {
            Arc::make_mut(queue).wait_delays = delays;
        }
    }
    config.files = Files {
        main: Some(main.clone()),
        included,
    };
    config
}

/// The tasks of an unusable file must not reach the main file's routes, which would handle them in
/// another way, nor become dead letters for want of a route. So its rules hold them.
fn route_table(main: &Config, included: &[Included]) -> RouteTable {
    let mut table = RouteTable::default();
    let mut held_partners = BTreeSet::new();
    // The copy of a file must not hold the tasks that its original serves, so its rules come last.
    let (copies, others): (Vec<_>, Vec<_>) = included
        .iter()
        .partition(|file| file.has_conflict && file.serving().is_none());
    for file in others.into_iter().chain(copies) {
        let contents = &file.contents;
        let is_unclear = file.serving().is_none() && contents.has_doubts;
        for route in &contents.routes {
            // With a misspelt `owner` or `when`, one partner's route would hold everyone's tasks.
            let is_narrowed = route.handler.plugin.owner.is_some() || !route.when.is_empty();
            if file.serving().is_some() {
                table.push(&main.queues, &Rule::Serve(route.clone()));
            } else if is_narrowed || !is_unclear {
                table.push(&main.queues, &Rule::Hold(route.clone()));
            }
        }
        if is_unclear {
            held_partners.extend(file.likely_partners());
            table.holds_unrouted = true;
        }
    }
    if !held_partners.is_empty() {
        table.push(&main.queues, &Rule::HoldPartners(Arc::new(held_partners)));
    }
    for route in &main.routes {
        table.push(&main.queues, &Rule::Serve(route.clone()));
    }
    table
}

/// Returns every delay that a message of `queue` can be given, shortest first.
pub(super) fn wait_delays(
    queue: &Queue,
    routes: &[Arc<Route>],
    categories: &Categories,
) -> Vec<Duration> {
    let mut delays = queue.retry.delays.clone();
    for route in routes.iter().filter(|route| route.queue == queue.key) {
        delays.extend(&route.retry.delays);
    }
    for category in categories.iter() {
        delays.extend(category.retry.delays.iter().flatten());
    }
    delays.sort();
    delays.dedup();
    delays
}
