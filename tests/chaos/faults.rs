//! The faults that a run injects.
//!
//! A fault is over by the time that [`Fault::inject`] returns, except that the hosts must declare a
//! deleted queue again. [`World::recover`] restarts a host that was killed.

use std::time::Duration;

use lapin::{options::QueueDeclareOptions, types::FieldTable};
use tokio::time::sleep;

use crate::{
    random::Random,
    support::*,
    traffic,
    world::{ARCHIVE_FOLDER, RETRY_DELAYS, World},
};

/// A kind of fault. The report prints these names, and their order decides what a seed plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    /// The victim is killed while it handles messages.
    KillHost,
    /// The victim is killed while it retries the dead letters.
    KillInDlqOperation,
    /// The victim is killed while it writes archive files.
    KillInArchiveWrite,
    /// The broker is killed and restarted.
    KillBroker,
    /// The hosts' connections to the broker are cut three times.
    CutConnections,
    /// The hosts' connections to the broker stay open, but carry nothing.
    StallConnections,
    /// The broker blocks every publisher.
    MemoryAlarm,
    DeleteWaitQueue,
    DeleteDeadLetterQueue,
    DeleteWorkQueue,
    /// The store cuts or stalls its connections.
    StoreDown,
    /// The mail server cuts or stalls its connections.
    MailDown,
    /// The archive's path leads to something that is not a folder.
    ArchiveDown,
    /// The hosts reload a truncated plugin, and then a new version of it.
    Reload,
    /// Kafka's broker goes down, and comes back with its records.
    KafkaDown,
}

/// A number from 0 to 999, which sets how long a fault lasts and chooses between its variations.
#[derive(Clone, Copy)]
pub struct Strength(usize);

impl Strength {
    const LIMIT: usize = 1000;

    /// Sleeps for between `min_ms` and `max_ms`, in proportion to the strength.
    async fn sleep_between(self, min_ms: usize, max_ms: usize) {
        let millis = min_ms + (max_ms - min_ms) * self.0 / Self::LIMIT;
        sleep(Duration::from_millis(millis as u64)).await;
    }
}

/// Picks `count` faults in a random order. Each kind comes once before any kind comes again.
pub fn plan(count: usize, seed: u64) -> Vec<(Fault, Strength)> {
    // The ledger uses `seed` itself, and the faults should not follow the same sequence.
    let mut random = Random::new(!seed);
    let mut unused: Vec<Fault> = Vec::new();
    let mut plan = Vec::new();
    for _ in 0..count {
        if unused.is_empty() {
            unused.extend(Fault::ALL);
        }
        let index = random.below(unused.len());
        let strength = Strength(random.below(Strength::LIMIT));
        plan.push((unused.swap_remove(index), strength));
    }
    plan
}

impl Fault {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Returns whether the fault must wait until no message is on its way. If the checker deleted a
    /// queue that held messages, the loss would be its own fault.
    pub fn needs_idle_queues(self) -> bool {
        matches!(
            self,
            Self::DeleteWaitQueue | Self::DeleteDeadLetterQueue | Self::DeleteWorkQueue
        )
    }

    /// Returns the phrase in the steady host's log that shows the fault had an effect, if there is
    /// such a phrase.
    pub fn log_phrase(self) -> Option<&'static str> {
        match self {
            Self::KillBroker | Self::CutConnections | Self::DeleteWorkQueue => {
                Some(traffic::BROKER_DOWN)
            }
            Self::StoreDown => Some(traffic::STORE_DOWN),
            Self::MailDown => Some(traffic::MAIL_DOWN),
            Self::KafkaDown => Some(traffic::KAFKA_DOWN),
            Self::Reload => Some(traffic::PLUGIN_LOADED),
            _ => None,
        }
    }

    /// Injects the fault, and returns whether it came at a moment when it could do harm.
    pub async fn inject(self, world: &mut World, strength: Strength) -> bool {
        if self.needs_idle_queues() {
            world.wait_until_idle().await;
        }
        // Some faults depend on their timing, and check it. The others can always do harm.
        let mut could_harm = true;
        match self {
            Self::KillHost => {
                strength.sleep_between(0, 100).await;
                could_harm = world.has_outstanding_messages();
                world.kill_victim();
            }
            Self::KillInDlqOperation => could_harm = kill_in_dlq_operation(world, strength).await,
            Self::KillInArchiveWrite => could_harm = kill_in_archive_write(world).await,
            Self::KillBroker => {
                strength.sleep_between(0, 500).await;
                world.broker.kill();
                world.broker.start().await;
            }
            Self::CutConnections => {
                for _ in 0..3 {
                    strength.sleep_between(200, 700).await;
                    world.broker_proxy.set_up(false);
                    strength.sleep_between(50, 500).await;
                    world.broker_proxy.set_up(true);
                }
            }
            Self::StallConnections => {
                world.broker_proxy.stall();
                // The longer stalls outlast the heartbeat timeout.
                strength.sleep_between(2000, 15_000).await;
                could_harm = world.has_outstanding_messages();
                world.broker_proxy.set_up(true);
            }
            Self::MemoryAlarm => {
                world.broker.set_memory_alarm(true).await;
                strength.sleep_between(1000, 5000).await;
                let health = world.steady().health().await;
                could_harm = health["components"]["broker"]["blocked"] == true;
                world.broker.set_memory_alarm(false).await;
            }
            Self::DeleteWaitQueue => {
                let delay = RETRY_DELAYS[strength.0 % RETRY_DELAYS.len()];
                delete_empty_queue(world, &World::wait_queue(&world.rig.queue, delay)).await;
            }
            Self::DeleteDeadLetterQueue => {
                world.take_letters().await;
                delete_empty_queue(world, &world.rig.dlq).await;
            }
            Self::DeleteWorkQueue => delete_empty_queue(world, &world.rig.queue).await,
            Self::StoreDown => cut_or_stall(&world.store_proxy, strength).await,
            Self::MailDown => cut_or_stall(&world.mail_proxy, strength).await,
            Self::ArchiveDown => could_harm = break_archive(world, strength).await,
            Self::Reload => reload_plugin(world, strength).await,
            Self::KafkaDown => {
                strength.sleep_between(0, 1000).await;
                world.kafka.set_up(false);
                let steady = world.steady();
                steady
                    .wait_until_degraded_by("sources", "Kafka does not answer")
                    .await;
                world.kafka.set_up(true);
            }
        }
        could_harm
    }
}

