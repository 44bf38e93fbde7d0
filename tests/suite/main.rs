//! The integration tests of the library, in one binary because linking is slow.

mod faults;
mod fuzzed;
mod hierarchy;
mod hierarchy_oracle;
mod interface;
mod interleavings;
mod large;
mod limits;
mod manual;
mod memory;
mod model;
mod nulls;
mod plans;
mod process;
mod random;
mod reclaim;
mod resident;
mod results;
mod reuse;
mod runtime_filter;
mod sizes;
mod support;
