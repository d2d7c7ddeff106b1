//! Keeps a WAL listener going for a polling relay, and polls in its place while there is none.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Ring;
use super::run::Run;
use crate::backoff::Backoff;
use crate::error::{Code, Error};
use crate::source::wal::wake::Listener;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RECONNECT: Backoff = Backoff::from_millis(100, 5000);

pub async fn keep_listening(run: Arc<Run>) {
    let mut failures = 0;
    loop {
        let subscribing = async {
            if failures > 0 {
                sleep(RECONNECT.after(failures)).await;
            }
            loop {
                let mut listener = Listener::connect(&run.database).await?;
                if listener.subscribe().await? {
                    return Ok(listener);
                }
            }
        };
        let failure = match tokio::select! { listener = subscribing => listener, never = poll(&run) => never } {
            Ok(listener) => {
                failures = 0;
                run.monitor.update_wal(|wal| wal.streaming = true);
                // For what committed before the slot.
                run.alarm.ring(Ring::LOOK);
                listener.listen(&run.database, || run.alarm.ring(Ring::COMMIT)).await
            }
            Err(error) => error,
        };
        failures += 1;
        run.monitor.update_wal(|wal| wal.streaming = false);
        let what = format!("The relay polls until it can read the WAL again. {}", failure.what);
        run.monitor.warn(&Error { cause: failure.cause, ..Error::new(Code::WalUnavailable, what) });
    }
}

async fn poll<T>(run: &Run) -> T {
    loop {
        sleep(POLL_INTERVAL).await;
        run.alarm.ring(Ring::LOOK);
    }
}
