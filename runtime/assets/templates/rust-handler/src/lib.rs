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

#[cfg(test)]
mod tests {
    use wharfage_sdk::testing::{FakeHost, task};

    use super::*;

    #[test]
    fn an_order_goes_to_picking() {
        let mut host = FakeHost::new().with_setting("warehouse", "north");

        let outcome = host.run(handle, &task(&json!({"id": "A1", "quantity": 3})));

        assert_eq!(outcome, Ok(Outcome::Done));
        assert_eq!(host.published[0].message.routing_key, "picking");
        assert_eq!(
            host.published[0].json(),
            json!({"order": "A1", "quantity": 3, "warehouse": "north"})
        );
    }

    #[test]
    fn a_negative_quantity_fails() {
        let result = FakeHost::new().run(handle, &task(&json!({"id": "A1", "quantity": -1})));

        assert_eq!(result.unwrap_err().code.unwrap(), "negative_quantity");
    }
}
