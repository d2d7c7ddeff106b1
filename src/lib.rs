//! The native half of pg-outbox-relay: all that happens outside the caller's transaction.
//!
//! Dependencies point one way: `bindings` → `consumer` → `relay` → `admin` → `source`, `sink`, `inlet`, `inbox` →
//! `postgres`, `amqp`, `kafka`. The files at this level are shared by all.

mod admin;
mod amqp;
mod backoff;
mod bindings;
mod clock;
mod config;
mod consumer;
mod error;
mod event;
mod inbox;
mod inlet;
mod kafka;
mod message;
mod metrics;
mod monitor;
mod net;
mod postgres;
mod relay;
mod sink;
mod source;
mod supervise;
mod tickets;
mod tls;
mod verdict;
mod warnings;

/// An event is a dozen small allocations, made on one thread and freed on another. glibc's allocator spends a third
/// of the relay's time on that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(0x0b0c), failure_persistence: None, ..Config::default() }
}
