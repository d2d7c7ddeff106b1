//! The native half of pg-outbox-relay: all that happens outside the caller's transaction.
//!
//! Dependencies point one way: `bindings` → `relay`, `admin` → `source`, `sink` → `postgres`.

mod admin;
mod amqp;
mod backoff;
mod bindings;
mod config;
mod error;
mod event;
mod net;
mod postgres;
mod relay;
mod sink;
mod source;
mod tls;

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
