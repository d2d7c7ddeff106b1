use std::time::{SystemTime, UNIX_EPOCH};

pub fn unix_ms(time: SystemTime) -> i64 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(since) => since.as_millis() as i64,
        Err(before) => -(before.duration().as_millis() as i64),
    }
}

pub fn now_ms() -> i64 {
    unix_ms(SystemTime::now())
}
