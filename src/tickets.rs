//! Calls that JavaScript has yet to answer. Each crosses with a number, and its answer comes back with the same.

use std::collections::HashMap;

pub struct Tickets<Waiter> {
    issued: u64,
    open: HashMap<u64, Waiter>,
}

impl<Waiter> Default for Tickets<Waiter> {
    fn default() -> Self {
        Self { issued: 0, open: HashMap::new() }
    }
}

impl<Waiter> Tickets<Waiter> {
    pub fn issue(&mut self, waiter: Waiter) -> u64 {
        self.issued += 1;
        self.open.insert(self.issued, waiter);
        self.issued
    }

    pub fn redeem(&mut self, ticket: u64) -> Option<Waiter> {
        self.open.remove(&ticket)
    }
}
