//! What Mailpit has received.

use super::{Value, each, eventually, from_script, http};

async fn get(path: String) -> Value {
    let url = format!("{}/api/v1/{path}", from_script("WHARFAGE_TEST_MAILPIT_URL"));
    http().get(url).send().await.unwrap().json().await.unwrap()
}

/// Waits for `count` mails to addresses with `part` in them, and returns all that there are, oldest first.
pub async fn mails_to(part: &str, count: usize) -> Vec<Value> {
    let found = async || {
        Some(each(
            &get(format!("search?query=to:{part}")).await["messages"],
            "/ID",
        ))
        .filter(|ids| ids.len() >= count)
    };
    let mut mails = Vec::new();
    for id in eventually(&format!("{count} mails"), found)
        .await
        .iter()
        .rev()
    {
        mails.push(get(format!("message/{}", id.as_str().unwrap())).await);
    }
    mails
}
