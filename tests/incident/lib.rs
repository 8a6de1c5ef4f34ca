//! A partner's plugin that crashes when nothing is in stock.

use serde_json::{Value, json};
use wharfage_sdk::{Result, Task, context, http, outbox, sql};

fn handle(_: &Task, order: Value) -> Result {
    let api = context::required("api")?;
    let sku = order["sku"].as_str().unwrap_or_default();
    let nonce = format!("{:?}", context::random_bytes(8));
    let at = context::now_ms();
    context::info(format!("pricing {sku} at {at} with {nonce}"));

    let login = json!({"secret": context::required("secret")?, "at": at, "nonce": nonce});
    let session: Value = http::post(format!("{api}/login"))
        .json(&login)?
        .send()?
        .json()?;
    let token = session["access_token"].as_str().unwrap_or_default();
    let get = |path: &str| -> Result<i64> {
        let request = http::get(format!("{api}/{path}"));
        request
            .header("authorization", format!("Bearer {token}"))
            .send()?
            .json()
    };
    let rate = get("rate")?;
    let stock = get("stock")?;

    let read = |statement: &str| -> Result<i64> {
        let rows = sql::query("shop", statement, &[sku.into()])?;
        Ok(rows.tuples::<(i64,)>()?[0].0)
    };
    let price = read("SELECT cents FROM prices WHERE sku = $1")?;
    let discount = read("SELECT discount FROM prices WHERE sku = $1")?;

    context::debug(format!("{stock} in stock"));
    let each = (price - discount) * rate / stock;
    outbox::send(&context::required("quotes")?, &json!({"each": each}))
}

wharfage_sdk::handler!(handle);
