//! Uses the crates that authors know. tests/libraries.rs builds this as a project of its own.

use std::{
    arch::wasm32,
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use serde::Deserialize;
use serde_json::json;
use wharfage_sdk::{Result, Task, context, outbox};

#[derive(Deserialize)]
struct Message {
    r#do: String,
    to: Option<String>,
}

wharfage_sdk::handler!(handle);

fn handle(_: &Task, message: Message) -> Result {
    if message.r#do == "ask_the_system" {
        log::info!("{}", uuid::Uuid::now_v7());
    }
    if let Some(queue) = &message.to {
        return leave_traces(queue);
    }
    log::warn!("from log");
    tracing::info!(count = 1, "from tracing");
    tracing::trace!("too much");
    let times = [
        context::now_jiff().to_string(),
        context::now_chrono().format("%Y").to_string(),
    ];
    outbox::send("picking", &times)?;
    let random = json!([
        rand::random::<u32>(),
        old_rand::random::<u32>(),
        uuid::Uuid::new_v4().to_string()
    ]);
    outbox::send("picking", &random)
}

/// Publishes the traces that earlier runs left, and then leaves its own. It looks in a static, and
/// in every byte of the memory that it started with and of the pages that it adds.
fn leave_traces(queue: &str) -> Result {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    const PAGE: usize = 1 << 16;
    // This is more than the host resets in place, so both ways of resetting are tested.
    const NEW_PAGES: usize = 128;
    // The stack is at the start of the memory, and never grows down as far as this.
    const UNUSED_STACK: Range<usize> = PAGE..2 * PAGE;
    const MARK: u64 = 0x5eed_1e55_0dd5_cafe;
    let words = |bytes: Range<usize>| bytes.step_by(8).map(|address| address as *mut u64);
    let count_marks = |bytes| {
        let is_mark = |word: &*mut u64| unsafe { word.read_volatile() } == MARK;
        words(bytes).filter(is_mark).count()
    };

    let start_of_new_pages = wasm32::memory_grow::<0>(NEW_PAGES) * PAGE;
    let end = start_of_new_pages + NEW_PAGES * PAGE;
    let found = [
        RUNS.fetch_add(1, Relaxed),
        count_marks(8..UNUSED_STACK.end),
        count_marks(UNUSED_STACK.end..end),
    ];
    for word in words(UNUSED_STACK).chain(words(start_of_new_pages..end)) {
        unsafe { word.write_volatile(MARK) };
    }
    outbox::send(queue, &found)
}
