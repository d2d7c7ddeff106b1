//! `cargo +nightly fuzz run pgoutput`
#![no_main]

#[path = "../../src/source/wal/pgoutput.rs"]
mod pgoutput;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(pgoutput::Change::Insert { values, .. }) = pgoutput::decode(bytes) {
        assert!(values.iter().flatten().map(|value| value.len()).sum::<usize>() + values.len() < bytes.len());
    }
});
