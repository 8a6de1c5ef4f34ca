use serde::Deserialize;
use serde_json::json;
use wharfage_sdk::{Failure, Outcome, Result, Task, context, outbox};

/// A body that does not fit this becomes a dead letter that names the field.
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
    // This is sent only once the handler has succeeded.
    outbox::send(
        "picking",
        &json!({"order": order.id, "quantity": order.quantity, "warehouse": warehouse}),
    )?;
    Ok(Outcome::Done)
}
