//! Running one message with no broker, through the same routing, sandbox and policy as the worker.
//! What the run would have done is reported and dropped.

mod cases;
mod expect;
pub mod input;
mod props;
mod report;
mod stage;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Instant};

use anyhow::{Context, Result, bail};
pub use cases::Suite;
use parking_lot::Mutex;
use props::Props;
pub use report::Report;
pub use stage::Stage;

use crate::{
    config::{Queue, Route, Settings},
    engine::{
        retry::Schedule,
        routed::{Disposition, Routed},
    },
    letters::redriven,
    model::{Failure, Message, Outcome, RetryState, View, category, code, random_id},
    plugins::sandbox::{Export, Observer, Reply, Run},
    queues::Decoder,
};

/// A message, and the world that it meets.
#[derive(Default)]
pub struct Scene {
    /// By default, the first that has a route for the message.
    pub queue: Option<String>,
    /// A dead letter is taken as a retry would send it.
    pub message: Message,
    pub attempt: Option<u32>,
    /// Over the route's and the plugin's.
    pub settings: Settings,
    /// Settings to do without.
    pub unset: Vec<String>,
    /// In place of the granted folders.
    pub files: BTreeMap<String, Files>,
    pub keys: BTreeMap<String, String>,
    /// Statements that run first, by database.
    pub sql: BTreeMap<String, Vec<String>>,
    /// Messages that are handled first, for the rows and keys that they leave.
    pub earlier: Vec<Message>,
    /// The handler is taken to have failed so, and does not run.
    pub failure: Option<Failure>,
    /// With these, no request leaves.
    pub replies: Option<Vec<Reply>>,
    /// Asked afterwards, each of the named database or of the only one.
    pub queries: Vec<(Option<String>, String)>,
}

#[derive(serde::Deserialize)]
#[serde(
    untagged,
    expecting = "a folder, or a table of file names and their contents"
)]
pub enum Files {
    Folder(PathBuf),
    Contents(BTreeMap<String, String>),
}

/// An error is a fault of the scene or the stage. What the plugin does wrong is in the report.
pub async fn perform(stage: &Stage, mut scene: Scene) -> Result<Report> {
    let (mut props, mut replies) = (Props::new(stage, &scene).await?, scene.replies.take());
    for (message, number) in scene.earlier.iter().zip(1..) {
        let mut earlier = Take::new(stage, &scene, &mut props, replies);
        let report = earlier.play(message, None).await?;
        replies = earlier
            .observer
            .replies
            .as_ref()
            .map(|left| std::mem::take(&mut *left.lock()));
        if !report.succeeded() {
            bail!(
                "earlier message {number} did not succeed: {}",
                report.summary()
            );
        }
        if let Some(fault) = report.faults.first() {
            bail!("in earlier message {number}, {}", report.redact(fault));
        }
    }
    let mut take = Take::new(stage, &scene, &mut props, replies);
    let mut report = take
        .play(&scene.message, Some(scene.attempt.unwrap_or(1)))
        .await?;
    for left in take.observer.replies.iter() {
        report.faults.extend(
            left.lock()
                .iter()
                .map(|reply| format!("no request took the reply for {}", reply.url)),
        );
    }
    for (database, sql) in &scene.queries {
        report.add_rows(props.ask(database.as_deref(), sql).await?);
    }
    Ok(report)
}

/// One message's run.
struct Take<'a, 'p> {
    stage: &'a Stage,
    scene: &'a Scene,
    props: &'a mut Props<'p>,
    observer: Arc<Observer>,
}

impl<'a, 'p> Take<'a, 'p> {
    fn new(
        stage: &'a Stage,
        scene: &'a Scene,
        props: &'a mut Props<'p>,
        replies: Option<Vec<Reply>>,
    ) -> Self {
        let observer = Arc::new(Observer {
            replies: replies.map(Mutex::new),
            ..Observer::default()
        });
        Self {
            stage,
            scene,
            props,
            observer,
        }
    }

