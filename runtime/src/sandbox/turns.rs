//! Sharing the cores between guests that compute for long, without starving everything else.
//!
//! A guest that has used up its time slice must take a turn to go on, and there are only as many
//! turns as cores. So however many guests spin, at most one slice lies between any other task and
//! its next poll. Each plugin may queue for no more turns than that, so the cores are shared
//! between plugins, and not between their instances.

use std::{
    pin::{Pin, pin},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct Turns {
    cores: Arc<Semaphore>,
    places_in_line: Arc<Semaphore>,
}

fn one_for_each_core() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, Into::into)))
}

impl Turns {
    pub fn new() -> Self {
        Self { cores: one_for_each_core(), places_in_line: one_for_each_core() }
    }

    /// The same cores, for another plugin.
    pub fn share(&self) -> Self {
        Self { cores: self.cores.clone(), places_in_line: one_for_each_core() }
    }

    pub fn player(&self) -> Player {
        Player { turns: self.clone(), held: Arc::default() }
    }
}

/// One instance's place in the game.
#[derive(Clone)]
pub struct Player {
    turns: Turns,
    held: Arc<Mutex<Option<(OwnedSemaphorePermit, OwnedSemaphorePermit)>>>,
}

impl Player {
    pub fn next_turn(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let Self { turns, held } = self.clone();
        Box::pin(async move {
            let place = turns.places_in_line.acquire_owned().await.ok();
            let turn = turns.cores.acquire_owned().await.ok();
            // tokio comes back to this only after it has polled its sockets and its other tasks.
            tokio::task::yield_now().await;
            *held.lock() = turn.zip(place);
        })
    }

    /// Drives a call into the guest. A turn ends whenever the guest stops, for whatever reason.
    pub async fn play<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        std::future::poll_fn(|cx| {
            let polled = call.as_mut().poll(cx);
            self.held.lock().take();
            polled
        })
        .await
    }
}
