//! Imports a partner's catalogue of prices, and has the import reviewed in three days.

use std::{io::Cursor, time::Duration};

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;
use wharfage_sdk::{Result, Task, context, http, outbox, params, sql};

const REVIEW_DELAY: Duration = Duration::from_secs(3 * 24 * 3600);
const UPSERT: &str = "INSERT INTO prices VALUES ($1, $2, $3, $4)
    ON CONFLICT (catalogue, sku) DO UPDATE SET name = excluded.name, cents = excluded.cents";

#[derive(Deserialize)]
struct Import {
    catalogue: String,
}

/// The API's description of a catalogue.
#[derive(Deserialize)]
struct Catalogue {
    download: String,
}

#[derive(Deserialize)]
struct Price {
    sku: String,
    name: String,
    cents: i64,
}

wharfage_sdk::handler!(handle);

fn handle(_: &Task, import: Import) -> Result {
    let name = import.catalogue.as_str();
    let prices = read_prices(&download(name)?)?;
    for price in &prices {
        let values = params![name, price.sku.as_str(), price.name.as_str(), price.cents];
        sql::execute("shop", UPSERT, values)?;
    }
    tracing::info!("imported {} prices", prices.len());

    let review = json!({
        "type": "REVIEW_IMPORT",
        "id": Uuid::new_v4(),
        "catalogue": name,
        "prices": prices.len(),
        "importedOn": context::now_jiff().strftime("%F").to_string(),
    });
    outbox::send_after(&context::required("reviews")?, &review, REVIEW_DELAY)
}

/// Returns the catalogue's ZIP file. The host adds the token, and undoes the gzip.
fn download(name: &str) -> Result<Vec<u8>> {
    let template = context::required("api_url")? + "/catalogues/{name}";
    let url = http::url(&template, &[("name", name)])?;
    let catalogue: Catalogue = http::get(url).send()?.error_for_status()?.json()?;
    let response = http::get(catalogue.download).follow_redirects()?;
    Ok(response.error_for_status()?.body)
}

fn read_prices(zipped: &[u8]) -> Result<Vec<Price>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(zipped))?;
    let reader = csv::Reader::from_reader(archive.by_name("prices.csv")?);
    Ok(reader.into_deserialize().collect::<csv::Result<_>>()?)
}

#[cfg(test)]
mod tests {
    use wharfage_sdk::testing::{FakeHost, response, task};

    use super::*;

    #[test]
    fn prices_are_written_and_a_review_follows() {
        let mut host = FakeHost::new()
            .with_setting("api_url", "https://api.example.com")
            .with_setting("reviews", "reviews");
        let catalogue = json!({"download": "https://api.example.com/files/7"}).to_string();
        let moved = response(302, "").with_header("location", "https://downloads.example.com/7");
        let zipped = response(200, include_bytes!("../../prices.zip"));
        host.respond(
            "GET",
            "https://api.example.com/catalogues/spring",
            response(200, catalogue),
        );
        host.respond("GET", "https://api.example.com/files/7", moved);
        host.respond("GET", "https://downloads.example.com/7", zipped);

        host.run(handle, &task(&json!({"catalogue": "spring"})))
            .unwrap();

        assert_eq!(
            host.statements[0].params,
            params!["spring", "A1", "Rope, 10 m", 1250]
        );
        assert_eq!(host.published[0].json()["prices"], 2);
        assert_eq!(host.published[0].delay, Some(REVIEW_DELAY));
        assert_eq!(host.logs, ["imported 2 prices"]);
    }
}
