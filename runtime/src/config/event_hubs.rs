//! The preset `kind = "event-hubs"`, which reaches Azure Event Hubs through its Kafka endpoint.

use super::{
    item::Item,
    section::Section,
    sources::{Cluster, Login, read_brokers},
};

const KAFKA_PORT: u16 = 9093;
/// Event Hubs takes this literal text as the user, and the connection string as the password.
const USERNAME: &str = "$ConnectionString";

/// The settings that Microsoft recommends for librdkafka. Azure closes a connection after 240 idle
/// seconds without telling the client.
const RECOMMENDED: &[(&str, &str)] = &[
    ("socket.keepalive.enable", "true"),
    ("metadata.max.age.ms", "180000"),
    ("topic.metadata.refresh.interval.ms", "60000"),
    ("connections.max.idle.ms", "180000"),
    ("socket.timeout.ms", "60000"),
    ("session.timeout.ms", "30000"),
    ("heartbeat.interval.ms", "3000"),
    ("max.poll.interval.ms", "300000"),
];

pub(super) fn read(section: &Section, topics: &[String]) -> Cluster {
    for key in ["tls", "sasl"] {
        if let Some(item) = section.get(key) {
            let hint = "take it out: Event Hubs always uses TLS and the connection string";
            item.refuse::<()>("is only for kind = \"kafka\"", hint);
        }
    }
    let brokers = section.read("brokers", read_brokers);
    let item = section.require("connection_string", "\"${EVENT_HUBS_CONNECTION_STRING}\"");
    let Some((endpoint, password)) = item.and_then(|item| read_connection_string(&item, topics))
    else {
        return Cluster::default();
    };
    Cluster {
        brokers: brokers.unwrap_or(vec![endpoint]),
        uses_tls: true,
        login: Some(Login {
            mechanism: "PLAIN",
            username: USERNAME.to_owned(),
            password,
        }),
        recommended: RECOMMENDED,
    }
}

/// Returns the Kafka endpoint and the string itself. The string holds a key, so no message quotes it.
fn read_connection_string(item: &Item, topics: &[String]) -> Option<(String, String)> {
    let written = item.text()?.trim().to_owned();
    let part = |wanted: &str| {
        let mut pairs = written.split(';').filter_map(|pair| pair.split_once('='));
        let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
        Some(value.trim()).filter(|value| !value.is_empty())
    };
    let hint = "copy it from the namespace's shared access policy: \
                Endpoint=sb://NAME.servicebus.windows.net/;SharedAccessKeyName=…;SharedAccessKey=…";

    let endpoint = part("Endpoint").and_then(|endpoint| url::Url::parse(endpoint).ok());
    let Some(host) = endpoint.as_ref().and_then(url::Url::host_str) else {
        return item.refuse("has no Endpoint with a host", hint);
    };
    let has_key = part("SharedAccessKeyName").and(part("SharedAccessKey"));
    if has_key.or(part("SharedAccessSignature")).is_none() {
        return item.refuse("lacks SharedAccessKeyName or SharedAccessKey", hint);
    }
    if let Some(hub) = part("EntityPath")
        && let Some(topic) = topics.iter().find(|topic| !topic.eq_ignore_ascii_case(hub))
    {
        return item.refuse(
            format!("is only for the event hub {hub}, so it cannot read {topic}"),
            "use the namespace's connection string, which has no EntityPath",
        );
    }
    let port = endpoint.as_ref().and_then(url::Url::port);
    let address = format!("{host}:{}", port.unwrap_or(KAFKA_PORT));
    Some((address, written))
}
