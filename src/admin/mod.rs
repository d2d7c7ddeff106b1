//! What an operator can ask of a table, and do to it. It needs no running relay, and is safe beside any number.

mod actions;
mod cleanup;
mod doctor;
mod filter;
mod flow;
mod letters;
mod list;
mod overview;
mod scrape;
mod settings;
mod status;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::try_join;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

pub use status::status;

use crate::error::{Code, Error, Result};
use crate::inbox;
use crate::metrics::Metrics;
use crate::monitor::Monitor;
use crate::postgres::{Connection, Database, Profile, migrate, schema};
use crate::source::polling::upkeep;

/// An action holds two, and a question may be asked meanwhile.
pub const CONNECTIONS: usize = 3;
/// A purge keeps the process alive, so it goes on later rather than for long.
const INBOX_PURGE_TIME: Duration = Duration::from_secs(2);
const IDLE_LIFE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Migrate {},
    Verify {},
    Status {},
    List(list::Request),
    Retry(actions::Retry),
    Discard(actions::Selection),
    Replay(actions::Selection),
    Pause {},
    Resume {},
    Configure(settings::Changes),
    ListLetters(letters::Request),
    RetryLetters(letters::Request),
    DiscardLetters(letters::Request),
    PurgeInbox {},
    Prune(cleanup::Prune),
    DropSlot(cleanup::DropSlot),
    Overview {},
    Failures {},
    Relays {},
    Doctor(doctor::Request),
    Slots {},
    Metrics {},
}

pub struct Admin {
    pub database: Database,
    pub metrics: Metrics,
    /// How many events the action that is running has changed so far.
    pub progress: AtomicU64,
    monitors: Mutex<Vec<Weak<Monitor>>>,
    /// Actions take turns, or they could each hold one connection and wait for a second.
    turn: tokio::sync::Mutex<()>,
}

impl Admin {
    pub fn new(database: Database) -> Arc<Self> {
        let metrics = Metrics::new(
            database.table.schema.iter().chain([&database.table.name]).cloned().collect::<Vec<_>>().join("."),
        );
        let (progress, monitors, turn) = Default::default();
        let admin = Arc::new(Self { database, metrics, progress, monitors, turn });
        let weak = Arc::downgrade(&admin);
        tokio::spawn(async move {
            while weak.upgrade().map(|admin| admin.database.close_idle(IDLE_LIFE)).is_some() {
                tokio::time::sleep(IDLE_LIFE).await;
            }
        });
        admin
    }

    /// Has a relay's or a consumer's health show in the metrics.
    pub fn watch(&self, monitor: Monitor) -> Arc<Monitor> {
        let (monitor, mut monitors) = (Arc::new(monitor), self.monitors.lock());
        monitors.retain(|each| each.strong_count() > 0);
        monitors.push(Arc::downgrade(&monitor));
        monitor
    }

    pub async fn answer(&self, request: Request) -> Result<Box<RawValue>> {
        let database = &self.database;
        let acts = matches!(request, Request::Retry(_) | Request::Discard(_) | Request::Replay(_) | Request::Prune(_));
        let _turn = if acts { Some(self.turn.lock().await) } else { None };
        let progress = &self.progress;
        if acts {
            progress.store(0, Relaxed);
        }
        match request {
            Request::Migrate {} => json(migrate::migrate(database).await?),
            Request::Verify {} => json(upkeep::verify_inbox(database).await?),
            Request::Status {} => json(status(database).await?),
            Request::List(request) => json(list::list(database, request).await?),
            Request::Retry(request) => json(actions::retry(database, request, progress).await?),
            Request::Discard(selection) => json(actions::discard(database, selection, progress).await?),
            Request::Replay(selection) => json(actions::replay(database, selection, progress).await?),
            Request::ListLetters(request) => json(letters::list(database, request).await?),
            Request::RetryLetters(request) => json(letters::retry(database, request).await?),
            Request::DiscardLetters(request) => json(letters::discard(database, request).await?),
            Request::PurgeInbox {} => json(inbox::purge(database, INBOX_PURGE_TIME).await?),
            Request::Prune(request) => json(cleanup::prune(database, request, progress).await?),
            Request::DropSlot(request) => json(cleanup::drop_slot(database, request).await?),
            Request::Overview {} => json(overview::overview(database).await?),
            Request::Failures {} => json(overview::failures(database).await?),
            Request::Relays {} => json(overview::relays(database).await?),
            Request::Doctor(request) => json(doctor::doctor(database, request).await),
            Request::Slots {} => json(doctor::slots(database).await?),
            Request::Metrics {} => {
                let monitors: Vec<_> = self.monitors.lock().iter().filter_map(Weak::upgrade).collect();
                json(self.metrics.render(scrape::readings(database, &monitors).await))
            }
            Request::Pause {} => json(settings::pause(database).await?),
            Request::Resume {} => json(settings::resume(database).await?),
            Request::Configure(changes) => json(settings::configure(database, changes).await?),
        }
    }
}

fn json(value: impl Serialize) -> Result<Box<RawValue>> {
    to_raw_value(&value).map_err(|cause| Error::caused(Code::Internal, "An answer has no JSON form", cause))
}

/// Begins a transaction on a table whose schema this code can run on.
async fn open(database: &Database) -> Result<Connection> {
    let connection = database.connect(Profile::Operator).await?;
    try_join!(connection.begin(), schema::verify(&connection, &database.table))?;
    Ok(connection)
}
