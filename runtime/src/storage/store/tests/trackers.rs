//! Tests of trackers.

use futures_util::future::join_all;

use super::*;

on_both_engines!(
    one_claim_wins_until_its_lease_runs_out_and_only_success_makes_duplicates,
    an_import_never_undoes_a_processed_row,
);

async fn find(store: &Store, filter: TrackerFilter) -> Option<Tracker> {
    let mut found = store.trackers(&filter, PAGE).await.unwrap();
    found.pop().map(|(_, tracker)| tracker)
}

fn stuck_at(time: i64) -> TrackerFilter {
    TrackerFilter {
        stuck_at: Some(time),
        ..TrackerFilter::default()
    }
}

async fn end_run(store: &Store, lease: &Lease, state: State, now: i64) {
    let report = Report {
        state: Some(state),
        error: Some("no".into()),
        ..Report::default()
    };
    store.report(lease, &report, now).await.unwrap();
}

async fn one_claim_wins_until_its_lease_runs_out_and_only_success_makes_duplicates(
    url: DatabaseUrl,
) {
    let store = Store::new(&url).unwrap();
    let first = tracker("k", 1000);
    let claims = join_all((0..8).map(|_| store.claim(&first))).await;
    let mut claims: Vec<_> = claims.into_iter().map(Result::unwrap).collect();
    claims.retain(|claim| *claim != Claim::Busy);
    let [Claim::Granted(stale)] = &claims[..] else {
        panic!("{claims:?}")
    };

    let progress = Report {
        stage: Some("downloaded".into()),
        ..Report::default()
    };
    store.report(stale, &progress, 1001).await.unwrap();
    let counts = store.count_trackers(&TrackerFilter::default()).await;
    assert_eq!(counts.unwrap()["downloaded"], 1);
    assert!(find(&store, stuck_at(1099)).await.is_none());
    assert!(find(&store, stuck_at(1100)).await.is_some());

    let second = granted(&store, &tracker("k", 1100)).await;
    end_run(&store, stale, State::Failed, 1101).await;
    assert_eq!(store.claim(&tracker("k", 1102)).await.unwrap(), Claim::Busy);
    end_run(&store, &second, State::Failed, 1103).await;
    let third = granted(&store, &tracker("k", 1104)).await;
    end_run(&store, &third, State::Processed, 1105).await;
    store
        .set_states(&[first.id()], State::Archived, 1106)
        .await
        .unwrap();

    let late_copy = store.claim(&tracker("k", 9000)).await.unwrap();
    assert_eq!(late_copy, Claim::Duplicate);
    let processed = TrackerFilter {
        key: Some("k".into()),
        status: Some("processed".into()),
        ..TrackerFilter::default()
    };
    let done = find(&store, processed).await.unwrap();
    assert_eq!(done.attempts, 3);
    assert_eq!(done.last_error.as_deref(), Some("no"));

    let of_another_partner = Tracker {
        partner: Some("B".into()),
        ..tracker("k", 9000)
    };
    granted(&store, &of_another_partner).await;
    let ids = [first.id(), "none".into()];
    assert_eq!(store.reset_trackers(&ids).await.unwrap(), 1);
    granted(&store, &first).await;
}

fn imported(key: &str, state: State) -> Tracker {
    Tracker {
        state,
        lease_until: 0,
        labels: [("a".into(), "\0".into())].into(),
        ..tracker(key, 5)
    }
}

async fn an_import_never_undoes_a_processed_row(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let first = [
        imported("a", State::Processed),
        imported("b", State::Failed),
    ];
    assert_eq!(store.import_trackers(&first, 10).await.unwrap(), 2);
    let second = [
        imported("a", State::Failed),
        imported("b", State::Processed),
    ];
    assert_eq!(store.import_trackers(&second, 10).await.unwrap(), 1);

    let export = TrackerFilter {
        after: Some(String::new()),
        ..TrackerFilter::default()
    };
    let rows = store.trackers(&export, PAGE).await.unwrap();

    assert_eq!(rows.len(), 2);
    assert!(rows[0].0 < rows[1].0);
    for key in ["a", "b"] {
        let expected = imported(key, State::Processed);
        assert!(rows.iter().any(|(_, found)| *found == expected));
    }
}

#[test]
fn a_trackers_id_is_the_same_in_every_version() {
    assert_eq!(tracker("k", 0).id(), "b0750c9c80724d6362711724363f1696");
}
