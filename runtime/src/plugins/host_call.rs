//! The one path that a plugin's calls to the host take.
//!
//! Each function of the contract builds a [`HostCall`] and passes it to [`dispatch`]. In production
//! that checks the grant, performs the call, and writes it to the run's tape. In an observed run it
//! may instead answer from a recording or a simulation, and it adds the call to the run's report.

use std::{future::pending, time::Duration};

use super::{
    Observer, Record, Simulation,
    recording::{Clock, Played, Question, Recordable},
    run_context::RunContext,
    sandbox::wit::{ErrorKind, HostError},
};
use crate::model::text;

/// A replayed call that was still under way when its run failed takes this long to fail. The
/// requests that were sent with it can then fail the run first, as they did before.
const OVERTAKEN_CALL_DELAY: Duration = Duration::from_secs(1);

/// One request from a plugin, with its arguments.
pub trait HostCall: Clone + Send {
    /// What the call's capability remembers during one run.
    type State: Send;
    type Answer: Recordable + Send;

    /// Fails unless the plugin's grants allow this call.
    fn authorize(&self, run: &RunContext) -> Result<(), HostError>;

    /// Says what the call asks, for a recording. It returns `None` if a replay can make the call
    /// again by itself, because the answer depends on nothing outside the run.
    fn question(&self, state: &Self::State) -> Option<Question>;

    /// Does what the call asks.
    fn perform(
        self,
        run: &RunContext,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<Self::Answer, HostError>> + Send;

    /// Answers the call in a test or a trial. A call that changes the outside world at once must
    /// override this. Other calls are safe to perform, because their effects are only collected.
    fn simulate(
        self,
        run: &RunContext,
        state: &mut Self::State,
        _simulation: &Simulation,
    ) -> impl Future<Output = Result<Self::Answer, HostError>> + Send {
        self.perform(run, state)
    }

    /// Returns whether a test case has its own answer to the call, which overrides a recording.
    fn has_fixture(&self, _simulation: &Simulation) -> bool {
        false
    }

    /// Returns the time after which the plugin wants the call to give up.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// Changes the run's state as performing the call would have, once a recording has answered it.
    fn note_replayed(&self, _state: &mut Self::State, _answer: &Self::Answer) {}

    /// Describes the call for the report of an observed run, if the report should show it.
    fn record(
        &self,
        _run: &RunContext,
        _answer: &Result<Self::Answer, HostError>,
    ) -> Option<Record> {
        None
    }
}

/// Answers one call from a plugin.
pub async fn dispatch<C: HostCall>(
    run: &RunContext,
    state: &mut C::State,
    call: C,
) -> Result<C::Answer, HostError> {
    if let Some(observer) = &run.observer {
        return Box::pin(dispatch_observed(run, observer, state, call)).await;
    }
    let question = run.tape.takes_calls().then(|| call.question(state));
    let place = question
        .flatten()
        .and_then(|question| run.tape.ask(question));
    let answer = match call.authorize(run) {
        Ok(()) => call.perform(run, state).await,
        Err(denied) => Err(denied),
    };
    if let Some(place) = place {
        run.tape.answer(place, &answer);
    }
    answer
}

async fn dispatch_observed<C: HostCall>(
    run: &RunContext,
    observer: &Observer,
    state: &mut C::State,
    call: C,
) -> Result<C::Answer, HostError> {
    let simulation = observer.simulation.as_ref();
    let played = play(run, state, &call, simulation);
    let answer = match (call.authorize(run), played, simulation) {
        (Err(denied), ..) => Err(denied),
        (_, Some(Played::Answer(recorded)), _) => {
            let answer = Recordable::from_answer(recorded)
                .unwrap_or_else(|| Err(invalid("the recorded answer does not fit this call")));
            answer.inspect(|answer| call.note_replayed(state, answer))
        }
        (_, Some(Played::Hang), _) => Err(hang(call.timeout()).await),
        (_, Some(Played::Missing), Some(Simulation::Replay(_))) => Err(no_recorded_answer()),
        (_, Some(Played::Overtaken), Some(Simulation::Replay(_))) => {
            tokio::time::sleep(OVERTAKEN_CALL_DELAY).await;
            Err(no_recorded_answer())
        }
        (_, _, Some(simulation)) => call.clone().simulate(run, state, simulation).await,
        (_, _, None) => call.clone().perform(run, state).await,
    };
    if let Some(record) = call.record(run, &answer) {
        observer.record(record);
    }
    answer
}

/// Looks a call up in the recording that the run replays, if it replays one.
fn play<C: HostCall>(
    run: &RunContext,
    state: &C::State,
    call: &C,
    simulation: Option<&Simulation>,
) -> Option<Played> {
    let playback = run.playback()?;
    let question = call.question(state)?;
    if simulation.is_some_and(|simulation| call.has_fixture(simulation)) {
        playback.note_answered_by_case(question);
        return None;
    }
    Some(playback.play(question))
}

fn no_recorded_answer() -> HostError {
    let message = "the recording has no answer for this call, and a replay sends nothing";
    HostError::new(ErrorKind::Unavailable, message)
}

/// Waits as for a server that never answers.
async fn hang(timeout: Option<Duration>) -> HostError {
    match timeout {
        Some(timeout) => tokio::time::sleep(timeout).await,
        None => pending().await,
    }
    HostError::new(ErrorKind::TimedOut, "the recorded call got no answer")
}

/// Returns what a clock shows to the plugin, to the microsecond. `now` is what it really shows.
/// WASI's clocks cannot wait for a future, so they come here and not through [`dispatch`].
pub fn read_clock(run: &RunContext, clock: Clock, now: Duration) -> Duration {
    let micros = match run.playback() {
        Some(playback) => playback.read_clock(clock),
        None => now.as_micros() as u64,
    };
    run.tape.add_reading(clock, micros);
    Duration::from_micros(micros)
}

/// Returns the error for a call whose arguments are wrong.
pub fn invalid(message: impl Into<String>) -> HostError {
    HostError::new(ErrorKind::Invalid, message)
}

/// Returns the error for a call that would exceed one of the `[limits]`.
pub fn over_limit(message: String) -> HostError {
    HostError::new(ErrorKind::OverLimit, message)
}

/// Quotes a plugin's text, shortened to fit in an error message.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text::shorten(text, 200))
}
