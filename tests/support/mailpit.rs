//! Reading the mail that the shared Mailpit server has received.

use super::{Value, eventually, http, pluck, required_env};

/// Fetches a path of Mailpit's API.
async fn get(path: String) -> Value {
    let url = format!(
        "{}/api/v1/{path}",
        required_env("WHARFAGE_TEST_MAILPIT_URL")
    );
    http().get(url).send().await.unwrap().json().await.unwrap()
}

/// Waits until at least `count` mails have reached addresses that contain `part`. Returns all such
/// mails, oldest first.
pub async fn mails_to(part: &str, count: usize) -> Vec<Value> {
    let newest_first = eventually(&format!("{count} mails"), async || {
        let found = get(format!("search?query=to:{part}")).await;
        let ids = pluck(&found["messages"], "/ID");
        (ids.len() >= count).then_some(ids)
    })
    .await;
    let mut mails = Vec::new();
    for id in newest_first.iter().rev() {
        mails.push(get(format!("message/{}", id.as_str().unwrap())).await);
    }
    mails
}
