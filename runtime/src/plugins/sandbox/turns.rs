//! Sharing the cores between guests that compute for long, without starving everything else.
//!
//! A guest that has used up its time slice must take a turn to go on, and there are only as many
//! turns as cores. So however many guests spin, at most one slice lies between any other task and
//! its next poll. Each plugin may queue for no more turns than that, and so may each partner within
//! it. So the cores are shared between plugins and then partners, and not between their instances.

use std::{
    collections::HashMap,
    pin::{Pin, pin},
    sync::{Arc, LazyLock, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct Turns {
    cores: Arc<Semaphore>,
    places_in_line: Arc<Semaphore>,
    /// Of the partners that are waiting for a turn, or having one.
    partners: Arc<Mutex<HashMap<Option<String>, Weak<Semaphore>>>>,
}

fn one_for_each_core() -> Arc<Semaphore> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));
    Arc::new(Semaphore::new(*CORES))
}

impl Turns {
    pub fn new() -> Self {
        Self {
            cores: one_for_each_core(),
            places_in_line: one_for_each_core(),
            partners: Arc::default(),
        }
    }

    /// The same cores, for another plugin.
    pub fn share(&self) -> Self {
        Self {
            cores: self.cores.clone(),
            places_in_line: one_for_each_core(),
            partners: Arc::default(),
        }
    }

    pub fn player(&self, partner: Option<String>) -> Player {
        Player(Arc::new(Seat {
            turns: self.clone(),
            partner,
            held: Mutex::default(),
        }))
    }

    fn line_of(&self, partner: &Option<String>) -> Arc<Semaphore> {
        let mut partners = self.partners.lock();
        partners
            .get(partner)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let line = one_for_each_core();
                partners.retain(|_, line| line.strong_count() > 0);
                partners.insert(partner.clone(), Arc::downgrade(&line));
                line
            })
    }
}

/// One instance's place in the game.
#[derive(Clone)]
pub struct Player(Arc<Seat>);

struct Seat {
    turns: Turns,
    partner: Option<String>,
    held: Mutex<Vec<OwnedSemaphorePermit>>,
}

impl Player {
    pub fn partner(&self) -> &Option<String> {
        &self.0.partner
    }

    pub fn next_turn(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let seat = self.0.clone();
        Box::pin(async move {
            let (turns, mut permits) = (&seat.turns, Vec::new());
            for line in [
                turns.line_of(&seat.partner),
                turns.places_in_line.clone(),
                turns.cores.clone(),
            ] {
                permits.extend(line.acquire_owned().await.ok());
            }
            // tokio comes back to this only after it has polled its sockets and its other tasks.
            tokio::task::yield_now().await;
            *seat.held.lock() = permits;
        })
    }

    /// Drives a call into the guest. A turn ends whenever the guest stops, for whatever reason.
    pub async fn play<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        std::future::poll_fn(|cx| {
            let polled = call.as_mut().poll(cx);
            self.0.held.lock().clear();
            polled
        })
        .await
    }
}
