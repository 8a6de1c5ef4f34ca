//! A test of the changes that a platform team makes in production, all at once and under load.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use crate::{
    access::{TLS, mount_certificate},
    includes::partner_file,
    support::*,
};

const SECOND_QUEUE: &str = "queues.second = { name = '${Q}.second', partner_from = '/partner' }";

#[tokio::test(flavor = "multi_thread")]
async fn two_replicas_under_load_gain_a_queue_and_a_partner_and_rotate_and_revoke_with_no_failure()
{
    let main = format!(
        "include = ['partners/*.toml']\nstore.url = '{}'\n{TLS}",
        new_postgres_store().await
    );
    let rig = Rig::new(&main).await;
    rig.write("partners/a.toml", partner_file("A", "${file:../secrets/a}"));
    rig.mount("secrets", &[("a", "old-secret")]);
    let authority = mount_certificate(&rig);
    let mut hosts = [
        Host::spawn(rig.command("run")).await,
        Host::spawn(rig.command("run")).await,
    ];
    for host in &mut hosts {
        host.use_tls(&authority);
        host.wait_until_ready().await;
    }
    let created = hosts[0]
        .api("POST /api/tokens", json!({"name": "ci", "role": "admin"}))
        .await;
    let token = created["secret"].as_str().unwrap();
    assert_eq!(hosts[1].status_for(token).await, 200);

    let is_changing = AtomicBool::new(true);
    let load = async {
        let mut sent = 0;
        // The last round is sent after the last change.
        let mut is_last = false;
        while !is_last {
            is_last = !is_changing.load(SeqCst);
            rig.send(
                (sent..sent + 20).map(|id| json!({"id": id, "partner": "A", "report": rig.out})),
            )
            .await;
            sent += 20;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        sent
    };
    let changes = async {
        let wait_for_both = async |hosts: &[Host], reloads: usize| {
            for host in hosts {
                host.wait_for("done", 1).await;
                host.wait_for("reloaded", reloads).await;
            }
        };
        wait_for_both(&hosts, 0).await;
        rig.configure_over(&[&main, SECOND_QUEUE]);
        wait_for_both(&hosts, 1).await;
        rig.write(
            "partners/b.toml",
            partner_file("B", "of-b").replace("queue = 'q'", "queue = 'second'"),
        );
        wait_for_both(&hosts, 2).await;
        rig.amqp
            .publish(
                &rig.named("second"),
                [json!({"id": "b", "partner": "B", "report": rig.out}).to_string()],
            )
            .await;
        rig.mount("secrets", &[("a", "new-secret")]);
        wait_for_both(&hosts, 3).await;
        let authority = mount_certificate(&rig);
        wait_for_both(&hosts, 4).await;
        for host in &mut hosts {
            assert!(
                !host.is_reachable().await,
                "the old certificate is still served"
            );
            host.use_tls(&authority);
            assert_eq!(host.status_for("the-token-of-B").await, 200);
        }
        hosts[1]
            .api("POST /api/tokens/revoke", json!({"token": "ci"}))
            .await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        for host in &hosts {
            assert_eq!(host.status_for(token).await, 401);
        }
        is_changing.store(false, SeqCst);
    };
    let (sent, ()) = tokio::join!(load, changes);

    let reports = rig.amqp.take(&rig.out, sent + 1).await;
    let distinct = |field: &str| -> BTreeSet<_> {
        reports
            .iter()
            .map(|report| report.json()[field].to_string())
            .collect()
    };
    assert_eq!(distinct("id").len(), sent + 1);
    assert_eq!(Vec::from_iter(distinct("attempt")), ["1"]);
    assert_eq!(
        Vec::from_iter(distinct("region")),
        ["\"new-secret\"", "\"of-b\"", "\"old-secret\""]
    );
    for host in &hosts {
        for failure in ["retrying", "dead-lettered", "not reloaded", "not consuming"] {
            assert_eq!(host.events(failure), [Value::Null; 0]);
        }
        host.wait_for_health("plugins", "healthy").await;
    }
}
