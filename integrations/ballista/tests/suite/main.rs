//! One test binary, since each link of DataFusion is slow.

mod access;
mod cluster;
mod command;
mod queries;
#[path = "../../../datafusion/tests/suite/random_sql.rs"]
mod random_sql;
mod support;
mod tpch;
