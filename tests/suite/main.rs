//! The integration tests of the library, in one binary because linking is slow.

mod hierarchy;
mod hierarchy_oracle;
mod model;
mod plans;
mod random;
mod runtime_filter;
mod support;
