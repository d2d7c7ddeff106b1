//! One pooled connection, on which every call has a deadline.
//!
//! A call sends its statement when it is first polled, so `try_join!` pipelines several into one round trip, in order.
//! Dropping the connection with a transaction open closes it, which rolls back and frees its locks.

use std::iter::zip;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use deadpool::managed::Object;
use futures_util::{TryStreamExt, try_join};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::errors::explain;
use super::session::{Manager, Session};

use super::{Lock, Param, Table};
use crate::error::{Code, Error, Result};
use crate::net::silence;

/// How `begin_queue.sql` begins.
const BEGIN_QUEUE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    /// The relay's own statements: short, each meant for one index, and prepared where the connection allows it.
    Queue,
    /// A quick look at the system catalogues.
    Catalogue,
    /// An operator's, which may have to scan the table.
    Operator,
    /// Building an index on a large table takes as long as it takes.
    Migration,
}

impl Profile {
    fn begin(self) -> &'static str {
        match self {
            Self::Queue => include_str!("begin_queue.sql"),
            Self::Catalogue | Self::Operator => include_str!("begin_operator.sql"),
            Self::Migration => include_str!("begin_migration.sql"),
        }
    }

    /// A second past the statement time-out that `begin` sets, so that a server that is there answers first.
    fn deadline(self) -> Duration {
        Duration::from_secs(match self {
            Self::Queue | Self::Catalogue => 11,
            Self::Operator => 301,
            Self::Migration => 24 * 3600,
        })
    }
}

pub struct Connection {
    session: Option<Object<Manager>>,
    table: Arc<Table>,
    profile: Profile,
    in_transaction: AtomicBool,
}

impl Connection {
    pub(super) fn new(session: Object<Manager>, table: Arc<Table>, profile: Profile) -> Self {
        Self { session: Some(session), table, profile, in_transaction: AtomicBool::new(false) }
    }

    pub async fn begin(&self) -> Result<()> {
        self.in_transaction.store(true, Relaxed);
        let sql = match self.profile {
            // On a backend of its own, the queue's settings are made once. If they are rolled back, it is closed.
            Profile::Queue if self.is_direct() => match self.session().tuned.swap(true, Relaxed) {
                true => BEGIN_QUEUE.into(),
                false => self.table.render(self.profile.begin()).replace("SET LOCAL", "SET"),
            },
            profile => self.table.render(profile.begin()),
        };
        // A pooled connection may have died in silence, and must not take a long deadline to show it.
        self.within(Profile::Queue.deadline(), self.session().client.batch_execute(&sql)).await
    }

    pub async fn commit(&self) -> Result<()> {
        self.script("COMMIT").await?;
        self.in_transaction.store(false, Relaxed);
        Ok(())
    }

    /// Runs `statements` in a transaction of their own, within one round trip. They must be sent on the first poll.
    pub async fn transaction<T>(&self, statements: impl Future<Output = Result<T>>) -> Result<T> {
        Ok(try_join!(self.begin(), statements, self.commit())?.1)
    }

    pub async fn script(&self, template: &str) -> Result<()> {
        self.run(self.session().client.batch_execute(&self.table.render(template))).await
    }

    pub async fn query(&self, template: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.for_each(template, params, |row| rows.push(row)).await.map(|_| rows)
    }

    pub async fn query_one(&self, template: &str, params: &[&dyn Param]) -> Result<Row> {
        let row = self.query(template, params).await?.pop();
        row.ok_or_else(|| Error::new(Code::Internal, "A query that always has a row had none"))
    }

    /// Resolves to the number of rows that were affected.
    pub async fn execute(&self, template: &str, params: &[&dyn Param]) -> Result<u64> {
        self.for_each(template, params, drop).await
    }

    /// Hands over each row as it arrives, so that the caller decides how much is held in memory.
    pub async fn for_each(&self, template: &str, params: &[&dyn Param], mut each: impl FnMut(Row)) -> Result<u64> {
        let Session { client, prepared, .. } = self.session();
        let prepared = prepared.as_ref().filter(|_| self.profile == Profile::Queue);
        let statement = prepared.and_then(|prepared| prepared.lock().get(template).cloned());
        let types: Vec<_> = params.iter().map(|param| param.sql_type()).collect();
        let values: Vec<_> = params.iter().map(|&param| param as &(dyn ToSql + Sync)).collect();
        self.run(async {
            let mut rows = std::pin::pin!(match &statement {
                Some(statement) => client.query_raw(statement, values).await?,
                None => client.query_typed_raw(&self.table.render(template), zip(values, types.clone())).await?,
            });
            while let Some(row) = rows.try_next().await? {
                each(row);
            }
            // Only afterwards, since waiting for it would have let the statements that follow overtake this one.
            if let (Some(prepared), None) = (prepared, statement) {
                let statement = client.prepare_typed(&self.table.render(template), &types).await?;
                prepared.lock().insert(template.to_owned(), statement);
            }
            Ok(rows.rows_affected().unwrap_or(0))
        })
        .await
    }

    /// Waits for the lock, and holds it until the transaction ends.
    pub async fn lock(&self, lock: Lock) -> Result<()> {
        self.execute("SELECT pg_advisory_xact_lock({lock} + $1)", &[&lock.number()]).await.map(drop)
    }

    pub async fn try_lock(&self, lock: Lock) -> Result<bool> {
        Ok(self.query_one("SELECT pg_try_advisory_xact_lock({lock} + $1)", &[&lock.number()]).await?.get(0))
    }

    /// Whether it has a backend of its own, and not a pooler's.
    pub fn is_direct(&self) -> bool {
        self.session().prepared.is_some()
    }

    fn session(&self) -> &Session {
        self.session.as_ref().expect("the session is taken only on drop")
    }

    async fn run<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.within(self.profile.deadline(), call).await
    }

    async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        match timeout(limit, call).await {
            Ok(answer) => answer.map_err(|error| explain(&error, &self.table)),
            Err(_) => {
                // What silenced this connection has most likely silenced the idle ones too.
                if let Some(pool) = self.session.as_ref().and_then(Object::pool) {
                    pool.retain(|_, _| false);
                }
                Err(Error::caused(Code::DatabaseUnavailable, "Lost the connection to PostgreSQL", silence(limit)))
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(session) = self.session.take().filter(|_| *self.in_transaction.get_mut()) {
            drop(Object::take(session));
        }
    }
}
