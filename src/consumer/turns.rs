//! Makes the messages of one aggregate take turns, in the order in which they arrived.

use std::collections::HashMap;

use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

/// The last message of each aggregate that may still be unfinished.
#[derive(Default)]
pub struct Turns {
    last: HashMap<i64, oneshot::Receiver<()>>,
    tidy_at: usize,
}

/// The aggregate's next message goes on when this is dropped.
#[derive(Default)]
pub struct Turn {
    before: Option<oneshot::Receiver<()>>,
    after: Option<oneshot::Sender<()>>,
}

impl Turns {
    pub fn join(&mut self, line: i64) -> Turn {
        let (after, next) = oneshot::channel();
        Turn { before: self.last.insert(line, next), after: Some(after) }
    }

    /// Forgets finished messages. Call it before asking which aggregates have letters, since that is then the only
    /// way to learn that one of these was stored.
    pub fn tidy(&mut self) {
        if self.last.len() >= self.tidy_at {
            self.last.retain(|_, turn| turn.try_recv() == Err(TryRecvError::Empty));
            self.tidy_at = self.last.len() * 2 + 64;
        }
    }
}

impl Turn {
    /// Resolves to whether the message before this one was stored as a letter.
    pub async fn wait(&mut self) -> bool {
        match self.before.take() {
            Some(before) => before.await.is_ok(),
            None => false,
        }
    }

    pub fn end_as_letter(self) {
        let _ = self.after.map(|next| next.send(()));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_message_waits_for_its_own_aggregate_alone_and_learns_of_a_letter() {
        let mut turns = Turns::default();
        let (first, mut other, mut second) = (turns.join(1), turns.join(2), turns.join(1));
        turns.tidy();
        assert_eq!(other.wait().now_or_never(), Some(false));

        let mut waiting = Box::pin(second.wait());
        assert_eq!((&mut waiting).now_or_never(), None);
        first.end_as_letter();
        assert_eq!(waiting.now_or_never(), Some(true));
    }
}
