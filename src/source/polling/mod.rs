//! The outbox table as a queue.
//!
//! The row is the truth: an event is pending until its `processed_at` is set, and no cursor decides otherwise.
//! Aggregates are hashed into lanes, and a pass is one transaction:
//!
//! 1. Take the advisory locks of some lanes, without waiting.
//! 2. Read their oldest events, in a later statement, whose snapshot therefore holds the last holder's work.
//! 3. Send them.
//! 4. Write down what became of each, and commit.
//!
//! A crash before step 3 changes nothing. A crash after it leaves the events pending, so they are sent again, in
//! the same order. Either way the locks go with the connection, and another relay can take the lanes at once.
//!
//! An event that fails is parked, with its aggregate's later events in a line behind it. Parked rows are out of the
//! index that passes read, and are delivered from their line when its head is due.

mod claim;
mod continuity;
mod floor;
mod lanes;
pub mod requeue;
mod scanner;
mod settle;
mod shares;
pub mod upkeep;

pub use claim::{Claim, Demand};
pub use lanes::Lanes;
pub use scanner::Scanner;
pub use settle::{LEASE, rehearse, renew_leases, revive, settle};
