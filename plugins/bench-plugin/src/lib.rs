//! The benchmark's handler. It parses the body and reads a field, and then does what the task's type says.

use wharfage_sdk::{Failure, Result, Task, context, http};

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    log_id: String,
    customer_id: String,
}

wharfage_sdk::handler!(handle);

fn handle(task: &Task, request: Request) -> Result {
    match task.task_type.as_str() {
        _ if !request.log_id.starts_with("log_") => {
            return Err(Failure::validation("that is no log"));
        }
        "FAIL" => {
            return Err(Failure::validation(format!(
                "{} is damaged",
                request.log_id
            )));
        }
        "TIME" => context::info(format!("sent at {}", request.customer_id)),
        "CALL" => {
            let url = format!(
                "{}/{}",
                context::required("api")?,
                task.partner.as_deref().unwrap_or_default()
            );
            http::get(url).send()?.error_for_status()?;
        }
        _ => {}
    }
    Ok(())
}
