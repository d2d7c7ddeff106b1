//! The handler's calls, and their answers. Both cross to JavaScript in batches, since each crossing wakes a thread.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::error::Code;
use crate::inbox::Origin;
use crate::message::Message;
use crate::tickets::Tickets;

#[derive(Serialize)]
pub struct Call {
    ticket: u64,
    #[serde(flatten)]
    message: Message,
    attempt: u32,
}

/// The `Answer` of `lib/consumer/handling.ts`.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Answer {
    Handled { outgoing: Option<Origin> },
    Duplicate { outgoing: Origin },
    Failed { error: String, permanent: bool, message_id: Option<String> },
    MissingId,
    Outage { code: Code, error: String, in_handler: bool },
}

pub struct Calls {
    send: Box<dyn Fn(Vec<Call>) + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unsent: Vec<Call>,
    open: Tickets<oneshot::Sender<Answer>>,
}

impl Calls {
    pub fn new(send: impl Fn(Vec<Call>) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { send: Box::new(send), state: Mutex::default() })
    }

    /// Resolves to nothing if the consumer stopped before the handler began.
    pub async fn call(self: &Arc<Self>, message: &Message, attempt: u32) -> Option<Answer> {
        let (answered, answer) = oneshot::channel();
        let first = {
            let state = &mut *self.state.lock();
            state.unsent.push(Call { ticket: state.open.issue(answered), message: message.clone(), attempt });
            state.unsent.len() == 1
        };
        if first {
            let calls = self.clone();
            tokio::spawn(async move {
                // Lets the other tasks that are ready add theirs.
                tokio::task::yield_now().await;
                let unsent = std::mem::take(&mut calls.state.lock().unsent);
                (calls.send)(unsent);
            });
        }
        answer.await.ok()
    }

    pub fn answer(&self, answers: Vec<(u64, Option<Answer>)>) {
        let mut state = self.state.lock();
        for (ticket, answer) in answers {
            if let (Some(waiting), Some(answer)) = (state.open.redeem(ticket), answer) {
                let _ = waiting.send(answer);
            }
        }
    }
}
