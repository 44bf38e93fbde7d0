//! The integration tests of the library, in one binary because linking is slow.

mod hierarchy;
mod hierarchy_oracle;
mod plans;
mod runtime_filter;
