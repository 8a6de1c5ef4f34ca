//! Tests of task history's tables.

use super::*;
use crate::model::{TaskState, WaitReason};

on_both_engines!(
    the_newer_state_wins_in_whatever_order_replicas_write,
    two_events_of_one_millisecond_are_both_kept,
    a_batch_of_any_size_is_written_whole,
    the_sweep_keeps_what_is_recent_or_still_waiting,
    a_worker_that_falls_silent_leaves_a_gap_and_one_that_stops_does_not,
    a_recording_goes_some_time_after_its_letter,
    totals_that_are_written_twice_count_once,
);

pub fn update(id: &str, state: TaskState, at: i64) -> TaskUpdate {
    let detail = EventDetail {
        kind: EventKind::Held,
        reason: Some(format!("at {at}")),
        ..EventDetail::default()
    };
    TaskUpdate {
        is_plain_success: false,
        row: TaskRow {
            queue: "q".into(),
            id: id.into(),
            partner: None,
            created_at: at,
            updated_at: at,
            state_at: at,
            state,
            task_type: None,
            route: None,
            plugin: None,
            attempts: 0,
            duration_ms: None,
            wait_reason: state.is_waiting().then_some(WaitReason::Paused),
            reason: None,
            next_run_at: None,
            labels: [("customer".into(), "C".into())].into(),
            letter_id: None,
            tracker_id: None,
            digest: None,
            archive_file: None,
        },
        events: vec![TaskEvent::repeating("paused", at, detail)],
        lines: vec![RunLine {
            at,
            attempt: 1,
            plugin: "p".into(),
            digest: "d".into(),
            level: "INFO".into(),
            text: "a\0b".into(),
            recent_id: None,
        }],
    }
}

async fn write(store: &Store, mut updates: Vec<TaskUpdate>) {
    TaskUpdate::merge_all(&mut updates);
    store.update_tasks(&updates).await.unwrap();
}

fn by_label(since: Option<i64>, until: Option<i64>) -> TaskFilter {
    TaskFilter {
        labels: [("customer".into(), "C".into())].into(),
        since,
        until,
        ..TaskFilter::default()
    }
}

async fn the_newer_state_wins_in_whatever_order_replicas_write(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for (order, is_one_batch) in [
        ([0, 1, 2], false),
        ([2, 1, 0], false),
        ([1, 2, 0], false),
        ([2, 0, 1], true),
    ] {
        let id = format!("{order:?}");
        let mut updates = [
            (TaskState::Held, 10),
            (TaskState::Held, 20),
            (TaskState::Dead, 30),
        ]
        .map(|(state, at)| update(&id, state, at));
        updates[0].row.digest = Some("old".into());
        updates[1].row.digest = Some("new".into());
        let updates = order.map(|index| updates[index].clone());
        for batch in updates.chunks(if is_one_batch { 3 } else { 1 }) {
            write(&store, batch.to_vec()).await;
        }

        let filter = TaskFilter {
            id: Some(id),
            ..TaskFilter::default()
        };
        let task = store.tasks("q", &filter, PAGE).await.unwrap().remove(0);
        assert_eq!((task.state, task.wait_reason), (TaskState::Dead, None));
        assert_eq!((task.created_at, task.updated_at), (10, 30));
        assert!(task.digest.is_some());
        let events = store.task_events(&task, 10).await.unwrap();
        assert_eq!(events.len(), 1);
        assert_eq!(
            (events[0].at, events[0].last_at, events[0].times),
            (10, 30, 3)
        );
        assert_eq!(events[0].detail.reason.as_deref(), Some("at 30"));
    }
    for (since, until, expected) in [(30, 99, 4), (31, 99, 0), (0, 10, 4), (0, 9, 0), (15, 16, 4)] {
        let filter = by_label(Some(since), Some(until));
        assert_eq!(store.count_tasks("q", &filter).await.unwrap(), expected);
        assert_eq!(
            store.tasks("q", &filter, PAGE).await.unwrap().len() as u64,
            expected
        );
    }
    assert_eq!(
        store
            .count_tasks("other", &by_label(None, None))
            .await
            .unwrap(),
        0
    );
}

async fn two_events_of_one_millisecond_are_both_kept(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let archived = |letter_id: &str| {
        let detail = EventDetail {
            kind: EventKind::Archived,
            letter_id: Some(letter_id.into()),
            ..EventDetail::default()
        };
        TaskUpdate {
            events: vec![TaskEvent::new(10, detail)],
            ..update("t", TaskState::Archived, 10)
        }
    };
    write(&store, vec![archived("a"), archived("b")]).await;
    write(&store, vec![archived("c")]).await;

    let tasks = store.tasks("q", &TaskFilter::default(), PAGE).await;
    let events = store.task_events(&tasks.unwrap()[0], 10).await.unwrap();
    let mut letter_ids: Vec<_> = events
        .into_iter()
        .filter_map(|event| event.detail.letter_id)
        .collect();
    letter_ids.sort();
    assert_eq!(letter_ids, ["a", "b", "c"]);
}

