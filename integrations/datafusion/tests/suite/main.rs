//! One test binary, since each link of DataFusion is slow.

mod float_keys;
mod memory;
mod operator;
mod ordering;
mod queries;
mod random_sql;
mod support;
