use std::time::SystemTime;

use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

/// A value that knows its SQL type, so that a statement can be sent without being prepared first, as a pooler needs.
pub trait Param: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! params {
    ($($rust:ty => $one:ident, $many:ident;)*) => {$(
        params!(@as $one: $rust, Option<$rust>);
        params!(@as $many: Vec<$rust>, Vec<Option<$rust>>, Option<Vec<$rust>>);
    )*};
    (@as $sql:ident: $($rust:ty),*) => {$(
        impl Param for $rust {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        }
    )*};
}

params! {
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    String => TEXT, TEXT_ARRAY;
    super::Tid => TID, TID_ARRAY;
    Uuid => UUID, UUID_ARRAY;
    SystemTime => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
    Vec<u8> => BYTEA, BYTEA_ARRAY;
}
