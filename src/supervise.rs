//! A panic is a bug, but it must cost the service no more than a warning.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, Result};
use crate::monitor::Monitor;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Turns a panic into an error.
pub async fn caught<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(task).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::caused(Code::Internal, "A task panicked", text.unwrap_or("no message")))
    })
}

/// What a relay or a consumer has open, and its tasks share.
pub trait Supervisor: Sized {
    fn monitor(&self) -> &Monitor;
    fn ended(&self) -> &CancellationToken;

    /// Runs a task until this has ended, and again whenever it panics.
    async fn keep<F: Future<Output = ()>>(self: Arc<Self>, task: impl Fn(Arc<Self>) -> F) {
        self.ended().run_until_cancelled(supervise(self.monitor(), || task(self.clone()))).await;
    }
}

async fn supervise<F: Future<Output = ()>>(monitor: &Monitor, mut task: impl FnMut() -> F) {
    while let Err(panic) = caught(task().map(Ok)).await {
        monitor.outage(&panic);
        tokio::time::sleep(RESTART_DELAY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_is_reported_and_restarted() {
        let (warn, warnings) = std::sync::mpsc::channel();
        let monitor = Monitor::new(
            Default::default(),
            crate::metrics::Metrics::new("outbox".into()).for_relay(),
            move |warning| warn.send(warning).unwrap(),
        );
        let mut runs = 0;
        supervise(&monitor, || {
            runs += 1;
            std::future::ready(runs).map(|run| assert!(run > 2, "run {run} fails"))
        })
        .await;

        assert_eq!(runs, 3);
        let warning = warnings.try_recv().unwrap();
        assert!(warning.code == Code::Internal && warning.message.contains("run 1 fails"), "{}", warning.message);
    }
}
