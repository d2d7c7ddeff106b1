//! Connections to PostgreSQL, the names of the outbox's tables, and their schema.

mod adoption;
mod connection;
mod errors;
pub mod migrate;
mod param;
pub mod rows;
pub mod schema;
mod server;
mod session;
mod table;
mod tid;

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Pool, PoolError};
use tokio_postgres::Row;

pub use connection::{Connection, Profile};
pub use errors::{explain_state, refuses_login};
pub use param::Param;
pub use server::{Login, LoginHook, Server, Settings, Stream};
pub use table::{LANES, Lock, Table, identifier, lane_of, literal, verbatim};
pub use tid::Tid;

use crate::error::{Code, Error, Result};

/// A few connections to the database that holds one outbox. Clones share them.
#[derive(Clone)]
pub struct Database {
    pub table: Arc<Table>,
    pool: Pool<session::Manager>,
}

impl Database {
    pub fn new(server: Arc<Server>, table: Arc<Table>, max_connections: usize) -> Self {
        let pool = Pool::builder(session::Manager(server)).max_size(max_connections).build();
        Self { table, pool: pool.expect("a pool without time-outs needs no runtime") }
    }

    /// The same table, on connections of its own.
    pub fn with_own_pool(&self, max_connections: usize) -> Self {
        Self::new(self.server().clone(), self.table.clone(), max_connections)
    }

    pub fn server(&self) -> &Arc<Server> {
        &self.pool.manager().0
    }

    pub async fn connect(&self, profile: Profile) -> Result<Connection> {
        match self.pool.get().await {
            Ok(client) => Ok(Connection::new(client, self.table.clone(), profile)),
            Err(PoolError::Backend(error)) => Err(error),
            Err(_) => Err(Error::new(Code::Closed, "The outbox was closed during the call")),
        }
    }

    /// Runs one statement in a transaction of its own.
    pub async fn query(&self, profile: Profile, template: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        let connection = self.connect(profile).await?;
        connection.transaction(connection.query(template, params)).await
    }

    pub async fn query_one(&self, profile: Profile, template: &str, params: &[&dyn Param]) -> Result<Row> {
        let connection = self.connect(profile).await?;
        connection.transaction(connection.query_one(template, params)).await
    }

    pub fn close_idle(&self, longer_than: Duration) {
        self.pool.retain(|_, metrics| metrics.last_used() < longer_than);
    }

    pub fn close(&self) {
        self.pool.close();
    }
}
