use std::sync::Arc;

use futures_util::FutureExt;
use napi_derive::napi;
use serde::Deserialize;

use super::{AsyncCallback, Done, RUNTIME, ask, from_json, reply};
use crate::admin::{self, Admin};
use crate::error::{Code, Error, Result};
use crate::postgres::{self, Login, LoginHook, Server, Settings, Table, schema};

#[derive(Deserialize)]
struct Config {
    settings: Settings,
    schema: Option<String>,
    table: String,
}

#[napi]
pub struct Database {
    pub(super) admin: Arc<Admin>,
}

#[napi]
impl Database {
    #[napi(constructor, catch_unwind)]
    pub fn new(config: String, login: Option<AsyncCallback>) -> napi::Result<Self> {
        let Config { settings, schema, table } = from_json(&config)?;
        let server = Server::new(settings, login.map(login_hook))?;
        let table = Table { schema, name: table };
        let _runtime = RUNTIME.enter();
        Ok(Self { admin: Admin::new(postgres::Database::new(Arc::new(server), Arc::new(table), admin::CONNECTIONS)) })
    }

    #[napi(catch_unwind)]
    pub fn call(&self, request: String, done: Done) {
        let admin = self.admin.clone();
        reply(done, async move { admin.answer(from_json(&request)?).await });
    }

    #[napi(catch_unwind)]
    pub fn progress(&self) -> f64 {
        self.admin.progress.load(std::sync::atomic::Ordering::Relaxed) as f64
    }

    #[napi(catch_unwind)]
    pub fn close(&self) {
        self.admin.database.close();
    }
}

#[napi(catch_unwind)]
pub fn migration_sql(request: String) -> napi::Result<String> {
    #[derive(Deserialize)]
    struct Request {
        schema: Option<String>,
        table: String,
        adopt: bool,
    }
    let Request { schema, table, adopt } = from_json(&request)?;
    Ok(schema::script(&Table { schema, name: table }, adopt))
}

fn login_hook(callback: AsyncCallback) -> LoginHook {
    let callback = Arc::new(callback);
    Box::new(move || ask_for_login(callback.clone()).boxed())
}

async fn ask_for_login(callback: Arc<AsyncCallback>) -> Result<Login> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Failure {
        sql_state: String,
        message: String,
    }
    ask::<Result<Login, Failure>>(callback, String::new()).await?.map_err(|Failure { sql_state, message }| {
        let code = if postgres::refuses_login(&sql_state) { Code::DatabaseRefused } else { Code::DatabaseUnavailable };
        Error::caused(code, "The pool's password function or connect hook failed", message)
    })
}