    /// `attempt` is `None` for an earlier message.
    async fn play(&mut self, message: &Message, attempt: Option<u32>) -> Result<Report> {
        let config = &self.stage.config;
        let decoder = Decoder::new(config.limits);
        let decoded = decoder.decode(message).await;
        let view = |message| View::new(message, &decoded.body, config.limits.json_depth);
        let is_routed = |queue: &Arc<Queue>| {
            Routed::new(
                config,
                queue,
                &Schedule::of(config, queue),
                view(message),
                random_id,
            )
            .0
            .route
            .is_some()
        };
        let queue = self.stage.queue(self.scene.queue.as_deref(), is_routed)?;
        let mut sent = redriven(
            queue,
            &Message {
                routing_key: queue.name.clone(),
                ..message.clone()
            },
            &queue.name,
        );
        RetryState {
            retries: attempt.unwrap_or(1).saturating_sub(1),
            ..RetryState::default()
        }
        .write(&mut sent);

        let schedule = Schedule::of(config, queue);
        let (routed, route) = Routed::new(config, queue, &schedule, view(&sent), random_id);
        let mut report = Report::new(config, &routed);
        let tracked = routed
            .route
            .and_then(|route| route.track.as_ref())
            .map(|key| routed.key(key))
            .transpose();
        let ending =
            match (
                route,
                tracked.map(|key| key.map(|key| (routed.identity.clone(), key))),
            ) {
                (Err(ending), _) => ending,
                (_, Err(failure)) => routed.refuse(failure),
                (_, Ok(Some(tracked))) if self.props.processed.contains(&tracked) => {
                    Disposition::Duplicate
                }
                (Ok(route), Ok(tracked)) => {
                    let failure = self.scene.failure.clone().filter(|_| attempt.is_some());
                    let ending = self.run(&routed, route, failure, &mut report).await?;
                    self.props.processed.extend(tracked.filter(|_| {
                        matches!(ending, Disposition::Done(_) | Disposition::Skipped(_))
                    }));
                    ending
                }
            };
        report.end(&ending, &self.observer);
        Ok(report)
    }

    async fn run<'r>(
        &mut self,
        routed: &Routed<'r>,
        route: &Route,
        failure: Option<Failure>,
        report: &mut Report,
    ) -> Result<Disposition<'r>> {
        let progress = tokio::sync::watch::Sender::default();
        let task = crate::model::Task {
            progress: Some(progress.clone()),
            ..routed.task()
        };
        let settings = (*route.settings)
            .clone()
            .into_iter()
            .chain(self.scene.settings.clone());
        let settings = Arc::new(
            settings
                .filter(|(name, _)| !self.scene.unset.contains(name))
                .collect(),
        );
        let (outcome, took) = match failure {
            Some(failure) => self
                .stage
                .check_understudy()
                .map(|()| (Outcome::Failed(failure), Default::default()))?,
            None => {
                let plugin = self
                    .props
                    .cast(route, Some(&route.handler.plugin), Export::Handler)?
                    .context("there is no handler")?;
                self.props
                    .set_keys(&plugin, &task, &self.scene.keys)
                    .await?;
                let mut slot = plugin.slot().await;
                (slot.sessions, slot.observer) = (
                    self.props.sessions(&plugin).await?,
                    Some(self.observer.clone()),
                );
                let started = Instant::now();
                let Run { outcome, effects } = slot.handle(&task, &settings).await;
                let took = started.elapsed();
                report.ran(took, &progress.borrow(), &effects);
                match self
                    .props
                    .keep(effects)
                    .await
                    .context("cannot keep the plugin's keys")?
                {
                    Ok(()) => (outcome, took),
                    Err(why) => {
                        let reason = format!(
                            "the handler succeeded, but its transaction was not committed: {why}"
                        );
                        (
                            Outcome::Failed(Failure::host(
                                category::INFRASTRUCTURE,
                                code::SQL,
                                reason,
                            )),
                            took,
                        )
                    }
                }
            }
        };
        let failure = match outcome {
            Outcome::Done => return Ok(Disposition::Done(took)),
            Outcome::Skipped(why) => return Ok(Disposition::Skipped(why)),
            Outcome::Deferred(time) => return Ok(routed.defer(time)),
            Outcome::Failed(failure) => failure,
        };
        let Some(plugin) = self.props.cast(
            route,
            routed.classifier().map(|cast| &**cast),
            Export::Classifier,
        )?
        else {
            return Ok(routed.fail(failure, None, took));
        };
        let classifier = &plugin.config;
        let answer = plugin
            .classify(&task, &settings, &failure, Some(self.observer.clone()))
            .await;
        let verdict = answer.unwrap_or_else(|why| {
            report.faults.push(format!(
                "the classifier {} failed, and was skipped: {why}",
                classifier.name
            ));
            None
        });
        Ok(routed.fail(
            failure,
            verdict.map(|verdict| (&*classifier.name, verdict)),
            took,
        ))
    }
}
