//! An archive in an S3 bucket. An object appears whole or not at all, so it needs no draft.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    Certificate, ClientOptions, Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload,
    RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential},
    client::StaticCredentialProvider,
    path::Path,
};
use parking_lot::Mutex;

use super::{
    new_file::Batch,
    storage::{Child, DRAFTS_FOLDER},
};
use crate::{
    config,
    model::{Message, text},
    supervisor::off_thread,
};

const MAX_CONCURRENT_WRITES: usize = 8;
/// The callers try again by themselves, and health should hear of an outage soon.
const MAX_RETRIES: usize = 2;
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A probe writes only this often, because a versioned bucket keeps every write. In between it
/// reads.
const PROBE_WRITE_INTERVAL: Duration = Duration::from_secs(3600);
/// No batch has this many letters of one name, so a server that goes on saying "conflict" is
/// failing.
const MAX_COPIES: u32 = 300;
const MAX_ERROR_BYTES: usize = 600;

/// A client for the place that `archive.path` names.
pub struct Bucket {
    store: AmazonS3,
    prefix: String,
    /// When a probe last wrote. It is `None` once any write has failed.
    probe_wrote_at: Mutex<Option<Instant>>,
}

impl Bucket {
    pub fn new(config: &config::Bucket) -> io::Result<Self> {
        let is_plain_http = config
            .endpoint
            .as_ref()
            .is_some_and(|url| url.starts_with("http:"));
        // A machine with no certificates of its own can still reach such a server.
        let mut options = ClientOptions::new()
            .with_timeout(REQUEST_TIMEOUT)
            .with_allow_http(is_plain_http)
            .with_no_system_certificates(is_plain_http && config.access_key.is_some());
        if let Some(pem) = &config.tls.ca {
            for certificate in Certificate::from_pem_bundle(pem.as_bytes()).map_err(describe)? {
                options = options.with_root_certificate(certificate);
            }
        }
        let retry = RetryConfig {
            max_retries: MAX_RETRIES,
            retry_timeout: RETRY_TIMEOUT,
            ..RetryConfig::default()
        };
        // The process's variables say how to get the workload's identity, if there is no key.
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(&config.name)
            .with_client_options(options)
            .with_retry(retry);
        if let Some(endpoint) = &config.endpoint {
            // This key outranks every variable that names an endpoint.
            builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
        }
        if let Some(region) = &config.region {
            builder = builder.with_region(region);
        }
        if let Some((id, secret)) = &config.access_key {
            let credential = AwsCredential {
                key_id: id.trim().to_owned(),
                secret_key: secret.expose().trim().to_owned(),
                token: config
                    .session_token
                    .as_ref()
                    .map(|token| token.expose().trim().to_owned()),
            };
            builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
        }
        Ok(Self {
            store: builder.build().map_err(describe)?,
            prefix: config.prefix.clone(),
            probe_wrote_at: Mutex::default(),
        })
    }

    fn key(&self, name: &str) -> io::Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix)).map_err(io::Error::other)
    }

    pub async fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Ok(key) = self.key(name) else {
            return Ok(None);
        };
        match self.store.get(&key).await {
            Ok(object) => Ok(Some(object.bytes().await.map_err(describe)?.into())),
            // The status is the same if the whole bucket is missing.
            Err(Error::NotFound { source, .. }) if !source.to_string().contains("NoSuchBucket") => {
                Ok(None)
            }
            Err(error) => Err(describe(error)),
        }
    }

    pub async fn children(&self, name: &str) -> io::Result<Vec<Child>> {
        let listed = self
            .store
            .list_with_delimiter(Some(&self.key(name)?))
            .await
            .map_err(describe)?;
        let folders = listed.common_prefixes.iter().map(|key| (key, true));
        let files = listed
            .objects
            .iter()
            .map(|object| (&object.location, false));
        let child =
            |(key, is_folder): (&Path, bool)| Some(Child::new(name, key.filename()?, is_folder));
        Ok(folders.chain(files).filter_map(child).collect())
    }

    pub async fn delete(&self, name: &str) -> io::Result<()> {
        match self.store.delete(&self.key(name)?).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(describe(error)),
        }
    }

    pub async fn write(
        self: Arc<Self>,
        batch: Batch,
        messages: Vec<Message>,
    ) -> io::Result<Vec<String>> {
        let bucket = self.clone();
        let writes = stream::iter(messages)
            .map(move |message| bucket.clone().write_one(batch.clone(), message));
        let written: io::Result<_> = writes.buffered(MAX_CONCURRENT_WRITES).try_collect().await;
        if written.is_err() {
            *self.probe_wrote_at.lock() = None;
        }
        written
    }

    async fn write_one(self: Arc<Self>, batch: Batch, message: Message) -> io::Result<String> {
        let (name, contents) = off_thread(move || batch.encode(&message)).await?;
        let contents = PutPayload::from(contents);
        let mut copy = 1;
        loop {
            let name = name.of_copy(copy);
            match self
                .store
                .put_opts(&self.key(&name)?, contents.clone(), PutMode::Create.into())
                .await
            {
                Ok(_) => return Ok(name),
                Err(Error::AlreadyExists { .. }) if copy < MAX_COPIES => copy += 1,
                Err(error) => return Err(describe(error)),
            }
        }
    }

    pub async fn probe(&self) -> io::Result<()> {
        let key = self.key(&format!("{DRAFTS_FOLDER}/.probe"))?;
        let has_written = self
            .probe_wrote_at
            .lock()
            .is_some_and(|at| at.elapsed() < PROBE_WRITE_INTERVAL);
        if has_written && self.store.head(&key).await.is_ok() {
            return Ok(());
        }
        let written = self.store.put(&key, PutPayload::from_static(b"{}")).await;
        *self.probe_wrote_at.lock() = written.is_ok().then(Instant::now);
        written.map(drop).map_err(describe)
    }
}

/// Returns the cause of an error without the request's URL and duration. Those differ at every try,
/// which would make one outage look like many.
fn describe(error: Error) -> io::Error {
    let whole: &dyn std::error::Error = &error;
    let innermost = std::iter::successors(Some(whole), |error| error.source())
        .last()
        .unwrap_or(whole);
    let cause = innermost.to_string();
    // An S3 server explains a refusal in XML.
    let element = |name: &str| Some(cause.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let cause = match element("Code") {
        Some(code) => format!(
            "the server answered {code}: {}",
            element("Message").unwrap_or_default()
        ),
        None => cause,
    };
    io::Error::other(text::shorten(&cause, MAX_ERROR_BYTES))
}