async fn a_batch_of_any_size_is_written_whole(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let mut updates: Vec<_> = (0..700)
        .map(|n| update(&n.to_string(), TaskState::Dead, n))
        .collect();
    for update in &mut updates {
        update.row.letter_id = Some("letter".into());
    }
    write(&store, updates).await;
    let purged = EventDetail {
        kind: EventKind::Purged,
        ..EventDetail::default()
    };

    store.note_purge("q", 649, purged).await.unwrap();

    let tasks = store
        .tasks("q", &by_label(Some(650), None), Page::first(1000))
        .await
        .unwrap();
    assert_eq!(tasks.len(), 700);
    assert_eq!(
        tasks.iter().filter(|task| task.letter_id.is_some()).count(),
        50
    );
    assert_eq!(count_rows(&store).await, [700, 700, 1350, 700]);
}

async fn count_rows(store: &Store) -> Vec<i64> {
    let mut counts = Vec::new();
    for table in ["tasks", "task_labels", "task_events", "task_lines"] {
        let select = sql!(format!("SELECT COUNT(*) AS total FROM wharfage_{table}"));
        counts.extend(
            store
                .db
                .query(select)
                .await
                .unwrap()
                .column::<i64>("total")
                .unwrap(),
        );
    }
    counts
}

async fn the_sweep_keeps_what_is_recent_or_still_waiting(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let mut waiting = update("waiting", TaskState::Held, 10);
    waiting.row.next_run_at = Some(500);
    let mut elsewhere = update("old", TaskState::Dead, 10);
    elsewhere.row.queue = "other".into();
    let mut reused = update("reused", TaskState::Dead, 200);
    reused.events[0].key = "another".into();
    let old = [
        update("old", TaskState::Dead, 10),
        update("reused", TaskState::Dead, 10),
    ];
    write(
        &store,
        old.into_iter()
            .chain([waiting, elsewhere, reused])
            .collect(),
    )
    .await;
    assert_eq!(count_rows(&store).await, [4, 4, 5, 5]);

    store.sweep_history("q", 100).await.unwrap();

    let tasks = store
        .tasks("q", &TaskFilter::default(), PAGE)
        .await
        .unwrap();
    assert_eq!([&tasks[0].id, &tasks[1].id], ["reused", "waiting"]);
    assert_eq!(count_rows(&store).await, [3, 3, 3, 3]);
    let overdue = async |at| store.waiting_tasks("q", None, at).await.unwrap()[0].overdue;
    assert_eq!([overdue(500).await, overdue(501).await], [0, 1]);
}

async fn a_worker_that_falls_silent_leaves_a_gap_and_one_that_stops_does_not(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for writer in ["killed", "stopped", "slow"] {
        store.note_writer(writer, &["q"], 1000).await.unwrap();
    }
    store.note_writer("stopped", &[], 2000).await.unwrap();
    store.note_writer("next", &["q"], 3000).await.unwrap();
    assert_eq!(store.gaps("q", None, None, 10).await.unwrap(), []);

    store.note_writer("next", &["q"], 60_000).await.unwrap();
    store.note_writer("slow", &["q"], 61_000).await.unwrap();

    let gaps = store.gaps("q", None, None, 10).await.unwrap();
    let gaps: Vec<_> = gaps
        .iter()
        .map(|gap| (&*gap.id, gap.since, gap.until, gap.cause))
        .collect();
    assert_eq!(gaps, [("killed", 1000, 60_000, GapCause::HostStopped)]);
    assert_eq!(store.gaps("q", Some(60_001), None, 10).await.unwrap(), []);
}

async fn a_recording_goes_some_time_after_its_letter(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let now = 100_000_000;
    let recordings =
        [("listed", 0), ("gone", 0), ("new", now)].map(|(id, stored_at)| StoredRecording {
            queue: "q".into(),
            letter_id: id.into(),
            stored_at,
            plugin: "p".into(),
            owner: None,
            compressed: vec![0, 255],
        });
    store.add_recordings(&recordings).await.unwrap();
    store
        .add_letters("q", vec![entry("listed", 1, "x", b"")], 1)
        .await
        .unwrap();

    assert_eq!(store.sweep_recordings(now).await.unwrap(), 1);

    assert_eq!(store.recording("q", "gone").await.unwrap(), None);
    assert_eq!(
        store.recording("q", "listed").await.unwrap().as_ref(),
        Some(&recordings[0])
    );
}

async fn totals_that_are_written_twice_count_once(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let minute = |done| MinuteCount {
        queue: "q".into(),
        at: 60_000,
        route: None,
        partner: None,
        counts: [done, 0, 0, 0, 0, 0, 0, 1],
    };
    for (writer, done) in [("a", 1), ("a", 5), ("a", 5), ("b", 2)] {
        store.set_counts(writer, &[minute(done)]).await.unwrap();
    }
    let filter = CountFilter {
        queue: "q",
        since: 0,
        until: 60_000,
        partner: None,
        route: None,
        by: None,
    };
    assert_eq!(
        store.counts(&filter, 10).await.unwrap()[0].counts,
        [7, 0, 0, 0, 0, 0, 0, 2]
    );
}
