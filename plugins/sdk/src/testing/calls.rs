//! The functions of `plugin.wit`, as the current [`FakeHost`] answers them.

use super::{CURRENT, FakeHost, Published, Statement};
use crate::{ErrorKind, HostError};

type Result<T> = std::result::Result<T, HostError>;

fn with_host<T>(call: impl FnOnce(&mut FakeHost) -> T) -> T {
    CURRENT.with_borrow_mut(|host| {
        let advice = "there is no host in a native build; run this code with testing::FakeHost";
        call(host.as_mut().expect(advice))
    })
}

fn error(kind: ErrorKind, message: String) -> HostError {
    HostError {
        kind,
        code: None,
        message,
    }
}

pub mod context {
    use std::{
        hash::{DefaultHasher, Hasher},
        time::SystemTime,
    };

    use super::{CURRENT, with_host};
    use crate::context::Level;

    /// Unlike the other calls, this works without a fake host too.
    pub fn log(level: Level, message: &str) {
        eprintln!("{level:?}: {message}");
        CURRENT.with_borrow_mut(|host| {
            if let Some(host) = host {
                host.logs.push(message.to_owned());
            }
        });
    }

    /// Returns a value from the plugin's `settings` or `secrets`.
    pub fn setting(name: &str) -> Option<String> {
        with_host(|host| host.settings.get(name).cloned())
    }

    /// Returns the number of milliseconds since the Unix epoch.
    pub fn now_ms() -> u64 {
        let now = with_host(|host| host.now).unwrap_or_else(SystemTime::now);
        let since_epoch = now.duration_since(SystemTime::UNIX_EPOCH);
        since_epoch.unwrap_or_default().as_millis() as u64
    }

    /// The bytes only look random, and are the same in each run of a test.
    pub fn random_bytes(count: u32) -> Vec<u8> {
        let draw = |host: &mut super::FakeHost| {
            host.random_draws += 1;
            let mut hasher = DefaultHasher::new();
            hasher.write_u64(host.random_draws);
            hasher.finish() as u8
        };
        (0..count).map(|_| with_host(draw)).collect()
    }

    /// Records the step that the task has reached, such as "downloaded", in its tracker.
    pub fn stage(name: &str) {
        with_host(|host| host.stage = Some(name.to_owned()));
    }

    /// Records a named value, such as the id of a job, in the task's tracker.
    pub fn annotate(name: &str, value: &str) {
        with_host(|host| host.annotations.insert(name.to_owned(), value.to_owned()));
    }
}

pub mod files {
    use super::{ErrorKind, Result, error, with_host};

    fn with_file<T>(mount: &str, path: &str, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let name = format!("{mount}/{path}");
        let found = with_host(|host| host.files.get(&name).map(|bytes| read(bytes)));
        found.ok_or_else(|| error(ErrorKind::NotFound, format!("there is no file {name}")))
    }

    pub fn size(mount: &str, path: &str) -> Result<u64> {
        with_file(mount, path, |bytes| bytes.len() as u64)
    }

    pub fn read(mount: &str, path: &str, offset: u64, max: u32) -> Result<Vec<u8>> {
        with_file(mount, path, |bytes| {
            let rest = bytes.get(offset as usize..).unwrap_or_default();
            rest[..rest.len().min(max as usize)].to_vec()
        })
    }
}

pub mod http {
    use super::{Result, with_host};
    use crate::http::{Request, Response};

    pub fn send(request: &Request) -> Result<Response> {
        let fits = |method: &str, url: &str| {
            let is_same_url = match url.strip_suffix('*') {
                Some(start) => request.url.starts_with(start),
                None => request.url == url,
            };
            is_same_url && method.eq_ignore_ascii_case(&request.method)
        };
        let answer = with_host(|host| {
            host.requests.push(request.clone());
            let mut responses = host.responses.iter();
            let index = responses.position(|(method, url, _)| fits(method, url))?;
            Some(host.responses.remove(index).2)
        });
        let Request { method, url, .. } = request;
        answer.unwrap_or_else(|| panic!("the fake host has no response for {method} {url}"))
    }
}

pub mod kv {
    use super::{Result, with_host};

    /// Returns a key's value, or `None` if the key is not set.
    pub fn get(key: &str) -> Result<Option<Vec<u8>>> {
        Ok(with_host(|host| host.keys.get(key).cloned()))
    }

    pub fn set(key: &str, value: &[u8], _ttl_ms: Option<u64>) -> Result<()> {
        with_host(|host| host.keys.insert(key.to_owned(), value.to_vec()));
        Ok(())
    }

    /// Deletes a key. The deletion is stored only if the task succeeds.
    pub fn delete(key: &str) -> Result<()> {
        with_host(|host| host.keys.remove(key));
        Ok(())
    }

    pub fn swap(
        key: &str,
        expected: Option<&[u8]>,
        value: &[u8],
        ttl_ms: Option<u64>,
    ) -> Result<bool> {
        if get(key)?.as_deref() != expected {
            return Ok(false);
        }
        with_host(|host| host.committed_keys.insert(key.to_owned(), value.to_vec()));
        set(key, value, ttl_ms).map(|()| true)
    }
}

pub mod outbox {
    use std::time::Duration;

    use super::{ErrorKind, Published, Result, error, with_host};
    use crate::{mail::Email, outbox::Message};

    fn add(message: &Message, delay: Option<Duration>) -> Result<()> {
        let message = message.clone();
        with_host(|host| host.published.push(Published { message, delay }));
        Ok(())
    }

    pub fn publish(message: &Message) -> Result<()> {
        add(message, None)
    }

    pub fn publish_delayed(message: &Message, delay_ms: u64) -> Result<()> {
        add(message, Some(Duration::from_millis(delay_ms)))
    }

    pub fn reply(
        properties: &[(String, String)],
        headers: &[(String, String)],
        body: &[u8],
    ) -> Result<()> {
        let Some(caller) = with_host(|host| host.reply_to.clone()) else {
            let why = "the message has no reply-to property".to_owned();
            return Err(error(ErrorKind::Invalid, why));
        };
        let message = Message {
            properties: properties.to_vec(),
            headers: headers.to_vec(),
            body: body.to_vec(),
            ..Message::to_queue(&caller)
        };
        let delay = None;
        with_host(|host| host.replies.push(Published { message, delay }));
        Ok(())
    }

    pub fn mail(email: &Email) -> Result<()> {
        with_host(|host| host.mail.push(email.clone()));
        Ok(())
    }
}

pub mod sql {
    use super::{Result, Statement, with_host};
    use crate::sql::{Rows, Value};

    /// Notes a statement, and returns the answer that the test has for it.
    fn run(database: &str, sql: &str, params: &[Value]) -> Option<Result<Rows>> {
        with_host(|host| {
            host.statements.push(Statement {
                database: database.to_owned(),
                sql: sql.to_owned(),
                params: params.to_vec(),
            });
            let mut answers = host.sql_answers.iter();
            let index = answers.position(|(part, _)| sql.contains(part))?;
            Some(host.sql_answers.remove(index).1)
        })
    }

    pub fn execute(database: &str, sql: &str, params: &[Value]) -> Result<u64> {
        match run(database, sql, params) {
            Some(answer) => Ok(answer?.rows.len() as u64),
            None => Ok(1),
        }
    }

    pub fn query(database: &str, sql: &str, params: &[Value]) -> Result<Rows> {
        run(database, sql, params).unwrap_or_else(|| panic!("the fake host has no rows for: {sql}"))
    }
}
