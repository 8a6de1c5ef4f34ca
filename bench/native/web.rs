//! A mock of a partner's API that answers after 50 ms or at once, and a minimal client for it.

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

const RESPONSE_DELAY: Duration = Duration::from_millis(50);

/// The server's state, by partner.
#[derive(Default)]
struct Partners {
    /// The partners whose requests get no answer until they recover.
    hanging: watch::Sender<HashSet<String>>,
    /// The number of requests that have been answered for each partner.
    answered: parking_lot::Mutex<HashMap<String, u64>>,
}

type Shared = State<Arc<Partners>>;

/// Serves on a free port of the loopback address, and prints the server's URL.
///
/// `/api/PARTNER` is the API itself. `/hang/PARTNER` stops it from answering that partner until
/// `/recover/PARTNER` is called. `/instant/PARTNER` is the same API with no delay, and it never
/// hangs. `/count/PARTNER` returns the number of answers that both have given so far.
pub async fn serve() -> Result<()> {
    let app = Router::new()
        .route("/api/{partner}", get(answer))
        .route("/instant/{partner}", get(answer_at_once))
        .route("/hang/{partner}", get(hang))
        .route("/recover/{partner}", get(recover))
        .route("/count/{partner}", get(count));
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let listener = socket.listen(1024)?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app.with_state(Arc::default())).await?)
}

async fn answer(State(partners): Shared, Path(partner): Path<String>) -> &'static str {
    // The result holds a lock on the set, so it is dropped at once.
    drop(
        partners
            .hanging
            .subscribe()
            .wait_for(|hanging| !hanging.contains(&partner))
            .await,
    );
    tokio::time::sleep(RESPONSE_DELAY).await;
    answer_at_once(State(partners), Path(partner)).await
}

async fn answer_at_once(State(partners): Shared, Path(partner): Path<String>) -> &'static str {
    *partners.answered.lock().entry(partner).or_default() += 1;
    "{}"
}

async fn hang(State(partners): Shared, Path(partner): Path<String>) {
    partners
        .hanging
        .send_if_modified(|hanging| hanging.insert(partner));
}

async fn recover(State(partners): Shared, Path(partner): Path<String>) {
    partners
        .hanging
        .send_if_modified(|hanging| hanging.remove(&partner));
}

async fn count(State(partners): Shared, Path(partner): Path<String>) -> String {
    let answered = partners.answered.lock();
    answered.get(&partner).unwrap_or(&0).to_string()
}

/// Runs `senders` loops at once, each of which sends `requests_each` requests one after another.
/// Prints the number of responses in a second.
pub async fn request(url: &str, senders: u32, requests_each: u32) -> Result<()> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()?;
    let started = Instant::now();
    try_join_all((0..senders).map(|_| send_in_sequence(&client, url, requests_each))).await?;
    let total = f64::from(senders * requests_each);
    println!("{}", total / started.elapsed().as_secs_f64());
    Ok(())
}

async fn send_in_sequence(client: &reqwest::Client, url: &str, requests: u32) -> Result<()> {
    for _ in 0..requests {
        let response = client.get(url).send().await?.error_for_status()?;
        response.bytes().await?;
    }
    Ok(())
}