/// Kills the victim just after it starts to read the dead-letter queue for `retryAll`. Returns
/// whether the operation was still running.
async fn kill_in_dlq_operation(world: &mut World, strength: Strength) -> bool {
    let amqp = Amqp::connect(&world.broker.url()).await;
    let dlq = world.rig.dlq.clone();
    let reading_has_begun = async {
        while consumer_count(&amqp, &dlq).await == 0 {}
        strength.sleep_between(0, 20).await;
    };
    kill_during(world, "POST retryAll", reading_has_begun).await
}

async fn consumer_count(amqp: &Amqp, queue: &str) -> u32 {
    let passive = QueueDeclareOptions::default().passive();
    amqp.channel
        .queue_declare(queue.into(), passive, FieldTable::default())
        .await
        .unwrap()
        .consumer_count()
}

/// Kills the victim while it has drafts of archive files open. Returns whether it left any behind.
async fn kill_in_archive_write(world: &mut World) -> bool {
    let drafts_folder = world.rig.path(ARCHIVE_FOLDER).join(".drafts");
    let count_drafts = || drafts_folder.read_dir().map_or(0, Iterator::count);
    let drafts_before = count_drafts();
    let writing_has_begun = async {
        while count_drafts() <= drafts_before + 2 {
            tokio::task::yield_now().await;
        }
    };
    kill_during(world, "POST process", writing_has_begun).await;
    // Give the steady host's drafts time to become files, so that only the victim's remain.
    sleep(Duration::from_secs(1)).await;
    count_drafts() > drafts_before
}

/// Asks the victim for an operation on the dead letters, and kills it when `trigger` completes or
/// the operation ends. Returns whether the operation was still running.
async fn kill_during(world: &mut World, call: &str, trigger: impl Future<Output = ()>) -> bool {
    wait_until("some dead letters", async || {
        world.rig.amqp.depth(&world.rig.dlq).await > Some(3)
    })
    .await;
    let call = world.rig.dlq_call(call);
    let (method, path) = call.split_once(' ').unwrap();
    let url = format!("{}{path}", world.victim().url);
    let response = http()
        .request(method.parse().unwrap(), url)
        .bearer_auth(ADMIN)
        .json(&json!({}))
        .send();
    let was_running = tokio::select! {
        _ = response => false,
        () = trigger => true,
    };
    world.kill_victim();
    was_running
}

async fn delete_empty_queue(world: &World, queue: &str) {
    let depth = world.rig.amqp.depth(queue).await;
    assert_eq!(depth, Some(0), "{queue} did not empty");
    world.rig.amqp.delete(queue).await;
}

/// Makes the server behind `proxy` unreachable for a few seconds.
async fn cut_or_stall(proxy: &Proxy, strength: Strength) {
    if strength.0.is_multiple_of(2) {
        proxy.set_up(false);
    } else {
        proxy.stall();
    }
    strength.sleep_between(2000, 6000).await;
    proxy.set_up(true);
}

/// Points the archive at a plain file for a few seconds, and has the victim process the dead
/// letters meanwhile. Returns whether the victim reported that it could not write.
async fn break_archive(world: &World, strength: Strength) -> bool {
    world.link_archive_to("wharfage.toml");
    let call = world.rig.dlq_call("POST process");
    let ((_, reply), ()) = tokio::join!(
        world.victim().request(&call, Some(ADMIN), json!({})),
        strength.sleep_between(2000, 6000)
    );
    world.link_archive_to(ARCHIVE_FOLDER);
    reply.contains("cannot write to the archive")
}

/// Has both hosts reload a truncated plugin, and then a whole plugin of another version.
async fn reload_plugin(world: &World, strength: Strength) {
    let mut truncated = test_plugin(strength.0);
    truncated.truncate(strength.0 * 100);
    let whole = test_plugin(strength.0 + 1);
    for plugin in [truncated, whole] {
        world.rig.write("test.wasm", plugin);
        for host in &world.hosts {
            host.signal("HUP");
        }
        strength.sleep_between(500, 1500).await;
    }
}
