//! Tests of how runs share the pool. A run grows by one MiB in each millisecond of a paused clock.

use futures_util::future::join_all;
use tokio::time::sleep;

use super::*;

const MIB: usize = 1 << 20;

fn pool(capacity_mib: usize, largest_mib: usize) -> Arc<MemoryPool> {
    let pool = Arc::new(MemoryPool::new());
    pool.configure(capacity_mib * MIB, largest_mib * MIB);
    pool
}

/// Grows to `mib`, keeps that for `seconds`, and returns how long the run took.
async fn run(
    pool: &Arc<MemoryPool>,
    plugin: &str,
    mib: usize,
    seconds: u64,
) -> Result<Duration, Refusal> {
    let began = Instant::now();
    let lease = pool.lease(plugin, None);
    for size in 1..=mib {
        if !lease.try_grow_to(size * MIB) {
            lease.grow_to(size * MIB).await?;
        }
        let now = pool.current_use();
        assert!(now.used <= now.capacity);
        sleep(Duration::from_millis(1)).await;
    }
    sleep(Duration::from_secs(seconds)).await;
    Ok(began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn forty_growing_plugins_all_finish_within_the_pool() {
    let pool = pool(512, 128);
    let names: Vec<_> = (0..40).map(|n| n.to_string()).collect();

    let results = join_all(names.iter().map(|name| run(&pool, name, 120, 1))).await;

    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert_eq!(pool.current_use().used, 0);
    assert!(pool.state.lock().users.is_empty());
}

#[tokio::test(start_paused = true)]
async fn small_runs_never_wait_for_a_plugin_that_hangs_on_to_all_it_can_get() {
    let pool = pool(512, 128);
    let greedy = join_all((0..64).map(|_| run(&pool, "greedy", 100, 30)));
    let small = async {
        sleep(Duration::from_secs(1)).await;
        assert!(pool.current_use().waiting_runs > 50);
        run(&pool, "small", 4, 0).await
    };

    let (_, took) = tokio::join!(greedy, small);

    assert_eq!(took, Ok(Duration::from_millis(4)));
}

#[tokio::test(start_paused = true)]
async fn a_large_run_takes_its_turn_and_does_not_wait_for_another_plugins_whole_backlog() {
    let pool = pool(512, 128);
    let greedy = join_all((0..64).map(|_| run(&pool, "greedy", 100, 30)));
    let other = async {
        sleep(Duration::from_secs(1)).await;
        run(&pool, "other", 100, 0).await
    };

    let (_, took) = tokio::join!(greedy, other);

    assert!(took.unwrap() < Duration::from_secs(62));
}

#[tokio::test(start_paused = true)]
async fn runs_that_each_need_most_of_the_pool_give_way_and_one_that_needs_more_is_refused() {
    let pool = pool(100, 200);

    let results = join_all(["a", "b", "c"].map(|name| run(&pool, name, 95, 0))).await;

    let refusals: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals, [Refusal::GaveWay, Refusal::GaveWay]);
    assert_eq!(
        run(&pool, "a", 101, 0).await,
        Err(Refusal::OverCapacity(100 * MIB))
    );
}

#[test]
fn there_are_never_more_instances_than_the_engine_has_room_for() {
    let pool = pool(1 << 20, 128);
    let leases: Vec<_> = (0..5000)
        .map(|n| pool.lease(&n.to_string(), None))
        .collect();
    let started = leases.iter().filter(|lease| lease.try_grow_to(0)).count();
    assert!(
        (4000..=MAX_INSTANCES as usize).contains(&started),
        "{started}"
    );
}
