//! One test binary, since each link of DataFusion is slow.

mod cluster;
mod command;
mod operator;
mod queries;
mod support;
mod tpch;
