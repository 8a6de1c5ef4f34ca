//! What goes wrong. Each fault has passed by the time that it returns, but for a deleted queue.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    ledger::random,
    support::*,
    traffic,
    world::{DELAYS, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    KillHost,
    KillInDlqOperation,
    KillInArchiveWrite,
    KillBroker,
    CutConnections,
    StallConnections,
    MemoryAlarm,
    DeleteWaitQueue,
    DeleteDeadLetterQueue,
    DeleteWorkQueue,
    StoreDown,
    MailDown,
    ArchiveDown,
    Reload,
}

/// Each fault with a strength, from 0 to 999.
pub fn plan(count: usize, seed: u64) -> Vec<(Fault, usize)> {
    let (mut below, mut left) = (random(!seed), Vec::new());
    let next = |_| {
        if left.is_empty() {
            left.extend(Fault::ALL);
        }
        (left.swap_remove(below(left.len())), below(1000))
    };
    (0..count).map(next).collect()
}

impl Fault {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Deleting a queue that is not empty would be a loss of the checker's own making.
    pub fn needs_quiet(self) -> bool {
        matches!(
            self,
            Self::DeleteWaitQueue | Self::DeleteDeadLetterQueue | Self::DeleteWorkQueue
        )
    }

    /// What the steady host logs when it feels the fault, where that is the sign of it.
    pub fn phrase(self) -> Option<&'static str> {
        match self {
            Self::KillBroker | Self::CutConnections | Self::DeleteWorkQueue => {
                Some(traffic::NO_BROKER)
            }
            Self::StoreDown => Some(traffic::NO_STORE),
            Self::MailDown => Some(traffic::NO_MAIL),
            Self::Reload => Some(traffic::RELOADED),
            _ => None,
        }
    }

    /// Returns false if it came at a moment when it could do no harm.
    pub async fn inject(self, world: &mut World, strength: usize) -> bool {
        let mut has_struck = true;
        let lasting = |shortest: usize, longest: usize| {
            sleep(Duration::from_millis(
                (shortest + (longest - shortest) * strength / 1000) as u64,
            ))
        };
        if self.needs_quiet() {
            world.quieten().await;
        }
        match self {
            Self::KillHost => {
                lasting(0, 100).await;
                has_struck = world.traffic.ledger.lock().outstanding > 0;
                world.hosts.pop();
            }
            Self::KillInDlqOperation => {
                let (amqp, dlq) = (
                    Amqp::connect(&world.broker.url()).await,
                    world.rig.dlq.clone(),
                );
                let passive = lapin::options::QueueDeclareOptions::default().passive();
                let readers = async || {
                    amqp.channel
                        .queue_declare((&*dlq).into(), passive, Default::default())
                        .await
                };
                let moment = async {
                    while readers().await.unwrap().consumer_count() == 0 {}
                    lasting(0, 20).await;
                };
                has_struck = kill_during(world, "POST retryAll", moment).await;
            }
            Self::KillInArchiveWrite => {
                let folder = world.rig.path("disk/.drafts");
                let drafts = || folder.read_dir().map_or(0, Iterator::count);
                let left_before = drafts();
                let moment = async {
                    while drafts() <= left_before + 2 {
                        tokio::task::yield_now().await;
                    }
                };
                kill_during(world, "POST process", moment).await;
                // The other host's drafts become files meanwhile.
                sleep(Duration::from_secs(1)).await;
                has_struck = drafts() > left_before;
            }
            Self::KillBroker => {
                lasting(0, 500).await;
                world.broker.kill();
                world.broker.start().await;
            }
            Self::CutConnections => {
                for _ in 0..3 {
                    lasting(200, 700).await;
                    world.to_broker.set_up(false);
                    lasting(50, 500).await;
                    world.to_broker.set_up(true);
                }
            }
            // The longer ones outlast the heartbeats.
            Self::StallConnections => {
                world.to_broker.stall();
                lasting(2000, 15_000).await;
                has_struck = world.traffic.ledger.lock().outstanding > 0;
                world.to_broker.set_up(true);
            }
            Self::MemoryAlarm => {
                world.broker.set_memory_alarm(true).await;
                lasting(1000, 5000).await;
                has_struck =
                    world.steady().health().await["components"]["broker"]["blocked"] == true;
                world.broker.set_memory_alarm(false).await;
            }
            Self::DeleteWaitQueue => {
                delete(
                    world,
                    &format!("{}.retry.{}", world.rig.queue, DELAYS[strength % 3]),
                )
                .await
            }
            Self::DeleteDeadLetterQueue => {
                world.take_letters().await;
                delete(world, &world.rig.dlq).await;
            }
            Self::DeleteWorkQueue => delete(world, &world.rig.queue).await,
            Self::StoreDown | Self::MailDown => {
                let proxy = if self == Self::StoreDown {
                    &world.to_store
                } else {
                    &world.to_mail
                };
                if strength.is_multiple_of(2) {
                    proxy.set_up(false)
                } else {
                    proxy.stall()
                }
                lasting(2000, 6000).await;
                proxy.set_up(true);
            }
            Self::ArchiveDown => {
                world.mount_archive("wharfage.toml");
                let call = world.rig.on_dlq("POST process");
                let ((_, reply), ()) = tokio::join!(
                    world.victim().request(&call, Some(ADMIN), json!({})),
                    lasting(2000, 6000)
                );
                has_struck = reply.contains("cannot write to the archive");
                world.mount_archive("disk");
            }
            Self::Reload => {
                for file in [
                    &test_plugin(strength)[..strength * 100],
                    &test_plugin(strength + 1),
                ] {
                    world.rig.write("test.wasm", file);
                    world.hosts.iter().for_each(|host| host.signal("HUP"));
                    lasting(500, 1500).await;
                }
            }
        }
        has_struck
    }
}

async fn delete(world: &World, queue: &str) {
    assert_eq!(
        world.rig.amqp.depth(queue).await,
        Some(0),
        "{queue} did not empty"
    );
    world.rig.amqp.delete(queue).await;
}

/// Has the victim work on the dead letters, kills it at `moment`, and says whether it was still at work.
async fn kill_during(world: &mut World, call: &str, moment: impl Future<Output = ()>) -> bool {
    let (dlq, call) = (&world.rig.dlq, world.rig.on_dlq(call));
    until("some dead letters", async || {
        world.rig.amqp.depth(dlq).await > Some(3)
    })
    .await;
    let (method, path) = call.split_once(' ').unwrap();
    let request = http().request(
        method.parse().unwrap(),
        format!("{}{path}", world.victim().url),
    );
    let request = request.bearer_auth(ADMIN).json(&json!({})).send();
    let is_at_work = tokio::select! {
        _ = request => false,
        () = moment => true,
    };
    world.hosts.pop();
    is_at_work
}
