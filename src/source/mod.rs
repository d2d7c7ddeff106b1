//! Where events come from.

pub mod polling;
