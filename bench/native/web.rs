//! A partner's API that takes 50 ms, and a bare client for it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use futures_util::future::try_join_all;
use tokio::{net::TcpSocket, sync::watch};

const DELAY: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Partners {
    /// Their requests get no answer for now.
    hanging: watch::Sender<HashSet<String>>,
    answered: parking_lot::Mutex<HashMap<String, u64>>,
}

type Shared = State<Arc<Partners>>;

/// `/api/PARTNER` is the API. `/hang/PARTNER` and `/recover/PARTNER` control it, and `/count/PARTNER` counts its answers.
pub async fn serve() -> Result<()> {
    let answer = async |State(all): Shared, Path(partner): Path<String>| {
        drop(
            all.hanging
                .subscribe()
                .wait_for(|hanging| !hanging.contains(&partner))
                .await,
        );
        tokio::time::sleep(DELAY).await;
        *all.answered.lock().entry(partner).or_default() += 1;
        "{}"
    };
    let hang = async |State(all): Shared, Path(partner): Path<String>| {
        all.hanging
            .send_if_modified(|hanging| hanging.insert(partner));
    };
    let recover = async |State(all): Shared, Path(partner): Path<String>| {
        all.hanging
            .send_if_modified(|hanging| hanging.remove(&partner));
    };
    let count = async |State(all): Shared, Path(partner): Path<String>| {
        all.answered.lock().get(&partner).unwrap_or(&0).to_string()
    };
    let app = Router::new()
        .route("/api/{partner}", get(answer))
        .route("/hang/{partner}", get(hang))
        .route("/recover/{partner}", get(recover))
        .route("/count/{partner}", get(count));
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let listener = socket.listen(1024)?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app.with_state(Arc::default())).await?)
}

pub async fn request(url: &str, at_once: u32, each: u32) -> Result<()> {
    let (client, began) = (
        reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?,
        Instant::now(),
    );
    let in_turn = async |_| {
        for _ in 0..each {
            client
                .get(url)
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..at_once).map(&in_turn)).await?;
    println!(
        "{}",
        f64::from(at_once * each) / began.elapsed().as_secs_f64()
    );
    Ok(())
}
