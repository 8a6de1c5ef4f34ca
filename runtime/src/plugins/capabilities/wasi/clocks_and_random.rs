//! WASI's clocks and randomness, in a form that a run can record and replay.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use chacha20::{
    ChaCha20Rng,
    rand_core::{Rng, SeedableRng, TryRng},
};
use parking_lot::Mutex;
use wasmtime::ensure;
use wasmtime_wasi::{
    HostMonotonicClock, HostWallClock, WasiCtxBuilder, p2::bindings::random::random,
};

use super::MAX_RANDOM_BYTES;
use crate::plugins::{
    host_call::read_clock, recording::Clock, run_context::RunContext, sandbox::State,
};

const RESOLUTION: Duration = Duration::from_micros(1);

/// The clocks and the random generator of one instance. They answer for its current run.
#[derive(Clone)]
pub struct ClocksAndRandom {
    run: Arc<Mutex<Arc<RunContext>>>,
    /// The monotonic clock counts from here.
    made_at: Instant,
}

impl ClocksAndRandom {
    pub fn new(run: Arc<RunContext>) -> Self {
        Self {
            run: Arc::new(Mutex::new(run)),
            made_at: Instant::now(),
        }
    }

    pub fn begin_run(&self, run: Arc<RunContext>) {
        *self.run.lock() = run;
    }

    pub fn add_to(&self, builder: &mut WasiCtxBuilder) {
        builder
            .wall_clock(self.clone())
            .monotonic_clock(self.clone())
            .secure_random(self.clone())
            .insecure_random(self.clone())
            .insecure_random_seed(self.seed_for_hash_maps());
    }

    /// Only an instance's first run asks for this seed, and a replay is always a first run. So the
    /// seed comes from a stream of its own, which leaves the run's other random bytes the same.
    fn seed_for_hash_maps(&self) -> u128 {
        let mut other_stream = ChaCha20Rng::from_seed(self.draw(|random| random.get_seed()));
        other_stream.set_stream(1);
        let mut seed = [0; 16];
        other_stream.fill_bytes(&mut seed);
        u128::from_le_bytes(seed)
    }

    fn draw<T>(&self, draw: impl FnOnce(&mut ChaCha20Rng) -> T) -> T {
        draw_random(&self.run.lock(), draw)
    }
}

/// Passes `draw` the run's random generator. A replay or a test case can choose its seed.
pub fn draw_random<T>(run: &RunContext, draw: impl FnOnce(&mut ChaCha20Rng) -> T) -> T {
    let chosen_seed = || match run.playback() {
        Some(playback) => Some(playback.random_seed()),
        None => {
            let number = run.observer.as_ref()?.seed?;
            Some(ChaCha20Rng::seed_from_u64(number).get_seed())
        }
    };
    run.tape.with_random(chosen_seed, draw)
}

/// Returns the time since the Unix epoch, as the plugin is to see it.
pub fn wall_time(run: &RunContext) -> Duration {
    read_clock(run, Clock::Wall, wall_time_unrecorded(run))
}

/// Returns the time since the Unix epoch, or a test case's time. This is for the host's own use,
/// so it neither adds to a recording nor takes a reading from one.
pub fn wall_time_unrecorded(run: &RunContext) -> Duration {
    let chosen = run.observer.as_ref().and_then(|observer| observer.now);
    chosen.unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// wasmtime's own implementation would take the run's locks for each byte. Python asks for 2,496
/// bytes whenever it seeds a generator.
impl random::Host for State {
    fn get_random_bytes(&mut self, len: u64) -> wasmtime::Result<Vec<u8>> {
        let limit = u64::from(MAX_RANDOM_BYTES);
        ensure!(len <= limit, "requested len {len} exceeds limit {limit}");
        // A recording keeps only the seed, so a byte must always take one word of the stream.
        let bytes = |random: &mut ChaCha20Rng| (0..len).map(|_| random.next_u32() as u8).collect();
        Ok(draw_random(&self.run, bytes))
    }

    fn get_random_u64(&mut self) -> wasmtime::Result<u64> {
        Ok(draw_random(&self.run, ChaCha20Rng::next_u64))
    }
}

impl HostWallClock for ClocksAndRandom {
    fn resolution(&self) -> Duration {
        RESOLUTION
    }

    fn now(&self) -> Duration {
        wall_time(&self.run.lock())
    }
}

impl HostMonotonicClock for ClocksAndRandom {
    fn resolution(&self) -> u64 {
        RESOLUTION.as_nanos() as u64
    }

    fn now(&self) -> u64 {
        let now = read_clock(&self.run.lock(), Clock::Monotonic, self.made_at.elapsed());
        now.as_nanos() as u64
    }
}

impl TryRng for ClocksAndRandom {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.draw(ChaCha20Rng::next_u32))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.draw(ChaCha20Rng::next_u64))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.draw(|random| random.fill_bytes(bytes));
        Ok(())
    }
}
