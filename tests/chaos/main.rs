//! The chaos run sends numbered messages to two hosts, injects faults, and accounts for every
//! message. Run it with scripts/chaos.
//!
//! Each round publishes some messages, injects one fault, and waits for the hosts to recover. The
//! run fails if a message is lost, stuck, wrongly handled or out of order, or if a host stalls.

#![allow(clippy::unwrap_used)]

mod faults;
mod ledger;
mod random;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../support/mod.rs"]
mod support;
mod traffic;
mod world;

use std::{collections::BTreeMap, ops::Range, process::ExitCode, time::Instant};

use clap::Parser;
use faults::{Fault, Strength};
use support::let_new_queues_be_saved;
use traffic::TASK_DONE;
use world::World;

/// A run with at least this many faults is also judged on the host's memory, and on whether each
/// kind of fault had an effect.
const LONG_RUN_FAULTS: usize = 4 * Fault::ALL.len();

#[derive(Parser)]
#[command(name = "scripts/chaos")]
struct Args {
    #[arg(long, default_value_t = 15_000)]
    messages: usize,
    /// Each kind comes once before any comes again
    #[arg(long, default_value_t = Fault::ALL.len())]
    faults: usize,
    /// Fixes each message's kind, and the faults' order and lengths
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Take one message out of the work queue, to show that the checker notices
    #[arg(long)]
    drop_one: bool,
}

impl Args {
    /// Returns how many messages the first `batches` batches hold. The messages are divided evenly
    /// into two batches for each fault, and one batch that follows the last fault.
    fn messages_in(&self, batches: usize) -> usize {
        self.messages * batches / (2 * self.faults + 1)
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let started = Instant::now();
    let mut world = World::new(args.messages, args.seed).await;
    let mut published = 0;
    if args.drop_one {
        published = 1;
        world.traffic.publish(0..1).await;
        world.rig.amqp.take_one(&world.rig.queue).await;
    }
    world.start_hosts().await;

    let mut memory_readings = Vec::new();
    let mut effects_by_fault: BTreeMap<Fault, usize> = BTreeMap::new();
    let mut stalls = 0;
    let plan = faults::plan(args.faults, args.seed);
    for (round, (fault, strength)) in plan.into_iter().enumerate() {
        let middle = args.messages_in(2 * round + 1).max(published);
        let end = args.messages_in(2 * round + 2).max(published);
        let round_started = Instant::now();
        let result = run_round(&mut world, fault, strength, published..middle, middle..end).await;
        published = end;

        stalls += usize::from(result.has_stalled);
        *effects_by_fault.entry(fault).or_insert(0) += usize::from(result.had_effect);
        let memory_mib = world.steady().memory_kib("RssAnon") / 1024;
        memory_readings.push(memory_mib);

        let name = format!("{fault:?}");
        let seconds = round_started.elapsed().as_secs();
        eprintln!(
            "{:4} {name:22} {seconds:3} s, {published} published, host at {memory_mib} MiB{}",
            round + 1,
            result.remark()
        );
    }
    world.traffic.publish(published..args.messages).await;

    let verdict = world.finish().await;
    println!(
        "{} messages, {} faults, seed {}, {} s",
        args.messages,
        args.faults,
        args.seed,
        started.elapsed().as_secs()
    );
    println!("{verdict}\n{:14} {stalls}", "stalls");
    println!(
        "{:14} {:<8} {effects_by_fault:?}",
        "seen to strike",
        effects_by_fault.values().sum::<usize>()
    );

    let mut has_passed = verdict.is_acceptable() && stalls == 0;
    if args.faults >= LONG_RUN_FAULTS {
        let memory_is_flat = report_memory(&memory_readings);
        let each_fault_had_effect = effects_by_fault.values().all(|count| *count > 0);
        has_passed = has_passed && memory_is_flat && each_fault_had_effect;
    }
    if has_passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// What one round showed.
struct RoundResult {
    /// The fault came at a moment when it could do harm, and any log line that it should cause
    /// appeared.
    had_effect: bool,
    /// Some messages never finished, or the steady host finished none.
    has_stalled: bool,
}

impl RoundResult {
    /// Returns the end of the round's progress line.
    fn remark(&self) -> &'static str {
        if self.has_stalled {
            ", STALLED"
        } else if self.had_effect {
            ""
        } else {
            ", not seen to strike"
        }
    }
}

/// Publishes a first batch of messages, injects the fault while it publishes a second batch, and
/// waits for the hosts to recover. If the fault needs idle queues, the second batch follows it.
async fn run_round(
    world: &mut World,
    fault: Fault,
    strength: Strength,
    first_batch: Range<usize>,
    second_batch: Range<usize>,
) -> RoundResult {
    let traffic = world.traffic.clone();
    let phrase = fault.log_phrase();
    let logged_before = phrase.map_or(0, |phrase| traffic.times_logged(phrase));
    let done_before = traffic.times_logged(TASK_DONE);

    traffic.publish(first_batch).await;
    let could_harm = if fault.needs_idle_queues() {
        let could_harm = fault.inject(world, strength).await;
        traffic.publish_slowly(second_batch).await;
        // The hosts have declared the deleted queue again, and the next fault may kill the broker.
        let_new_queues_be_saved().await;
        could_harm
    } else {
        let (could_harm, ()) = tokio::join!(
            fault.inject(world, strength),
            traffic.publish_slowly(second_batch)
        );
        could_harm
    };

    // Check for a stall now. The next fault could free the messages that this fault left hanging,
    // or revive a host that has stopped working.
    let has_recovered = world.recover().await;
    let has_stalled = !has_recovered || traffic.times_logged(TASK_DONE) == done_before;
    let was_logged = phrase.is_none_or(|phrase| traffic.times_logged(phrase) > logged_before);
    RoundResult {
        had_effect: could_harm && was_logged,
        has_stalled,
    }
}

/// Prints the steady host's median memory in each quarter of the run, and returns whether it stayed
/// flat. The host warms up in the first quarter, so the last quarter is compared with the second.
fn report_memory(readings: &[u64]) -> bool {
    let medians = [0, 1, 2, 3].map(|quarter: usize| {
        let start = readings.len() * quarter / 4;
        let end = readings.len() * (quarter + 1) / 4;
        median(&readings[start..end])
    });
    let is_flat = medians[3] <= medians[1] + medians[1] / 10;
    println!(
        "{:14} {medians:?} MiB, the median of each quarter: {}",
        "memory",
        if is_flat { "within a tenth" } else { "GROWING" }
    );
    is_flat
}

fn median(values: &[u64]) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort();
    sorted[sorted.len() / 2]
}
