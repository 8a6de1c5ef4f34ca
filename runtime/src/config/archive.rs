//! `[archive]`: the files that old dead letters are written to.

use std::{fmt, path::PathBuf, time::Duration};

use super::{
    Secret, TlsFiles,
    item::Item,
    key::{Key, Kind, Variable},
    section::Section,
    tls,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("path", Kind::Path)
        .default("dlq_archives")
        .variable(Variable::Value("DLQ_ARCHIVE_PATH"))
        .description("The folder for archive files, or `s3://BUCKET/PREFIX`."),
    Key::new("gzip", Kind::Flag)
        .default("false")
        .description("Whether to compress each file, as `.json.gz`."),
    Key::new("keep", Kind::DurationOrForever)
        .default("forever")
        .description("Archive files that are older than this are deleted."),
    Key::new("s3", Kind::Table(S3_KEYS))
        .description("How to reach the bucket, if `path` names one."),
];

const S3_KEYS: &[Key] = &[
    Key::new("endpoint", Kind::Text)
        .default_note("`AWS_ENDPOINT_URL`, or else Amazon S3")
        .description("The URL of an S3-compatible server."),
    Key::new("region", Kind::Text)
        .default_note("`AWS_REGION`, or else `us-east-1`")
        .description("The bucket's region."),
    Key::new("access_key_id", Kind::Text)
        .default_note("`AWS_ACCESS_KEY_ID`, or else the workload's identity")
        .description("The id of the access key."),
    Key::new("secret_access_key", Kind::Text)
        .default_note("`AWS_SECRET_ACCESS_KEY`")
        .description("The secret of the access key."),
    Key::new("session_token", Kind::Text)
        .default_note("`AWS_SESSION_TOKEN`")
        .description("The token of a temporary access key."),
    tls::CA_FILE,
];

/// The settings of the archive. [`KEYS`] describes each field.
#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    pub path: ArchivePath,
    pub gzip: bool,
    /// `None` keeps the files forever.
    pub keep: Option<Duration>,
}

/// Where the archive's files are.
#[derive(Clone, Debug, PartialEq)]
pub enum ArchivePath {
    Folder(PathBuf),
    Bucket(Box<Bucket>),
}

/// A place in an S3 bucket, and how to reach it. [`S3_KEYS`] describes the fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Bucket {
    pub name: String,
    /// The start of every key. It has no slash at either end, and may be empty.
    pub prefix: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// The key's id and its secret.
    pub access_key: Option<(String, Secret)>,
    pub session_token: Option<Secret>,
    pub tls: TlsFiles,
}

impl Archive {
    pub(super) fn read(section: &Section) -> Self {
        let bucket = Bucket::read(&section.section("s3"));
        Self {
            path: section.read_or_default("path", |item| read_path(item, &bucket)),
            keep: section.read_or_default("keep", Item::duration_or_forever),
            gzip: section.read_or_default("gzip", Item::flag),
        }
    }
}

fn read_path(item: &Item, settings: &Bucket) -> Option<ArchivePath> {
    let written = item.non_empty_text()?;
    let Some((scheme, rest)) = written
        .trim()
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('/'))
    else {
        return item.path().map(ArchivePath::Folder);
    };
    if !scheme.eq_ignore_ascii_case("s3") {
        let hint =
            "write a folder or s3://BUCKET/PREFIX, with a server's URL in archive.s3.endpoint";
        return item.refuse(format!("cannot start with {scheme}://"), hint);
    }
    let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let prefix = prefix.trim_matches('/');
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    {
        let hint = "write s3://BUCKET/PREFIX, with the server and the credentials in [archive.s3]";
        return item.refuse("has no bucket's name after s3://", hint);
    }
    let is_odd = |part: &str| matches!(part, "" | "." | "..") || part.contains(char::is_control);
    if !prefix.is_empty() && prefix.split('/').any(is_odd) {
        return item.refuse(
            "has a prefix that cannot be used",
            "leave out //, /./, /../ and control characters",
        );
    }
    Some(ArchivePath::Bucket(Box::new(Bucket {
        name: name.to_owned(),
        prefix: prefix.to_owned(),
        ..settings.clone()
    })))
}

impl Bucket {
    /// Reads `[archive.s3]`. The name and the prefix are left empty, because they come from `path`.
    fn read(section: &Section) -> Self {
        let variable = |name: &str| {
            let value = section
                .reader()
                .variable(name)
                .filter(|value| !value.is_empty());
            value.map(str::to_owned)
        };
        let endpoint = section.read("endpoint", |item| item.url(&["https", "http"]));
        let endpoint = endpoint.map(|url| url.expose().trim_end_matches('/').to_owned());
        let session_token = section.read("session_token", Item::non_empty_text);
        // A key in the file is never mixed with the parts of another key in the variables.
        let (access_key, session_token) = match (
            section.get("access_key_id"),
            section.get("secret_access_key"),
        ) {
            (Some(id), Some(secret)) => (
                id.non_empty_text().zip(secret.non_empty_text()),
                session_token,
            ),
            (Some(alone), None) | (None, Some(alone)) => (
                alone.refuse(
                    "stands alone",
                    "give both access_key_id and secret_access_key",
                ),
                None,
            ),
            (None, None) => (
                variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")),
                session_token.or_else(|| variable("AWS_SESSION_TOKEN")),
            ),
        };
        Self {
            name: String::new(),
            prefix: String::new(),
            endpoint: endpoint.or_else(|| variable("AWS_ENDPOINT_URL")),
            region: section
                .read("region", Item::non_empty_text)
                .or_else(|| variable("AWS_REGION")),
            access_key: access_key.map(|(id, secret)| (id, Secret::new(secret))),
            session_token: session_token.map(Secret::new),
            tls: TlsFiles::read_without_identity(section),
        }
    }
}

impl ArchivePath {
    /// Returns whether the two paths have the same files, whatever their credentials.
    pub(super) fn is_same_place(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bucket(a), Self::Bucket(b)) => {
                a.name == b.name && a.prefix == b.prefix && a.endpoint == b.endpoint
            }
            _ => self == other,
        }
    }

    /// Returns the whole path or URL of the file that has this name within the archive.
    pub fn join(&self, name: &str) -> String {
        format!("{}/{name}", self.to_string().trim_end_matches('/'))
    }
}

impl fmt::Display for ArchivePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Bucket(bucket) => write!(f, "s3://{}/{}", bucket.name, bucket.prefix),
        }
    }
}
