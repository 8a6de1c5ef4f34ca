//! The handler that the benchmark runs. It parses the body and checks one field, as the programs
//! that Wharfage is compared with do. The task's type can then ask for more work.

use wharfage_sdk::{Failure, Result, Task, context, http};

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    log_id: String,
    /// In a `TIME` task, this holds the time at which the message was sent.
    customer_id: String,
}

wharfage_sdk::handler!(handle);

fn handle(task: &Task, request: Request) -> Result {
    if !request.log_id.starts_with("log_") {
        return Err(Failure::validation("that is no log"));
    }
    match task.task_type.as_str() {
        // This measures dead-lettering.
        "FAIL" => {
            let reason = format!("{} is damaged", request.log_id);
            return Err(Failure::validation(reason));
        }
        // This measures latency. The benchmark reads the time back from the log.
        "TIME" => context::info(format!("sent at {}", request.customer_id)),
        // This measures tasks that wait for a partner's API.
        "CALL" => {
            let api = context::required("api")?;
            let partner = task.partner.as_deref().unwrap_or_default();
            http::get(format!("{api}/{partner}"))
                .send()?
                .error_for_status()?;
        }
        _ => {}
    }
    Ok(())
}
