//! Turns a source's keys and its `options` into the settings of librdkafka.

use rdkafka::{ClientConfig, error::KafkaError};

use super::{
    Secret, TlsFiles,
    item::Item,
    section::Section,
    sources::{ClientSettings, Cluster},
};

/// The settings that a source has unless its `options` change them.
const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "wharfage"),
    ("auto.commit.interval.ms", "1000"),
    // The client reads ahead by this much. Its own default is 64 MiB.
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "20"),
];

/// The settings that `options` may not have, each with the hint for it.
const RESERVED: &[(&str, &str)] = &[
    ("bootstrap.servers", "use the key brokers"),
    ("metadata.broker.list", "use the key brokers"),
    ("group.id", "use the key group"),
    ("auto.offset.reset", "use the key start"),
    ("enable.auto.commit", HOST_COMMITS),
    ("auto.commit.enable", HOST_COMMITS),
    ("enable.auto.offset.store", HOST_COMMITS),
    ("enable.partition.eof", "the end of a partition is no error"),
];
const HOST_COMMITS: &str = "the host commits an offset once RabbitMQ has confirmed its record";

pub(super) fn client_settings(
    cluster: &Cluster,
    files: &TlsFiles,
    options: &Section,
) -> ClientSettings {
    let mut settings = ClientSettings::new();
    let mut set = |name: &str, value: &str| {
        settings.insert(name.to_owned(), Secret::new(value.to_owned()));
    };
    for (name, value) in DEFAULTS.iter().chain(cluster.recommended) {
        set(name, value);
    }
    set("bootstrap.servers", &cluster.brokers.join(","));
    let protocol = match (cluster.login.is_some(), cluster.uses_tls) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    set("security.protocol", protocol);
    if let Some(login) = &cluster.login {
        set("sasl.mechanisms", login.mechanism);
        set("sasl.username", &login.username);
        set("sasl.password", &login.password);
    }
    if let Some(ca) = &files.ca {
        set("ssl.ca.pem", ca);
    }
    if let Some((chain, key)) = &files.identity {
        set("ssl.certificate.pem", chain);
        set("ssl.key.pem", key.expose());
    }
    add_options(options, "", &mut settings);
    settings
}

/// TOML reads a name with dots and no quotes as nested tables, so this joins their names again.
fn add_options(section: &Section, prefix: &str, settings: &mut ClientSettings) {
    for (name, item) in section.entries() {
        let name = match format!("{prefix}{name}") {
            // librdkafka has two names for this setting, and would apply them in any order.
            name if name == "sasl.mechanism" => "sasl.mechanisms".to_owned(),
            name => name,
        };
        if item.is_table() {
            add_options(&item.section(), &format!("{name}."), settings);
        } else if let Some(value) = read_option(&name, &item) {
            settings.insert(name, Secret::new(value));
        }
    }
}

/// Reads one option, and has librdkafka check its name and its value.
fn read_option(name: &str, item: &Item) -> Option<String> {
    let value = item.text()?;
    if let Some((_, hint)) = RESERVED.iter().find(|(reserved, _)| *reserved == name) {
        return item.refuse("cannot be set", *hint);
    }
    let cause = match ClientConfig::new().set(name, &value).create_native_config() {
        Ok(_) => return Some(value),
        // The whole error would quote the value, which may be a secret.
        Err(KafkaError::ClientConfig(_, description, ..)) => description,
        Err(_) => "it has a zero byte".to_owned(),
    };
    let hint = "the settings are those of librdkafka, which differ from the Java client's";
    item.refuse(
        format!("is refused by the Kafka client: {}", cause.trim()),
        hint,
    )
}
