//! A test's archive, in a folder or in a bucket of the shared S3 server.

use std::path::PathBuf;

use futures_util::TryStreamExt;
use object_store::{
    ObjectStore, ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};

use super::{Proxy, Rig, eventually, required_env};

/// Where an archive is.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Folder,
    Bucket,
}

/// Makes `NAME::in_a_folder` and `NAME::in_a_bucket` from an async function that takes a [`Place`].
macro_rules! in_both_places {
    ($name:ident) => {
        mod $name {
            #[tokio::test(flavor = "multi_thread")]
            async fn in_a_folder() {
                super::$name(super::Place::Folder).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn in_a_bucket() {
                super::$name(super::Place::Bucket).await;
            }
        }
    };
}
pub(crate) use in_both_places;

/// The test's own access to an archive. A file's name is its path within the archive.
pub struct Archive {
    /// The value of `archive.path`.
    pub path: String,
    bucket: Option<Bucket>,
}

struct Bucket {
    store: AmazonS3,
    prefix: String,
    /// Hosts reach the server through this, and the test reaches it directly.
    proxy: Proxy,
}

impl Archive {
    /// Makes an empty archive, and sets the variables that make the rig's commands use it.
    pub async fn new(place: Place, rig: &mut Rig) -> Self {
        let mut archive = Self {
            path: rig.path("dlq_archives/moved").display().to_string(),
            bucket: None,
        };
        if place == Place::Bucket {
            let url = required_env("WHARFAGE_TEST_S3_URL");
            let store = AmazonS3Builder::new()
                .with_endpoint(&url)
                .with_allow_http(true)
                .with_bucket_name("archive")
                .with_access_key_id("first")
                .with_secret_access_key("first-secret")
                .build()
                .unwrap();
            let proxy = Proxy::to(&url).await;
            // Without a key, the client would look for a cloud's metadata service.
            rig.env.extend([
                (
                    "AWS_ENDPOINT_URL",
                    proxy.url.trim_end_matches('/').to_owned(),
                ),
                ("AWS_ACCESS_KEY_ID", "first".to_owned()),
                ("AWS_SECRET_ACCESS_KEY", "first-secret".to_owned()),
            ]);
            let prefix = format!("{}/letters", rig.tag());
            archive.path = format!("s3://archive/{prefix}");
            archive.bucket = Some(Bucket {
                store,
                prefix,
                proxy,
            });
        }
        rig.env.push(("DLQ_ARCHIVE_PATH", archive.path.clone()));
        archive
    }

    fn local(&self, name: &str) -> PathBuf {
        PathBuf::from(&self.path).join(name)
    }

    /// Returns the name of every archive file, oldest first.
    pub async fn files(&self) -> Vec<String> {
        let (paths, start): (Vec<String>, _) = match &self.bucket {
            Some(bucket) => {
                let objects = bucket.store.list(Some(&bucket.key("")));
                (
                    objects
                        .map_ok(|object| object.location.to_string())
                        .try_collect()
                        .await
                        .unwrap(),
                    &bucket.prefix,
                )
            }
            None => {
                let entries = walkdir::WalkDir::new(&self.path).into_iter().flatten();
                (
                    entries
                        .map(|entry| entry.path().display().to_string())
                        .collect(),
                    &self.path,
                )
            }
        };
        let files = paths.iter().filter(|path| path.contains(".json"));
        let mut names: Vec<_> = files
            .map(|path| path[start.len() + 1..].to_owned())
            .collect();
        names.sort();
        names
    }

    pub async fn wait_for_files(&self, count: usize) -> Vec<String> {
        eventually(&format!("{count} archive files"), async || {
            Some(self.files().await).filter(|files| files.len() >= count)
        })
        .await
    }

    pub async fn read(&self, name: &str) -> Vec<u8> {
        match &self.bucket {
            Some(bucket) => bucket
                .store
                .get(&bucket.key(name))
                .await
                .unwrap()
                .bytes()
                .await
                .unwrap()
                .into(),
            None => std::fs::read(self.local(name)).unwrap(),
        }
    }

    pub async fn write(&self, name: &str, contents: impl Into<Vec<u8>>) {
        let Some(bucket) = &self.bucket else {
            std::fs::create_dir_all(self.local(name).parent().unwrap()).unwrap();
            return std::fs::write(self.local(name), contents.into()).unwrap();
        };
        bucket
            .store
            .put(&bucket.key(name), contents.into().into())
            .await
            .unwrap();
    }

    /// Makes every write fail, until [`Self::end_outage`] is called.
    pub fn begin_outage(&self) {
        if let Some(bucket) = &self.bucket {
            return bucket.proxy.set_up(false);
        }
        // Root can write anywhere, but not below a plain file. The host's probe can make the folder
        // again in between the two steps.
        let mut tries = 0;
        while std::fs::write(&self.path, "").is_err() {
            std::fs::rename(&self.path, format!("{}-{tries}", self.path)).unwrap();
            tries += 1;
        }
    }

    /// A folder is empty afterwards, and a bucket has what it had.
    pub fn end_outage(&self) {
        match &self.bucket {
            Some(bucket) => bucket.proxy.set_up(true),
            None => std::fs::remove_file(&self.path).unwrap(),
        }
    }
}

impl Bucket {
    fn key(&self, name: &str) -> Path {
        Path::parse(format!("{}/{name}", self.prefix)).unwrap()
    }
}
