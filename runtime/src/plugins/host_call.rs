//! The one path that a plugin's calls to the host take.
//!
//! Each function of the contract builds a [`HostCall`] and passes it to [`dispatch`], which checks
//! the grant, runs or simulates the call, and records it if the run is being observed.

use super::{
    Record, Simulation,
    run_context::RunContext,
    sandbox::wit::{ErrorKind, HostError},
};
use crate::model::text;

/// One request from a plugin, with its arguments.
pub trait HostCall: Clone + Send {
    /// What the call's capability remembers during one run.
    type State: Send;
    type Answer: Send;

    /// Fails unless the plugin's grants allow this call.
    fn authorize(&self, run: &RunContext) -> Result<(), HostError>;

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
    let observer = run.observer.as_deref();
    let copy_to_record = observer.map(|_| call.clone());
    let simulation = observer.and_then(|observer| observer.simulation.as_ref());

    let answer = match (call.authorize(run), simulation) {
        (Err(denied), _) => Err(denied),
        (Ok(()), None) => call.perform(run, state).await,
        (Ok(()), Some(simulation)) => call.simulate(run, state, simulation).await,
    };

    if let Some(observer) = observer
        && let Some(record) = copy_to_record.and_then(|call| call.record(run, &answer))
    {
        observer.record(record);
    }
    answer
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
