//! The addon's surface; `lib/native.ts` is its other side. Values cross as JSON text.
//!
//! The addon has a runtime of its own that is never shut down, and reaches JavaScript only through thread-safe
//! functions. So a worker thread can end at any moment, and leaves nothing that points into it.

// The macros below expand to unsafe code, and to nothing that a test binary calls.
#![allow(unsafe_code)]
#![cfg_attr(test, allow(dead_code))]

mod consumer;
mod database;
mod relay;

use std::sync::{Arc, LazyLock};

use napi::Status;
use napi::bindgen_prelude::{Promise, Unknown};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use crate::error::{Code, Error, Result};
use crate::sink::handler::Request;
use crate::supervise::caught;
use crate::warnings::Warning;

/// One thread keeps any broker busy, and leaves the other cores to the service. A second would mostly be woken to find
/// no work, and each waking adds to an event's latency.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(4)
        .thread_name("outbox-relay")
        .enable_all()
        .build();
    runtime.expect("the addon's thread could not be started")
});

/// Called once with a result. It keeps the event loop alive until then.
type Done = ThreadsafeFunction<String, Unknown<'static>, String, Status, false>;
/// Called any number of times. It does not keep the event loop alive.
type Listener = ThreadsafeFunction<String, Unknown<'static>, String, Status, false, true>;

/// An async function that never rejects, since a rejection cannot cross to another thread.
type AsyncCallback = ThreadsafeFunction<String, Promise<String>, String, Status, false, true>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Notification {
    Warning(Warning),
    Publish(Vec<Request>),
    Handle(Vec<crate::consumer::calls::Call>),
    StartRelay(()),
}

/// The part of a relay's or a consumer's options that its monitor takes.
#[derive(serde::Deserialize)]
struct Named {
    identity: crate::monitor::Identity,
}

fn notifier(listener: Listener) -> Arc<dyn Fn(Notification) + Send + Sync> {
    Arc::new(move |notification| {
        listener.call(to_json(&notification), ThreadsafeFunctionCallMode::NonBlocking);
    })
}

async fn ask<T: DeserializeOwned>(callback: Arc<AsyncCallback>, question: String) -> Result<T> {
    let answer = async { callback.call_async_catch(question).await?.await };
    from_json(&answer.await.map_err(|_| Error::new(Code::Closed, "The thread that owns this outbox has ended"))?)
}

fn reply<T: Serialize>(done: Done, work: impl Future<Output = Result<T>> + Send + 'static) {
    RUNTIME.spawn(async move {
        let answer = to_json(&caught(work).await.map_err(|error| Warning::from(&error)));
        done.call(answer, ThreadsafeFunctionCallMode::NonBlocking);
    });
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("all that crosses to JavaScript has string keys")
}

fn from_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    // The parser's message is left out, because it can quote a password.
    serde_json::from_str(json)
        .map_err(|_| Error::new(Code::InvalidOption, "A setting has the wrong type or is out of range"))
}

impl From<Error> for napi::Error {
    fn from(error: Error) -> Self {
        Self::from_reason(to_json(&Warning::from(&error)))
    }
}
