//! Where events come from.

pub mod polling;
pub mod wal;
