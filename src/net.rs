//! Opening a TCP connection, with a deadline on each step.

use std::io;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

/// For a TCP connection, and again for the login on it. Short, so that a server that comes back is found soon.
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
/// A resolver waits 5 s for a dead name server before it asks the next.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(15);

pub async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for address in within(LOOKUP_DEADLINE, lookup_host((host, port))).await? {
        match within(CONNECT_DEADLINE, TcpStream::connect(address)).await {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn within<T>(deadline: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(deadline, step).await.unwrap_or_else(|_| Err(io::Error::other(silence(deadline))))
}

pub fn silence(deadline: Duration) -> String {
    format!("no answer within {} s", deadline.as_secs())
}
