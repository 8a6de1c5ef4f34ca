//! The parts of plugin.wit that no setting can grant. They are linked, so that a plugin built
//! against the whole contract loads.

use crate::sandbox::{
    state::State,
    wit::{ErrorKind, HostError, http, kv, sql},
};

pub fn unavailable<T>(capability: &str) -> Result<T, HostError> {
    Err(HostError::new(ErrorKind::Denied, format!("this version of Wharfage cannot grant {capability}")))
}

impl http::Host for State {
    fn send(&mut self, _: http::Request) -> Result<http::Response, HostError> {
        unavailable("http")
    }
}

impl kv::Host for State {
    fn get(&mut self, _: String) -> Result<Option<Vec<u8>>, HostError> {
        unavailable("kv")
    }

    fn set(&mut self, _: String, _: Vec<u8>, _: Option<u64>) -> Result<(), HostError> {
        unavailable("kv")
    }

    fn delete(&mut self, _: String) -> Result<(), HostError> {
        unavailable("kv")
    }

    fn swap(&mut self, _: String, _: Option<Vec<u8>>, _: Vec<u8>, _: Option<u64>) -> Result<bool, HostError> {
        unavailable("kv")
    }
}

impl sql::Host for State {
    fn execute(&mut self, _: String, _: String, _: Vec<sql::Value>) -> Result<u64, HostError> {
        unavailable("sql")
    }

    fn query(&mut self, _: String, _: String, _: Vec<sql::Value>) -> Result<sql::Rows, HostError> {
        unavailable("sql")
    }
}
