//! What a pooler in transaction mode, such as PgBouncer, means for the driver's own statements.
//!
//! To learn about a type that is not built in, such as an enum, the driver prepares statements of
//! its own and keeps them for the life of its connection. Behind a pooler, those statements exist
//! only in the server process that ran that transaction. So the host closes such a connection when
//! it meets another server process. From then on, each transaction that has used such a type
//! removes the driver's statements and closes its connection, or they would pile up on the server.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use deadpool_postgres::{Object, ObjectId};
use parking_lot::Mutex;
use tokio_postgres::{Statement, types::Type};

/// Detects a pooler, and says which connections must be closed because of it.
#[derive(Default)]
pub struct PoolerWatch {
    /// The server process that answered, for each connection on which the driver looked up a type.
    processes: Mutex<HashMap<ObjectId, String>>,
    is_behind_pooler: AtomicBool,
}

impl PoolerWatch {
    /// Whether the driver's statements for this connection, if any, are in this server process.
    pub fn is_usable(&self, connection: &Object, process: &str) -> bool {
        let has_moved = self
            .processes
            .lock()
            .get(&Object::id(connection))
            .is_some_and(|known| known != process);
        self.is_behind_pooler.fetch_or(has_moved, Relaxed);
        // Behind a pooler, another connection may also have removed the statements.
        !self.must_close(connection)
    }

    /// Remembers the server process if preparing `statement` made the driver look up a type.
    pub fn note_prepared(&self, connection: &Object, process: &str, statement: &Statement) {
        let mut types = statement
            .params()
            .iter()
            .chain(statement.columns().iter().map(|column| column.type_()));
        if types.any(|kind| Type::from_oid(kind.oid()).is_none()) {
            self.processes
                .lock()
                .insert(Object::id(connection), process.to_owned());
        }
    }

    /// Whether this connection must not outlive its transaction.
    pub fn must_close(&self, connection: &Object) -> bool {
        self.is_behind_pooler.load(Relaxed)
            && self.processes.lock().contains_key(&Object::id(connection))
    }

    /// Takes a connection out of its pool.
    pub fn remove(&self, connection: Object) -> deadpool_postgres::ClientWrapper {
        self.processes.lock().remove(&Object::id(&connection));
        Object::take(connection)
    }
}
