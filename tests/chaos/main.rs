//! Numbered messages through injected faults, and an account of every one. Run it with scripts/chaos.

#![allow(clippy::unwrap_used)]

mod faults;
mod ledger;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../support/mod.rs"]
mod support;
mod traffic;
mod world;

use std::{collections::BTreeMap, process::ExitCode, time::Instant};

use clap::Parser;
use faults::Fault;
use support::let_new_queues_be_saved;
use traffic::DONE;
use world::World;

/// Only a run with this many faults is judged on its memory, and on whether each kind of fault struck.
const LONG_RUN: usize = 4 * Fault::ALL.len();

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

#[tokio::main]
async fn main() -> ExitCode {
    let (args, began) = (Args::parse(), Instant::now());
    let mut world = World::new(args.messages, args.seed).await;
    let traffic = world.traffic.clone();
    let mark = |half: usize| args.messages * half / (2 * args.faults + 1);
    let mut published = 0;
    if args.drop_one {
        published = 1;
        traffic.publish(0..1).await;
        world.rig.amqp.take_one(&world.rig.queue).await;
    }
    world.start_hosts().await;

    let (mut memory, mut struck, mut stalls) = (Vec::new(), BTreeMap::new(), 0);
    for (round, (fault, strength)) in faults::plan(args.faults, args.seed).into_iter().enumerate() {
        let (middle, end) = (
            mark(2 * round + 1).max(published),
            mark(2 * round + 2).max(published),
        );
        let (injected, signs) = (Instant::now(), || {
            fault.phrase().map(|phrase| traffic.heard(phrase, true))
        });
        let (signs_before, done_before) = (signs(), traffic.heard(DONE, true));
        traffic.publish(published..middle).await;
        let has_struck = if fault.needs_quiet() {
            let has_struck = fault.inject(&mut world, strength).await;
            traffic.publish_slowly(middle..end).await;
            let_new_queues_be_saved().await;
            has_struck
        } else {
            tokio::join!(
                fault.inject(&mut world, strength),
                traffic.publish_slowly(middle..end)
            )
            .0
        };
        published = end;
        // The next fault could cure what this one left hanging, or a host that has stopped working.
        let has_stalled = !world.recover().await || traffic.heard(DONE, true) == done_before;
        let has_struck = has_struck && (signs().is_none() || signs() > signs_before);
        stalls += usize::from(has_stalled);
        *struck.entry(fault).or_insert(0) += usize::from(has_struck);
        memory.push(world.steady().memory("RssAnon") >> 10);
        let (name, seconds) = (format!("{fault:?}"), injected.elapsed().as_secs());
        let remark = if has_stalled {
            ", STALLED"
        } else if has_struck {
            ""
        } else {
            ", not seen to strike"
        };
        eprintln!(
            "{:4} {name:22} {seconds:3} s, {published} published, host at {} MiB{remark}",
            round + 1,
            memory[round]
        );
    }
    traffic.publish(published..args.messages).await;

    let verdict = world.finish().await;
    println!(
        "{} messages, {} faults, seed {}, {} s",
        args.messages,
        args.faults,
        args.seed,
        began.elapsed().as_secs()
    );
    println!("{verdict}\n{:14} {stalls}", "stalls");
    println!(
        "{:14} {:<8} {struck:?}",
        "seen to strike",
        struck.values().sum::<usize>()
    );
    let is_thorough =
        args.faults < LONG_RUN || judge_memory(&memory) && struck.values().all(|count| *count > 0);
    if verdict.is_sound() && stalls == 0 && is_thorough {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The first quarter warms up.
fn judge_memory(readings: &[u64]) -> bool {
    let median = |quarter: usize| {
        let mut part =
            readings[readings.len() * quarter / 4..readings.len() * (quarter + 1) / 4].to_vec();
        part.sort();
        part[part.len() / 2]
    };
    let medians = [0, 1, 2, 3].map(median);
    let is_flat = medians[3] <= medians[1] + medians[1] / 10;
    println!(
        "{:14} {medians:?} MiB, the median of each quarter: {}",
        "memory",
        if is_flat { "within a tenth" } else { "GROWING" }
    );
    is_flat
}
