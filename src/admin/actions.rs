//! `retry`, `discard` and `replay`.
//!
//! An action finds its events once, through a cursor, so that it ends even while relays deliver or fail them again.
//! It changes them a batch at a time, each batch in a transaction of its own that checks their state again. After a
//! crash the batches that committed stay done, and the same call does the rest.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::try_join;
use serde::Deserialize;
use uuid::Uuid;

use super::filter::{Filter, State};
use crate::error::{Code, Error, Result};
use crate::postgres::{Connection, Database, Lock, Profile};
use crate::source::polling::requeue::requeue;
use crate::source::polling::revive;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    #[serde(flatten)]
    filter: Filter,
    dry_run: bool,
}

#[derive(Deserialize)]
pub struct Retry {
    #[serde(flatten)]
    selection: Selection,
    edit: Option<Edit>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edit {
    body: Option<NewBody>,
    headers: Option<String>,
    destination: Option<String>,
    set_destination: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewBody {
    json: String,
    body: Option<String>,
    content_type: Option<String>,
}

enum Action {
    Retry(Edit),
    Discard,
    Replay,
}

pub async fn retry(database: &Database, Retry { selection, edit }: Retry, progress: &AtomicU64) -> Result<u64> {
    require_id_or_state(&selection.filter, "retry")?;
    // A retrying event may be in flight at this moment, so only a dead one can be changed.
    let (states, editing) =
        (if edit.is_some() { &[State::Dead][..] } else { &[State::Dead, State::Retrying] }, edit.is_some());
    match apply(database, &selection, states, Action::Retry(edit.unwrap_or_default()), progress).await? {
        0 if editing => Err(Error::new(Code::InvalidOption, "Only a dead event can be changed, and none has this id")),
        count => Ok(count),
    }
}

pub async fn discard(database: &Database, selection: Selection, progress: &AtomicU64) -> Result<u64> {
    require_id_or_state(&selection.filter, "discard")?;
    apply(database, &selection, State::UNDELIVERED, Action::Discard, progress).await
}

pub async fn replay(database: &Database, selection: Selection, progress: &AtomicU64) -> Result<u64> {
    if selection.filter.is_empty() {
        let what = "replay needs a filter, such as from, type or aggregateId. For all events, give state: 'delivered'";
        return Err(Error::new(Code::InvalidOption, what));
    }
    apply(database, &selection, &[State::Delivered], Action::Replay, progress).await
}

fn require_id_or_state(filter: &Filter, name: &str) -> Result<()> {
    if filter.id.is_none() && filter.state.is_none() {
        return Err(Error::new(Code::InvalidOption, format!("{name} needs an id or a state, such as state: 'dead'")));
    }
    Ok(())
}

async fn apply(
    database: &Database,
    Selection { filter, dry_run }: &Selection,
    among: &[State],
    action: Action,
    progress: &AtomicU64,
) -> Result<u64> {
    let states: Vec<_> = filter.states(among).into_iter().map(State::condition).collect();
    if states.is_empty() {
        let scope = match action {
            Action::Retry(_) => "retry applies to dead and retrying events, and changes only dead ones",
            Action::Discard => "discard applies to undelivered events; delivered ones go with the retention",
            Action::Replay => "replay applies to delivered events; for the others there is retry",
        };
        return Err(Error::new(Code::InvalidOption, scope));
    }
    let in_state = format!("({})", states.join(" OR "));
    let found = format!("FROM {{outbox}} WHERE {in_state} AND {}", Filter::CONDITION);

    let finder = super::open(database).await?;
    if *dry_run {
        let count: i64 = finder.query_one(&format!("SELECT count(*) {found}"), &filter.params(&[])).await?.get(0);
        return finder.commit().await.map(|()| count.unsigned_abs());
    }
    let (lane, order) = match action {
        Action::Replay => ("-1", "coalesce(first_seq, seq), created_at"),
        // From the back, so that what is discarded is gone before the head that holds it up is.
        _ => ("{lane}", "2, seq DESC"),
    };
    finder
        .execute(
            &format!("DECLARE found NO SCROLL CURSOR FOR SELECT id, {lane} {found} ORDER BY {order}"),
            &filter.params(&[]),
        )
        .await?;

    let mut count = 0;
    loop {
        let rows = finder.query("FETCH 1000 FROM found", &[]).await?;
        if rows.is_empty() {
            return finder.commit().await.map(|()| count);
        }
        for batch in rows.chunk_by(|a, b| a.get::<_, i32>(1) == b.get::<_, i32>(1)) {
            // A pass that is parking events must not find that their line has just lost its head.
            let lock = if matches!(action, Action::Replay) { Lock::History } else { Lock::Lane(batch[0].get(1)) };
            let connection = database.connect(Profile::Operator).await?;
            try_join!(connection.begin(), connection.script("SET LOCAL enable_seqscan = off"), connection.lock(lock))?;
            // The CASE keeps the planner from preferring a partial index, which may be huge, to the primary key.
            let rows = format!("id = ANY($1) AND CASE WHEN {in_state} THEN true END");
            count += action.apply(&connection, &rows, batch.iter().map(|row| row.get(0)).collect()).await?;
            connection.commit().await?;
            progress.store(count, Relaxed);
        }
    }
}

impl Action {
    async fn apply(&self, connection: &Connection, rows: &str, ids: Vec<Uuid>) -> Result<u64> {
        match self {
            Self::Retry(Edit { body, headers, destination, set_destination }) => {
                let json = body.as_ref().map(|body| body.json.clone());
                let bytes = body.as_ref().and_then(|body| BASE64_STANDARD.decode(body.body.as_ref()?).ok());
                let content_type = body.as_ref().and_then(|body| body.content_type.clone());
                let sql = format!("{} WHERE {rows} AND NOT in_flight", include_str!("retry.sql"));
                connection
                    .execute(&sql, &[&ids, &json, &bytes, &content_type, headers, set_destination, destination])
                    .await
            }
            Self::Discard => {
                let sql = format!("DELETE FROM {{outbox}} WHERE {rows} RETURNING {{key}}");
                let deleted = connection.query(&sql, &[&ids]).await?;
                revive(connection, deleted.iter().map(|row| row.get(0)).collect()).await?;
                Ok(deleted.len() as u64)
            }
            Self::Replay => {
                requeue(connection, &format!("{} WHERE {rows} RETURNING id, seq", include_str!("replay.sql")), ids)
                    .await
            }
        }
    }
}
