//! Brings the schema up to date.
//!
//! One connection holds a lock for the whole migration, in a transaction, so that it also works through a pooler.
//! A new table is made in that transaction, and a crash leaves nothing. A table that is in use is changed step by
//! step on a second connection; the version is written last, and after a crash the next call takes up the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join;
use tokio::time::sleep;

use super::errors::lost_lock_race;
use super::schema::{self, Start, Step, VERSION};
use super::{Connection, Database, Profile, Table, adoption};
use crate::backoff::Backoff;
use crate::error::{Code, Error, Result};

const LOCK_RETRY: Backoff = Backoff::from_millis(20, 1000);
const LOCK_PATIENCE: Duration = Duration::from_secs(120);

pub async fn migrate(database: &Database) -> Result<()> {
    run(&database.with_own_pool(1)).await.map_err(|error| match (error.code, &error.cause) {
        (Code::PermissionDenied, Some(cause)) => {
            let advice =
                "Migrate as a role that may create and alter the table, or give it outbox.migrationSql() to run";
            Error { what: format!("PostgreSQL: {cause}. {advice}").into(), ..error }
        }
        _ => error,
    })
}

async fn run(database: &Database) -> Result<()> {
    let (table, guard) = (&database.table, database.connect(Profile::Migration).await?);
    take_turn(&guard, table).await?;

    let found = guard.query_one(include_str!("locate.sql"), &[&table.qualified(""), &table.qualified("_meta")]).await?;
    let Some(schema) = found.get::<_, Option<String>>("schema") else { return create(&guard, table).await };

    // The companions belong beside the table, which need not be in the first schema of the search path.
    let table = Arc::new(Table { schema: Some(schema), name: table.name.clone() });
    let worker = Database::new(database.server().clone(), table.clone(), 1);
    // A concurrent index build waits for every older snapshot, and a statement's lasts until the next statement.
    guard.script("SELECT").await?;
    let start = inspect(&worker, found.get("ours")).await?;
    for step in schema::steps(start) {
        apply(&worker, &step).await?;
    }
    guard.commit().await
}

/// Polls for the lock. A session that waited for it would hold a snapshot, and deadlock with a concurrent index build.
async fn take_turn(guard: &Connection, table: &Table) -> Result<()> {
    let sql =
        "SELECT pg_try_advisory_xact_lock(hashtext(concat(coalesce($1, current_schema()), '.', $2)), {lock_base})";
    for tries in 1.. {
        if try_join(guard.begin(), guard.query_one(sql, &[&table.schema, &table.name])).await?.1.get(0) {
            break;
        }
        guard.commit().await?;
        sleep(LOCK_RETRY.after(tries)).await;
    }
    Ok(())
}

async fn create(guard: &Connection, table: &Table) -> Result<()> {
    // CREATE SCHEMA IF NOT EXISTS needs the right to create one even when it exists.
    let missing = "SELECT WHERE NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)";
    if table.schema.is_some() && guard.execute(missing, &[&table.schema]).await? > 0 {
        // Another table's migration may be creating the same schema.
        guard.script("SELECT pg_advisory_xact_lock(0, {lock_base}); CREATE SCHEMA IF NOT EXISTS {schema}").await?;
    }
    for statement in schema::steps(Start::Nothing).iter().flat_map(|step| step.statements(false)) {
        guard.script(&statement).await?;
    }
    guard.commit().await
}

async fn inspect(database: &Database, ours: bool) -> Result<Start> {
    let connection = database.connect(Profile::Migration).await?;
    connection.begin().await?;
    let start = if ours {
        let (version, oldest_code) = schema::versions(&connection).await?;
        schema::check_versions(&database.table, version.max(VERSION), oldest_code)?;
        Start::Version(version)
    } else {
        adoption::check_shape(&connection, &database.table).await?;
        Start::ClassicTable
    };
    connection.commit().await.map(|()| start)
}

async fn apply(database: &Database, step: &Step) -> Result<()> {
    let began = Instant::now();
    for tries in 1.. {
        match attempt(&database.connect(Profile::Migration).await?, step).await {
            Err(error) if lost_lock_race(&error) && began.elapsed() > LOCK_PATIENCE => {
                let what = "A long transaction keeps the table locked. End it, and call outbox.migrate() again";
                return Err(Error { cause: error.cause, ..Error::new(Code::DatabaseError, what) });
            }
            Err(error) if lost_lock_race(&error) => sleep(LOCK_RETRY.after(tries + 3)).await,
            other => return other,
        }
    }
    Ok(())
}

async fn attempt(connection: &Connection, step: &Step) -> Result<()> {
    let statements = step.statements(true);
    if let Step::Index { .. } = step {
        // Outside a transaction only the session's setting can lift a time-out that the role has. Behind a pooler
        // it would stay on somebody else's session.
        if connection.is_direct() {
            connection.script("SET statement_timeout = 0; SET lock_timeout = 0").await?;
        }
        for statement in statements {
            connection.script(&statement).await?;
        }
        return Ok(());
    }
    // Writers queue behind an ALTER that is waiting for its lock, so it must not wait long.
    let script = format!("SET LOCAL lock_timeout = '200ms';\n{}", statements.join("\n"));
    connection.transaction(connection.script(&script)).await
}
