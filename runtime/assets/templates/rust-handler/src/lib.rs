//! A Wharfage handler. It checks an order, and passes it on to the queue `picking`.

use serde::Deserialize;
use serde_json::json;
use wharfage_sdk::{Failure, Outcome, Result, Task, context, outbox};

/// The message's JSON body. A message that does not match this type becomes a dead letter, whose
/// reason names the wrong field.
#[derive(Deserialize)]
struct Order {
    id: String,
    quantity: i64,
}

wharfage_sdk::handler!(handle);

fn handle(task: &Task, order: Order) -> Result<Outcome> {
    if order.quantity < 0 {
        return Err(Failure::validation("the quantity is negative").with_code("negative_quantity"));
    }
    if order.quantity == 0 {
        return Ok(Outcome::Skipped("there is nothing to pick".into()));
    }
    context::info(format!("picking {} on attempt {}", order.id, task.attempt));
    let warehouse = context::required("warehouse")?;
    // The host publishes this message only once the handler has succeeded.
    outbox::send(
        "picking",
        &json!({"order": order.id, "quantity": order.quantity, "warehouse": warehouse}),
    )?;
    Ok(Outcome::Done)
}
