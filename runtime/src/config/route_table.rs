//! An index of the routes by queue and partner, so that routing a message takes no longer when
//! there are more partners.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use super::{Queue, Route};

/// One step in the search for a message's route.
#[derive(Clone)]
pub enum Rule {
    /// The route gets the tasks that it matches.
    Serve(Arc<Route>),
    /// The route's file cannot be used, so the tasks that the route matches are held.
    Hold(Arc<Route>),
    /// A file that cannot be used may have routes for these partners, so their tasks are held.
    HoldPartners(Arc<BTreeSet<String>>),
}

/// The rules of every queue.
#[derive(Clone, Default)]
pub struct RouteTable {
    by_queue: HashMap<String, QueueRules>,
    /// Whether a message that would become a dead letter for want of a route is held instead,
    /// because an unusable file may have that route.
    pub holds_unrouted: bool,
}

/// One queue's rules in the order in which they are tried, with lists of positions in that order.
#[derive(Clone, Default)]
struct QueueRules {
    rules: Vec<Rule>,
    for_anyone: Vec<usize>,
    by_partner: HashMap<String, Vec<usize>>,
}

impl Rule {
    /// Returns the rule's route, if that route runs tasks.
    pub fn served(&self) -> Option<&Arc<Route>> {
        match self {
            Self::Serve(route) => Some(route),
            Self::Hold(_) | Self::HoldPartners(_) => None,
        }
    }
}

impl RouteTable {
    /// Adds a rule after the others.
    pub(super) fn push(&mut self, queues: &[Arc<Queue>], rule: &Rule) {
        for queue in queues {
            let partners = match rule {
                Rule::Serve(route) | Rule::Hold(route) if route.queue != queue.key => continue,
                Rule::Serve(route) | Rule::Hold(route) => route.partners(queue),
                Rule::HoldPartners(_) => None,
            };
            let table = self.by_queue.entry(queue.key.clone()).or_default();
            let position = table.rules.len();
            table.rules.push(rule.clone());
            let Some(partners) = partners else {
                table.for_anyone.push(position);
                continue;
            };
            for partner in partners {
                table
                    .by_partner
                    .entry(partner.clone())
                    .or_default()
                    .push(position);
            }
        }
    }

    /// Returns all the rules of a queue, in order.
    pub fn rules(&self, queue: &Queue) -> &[Rule] {
        self.by_queue
            .get(&queue.key)
            .map_or(&[], |table| &table.rules)
    }

    /// Returns, in order, those rules of a queue that could take a message of `partner`.
    pub fn rules_for<'a>(
        &'a self,
        queue: &Queue,
        partner: Option<&str>,
    ) -> impl Iterator<Item = &'a Rule> + use<'a> {
        let table = self.by_queue.get(&queue.key);
        let rules = table.map_or(&[][..], |table| &table.rules);
        let mut shared = table.map_or(&[][..], |table| &table.for_anyone);
        let own = table
            .zip(partner)
            .and_then(|(table, partner)| table.by_partner.get(partner));
        let mut own = own.map_or(&[][..], Vec::as_slice);
        std::iter::from_fn(move || {
            let is_own_next = own
                .first()
                .is_some_and(|own| shared.first().is_none_or(|shared| own < shared));
            let list = if is_own_next { &mut own } else { &mut shared };
            Some(&rules[*list.split_off_first()?])
        })
    }
}

/// The table only repeats the configuration's routes, so it is not printed.
impl fmt::Debug for RouteTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RouteTable")
    }
}
