//! Runs the operator on Keyweld's own workers: streams in, a stream out.
//!
//! The thread that reads the output is the *caller*. It alone reads the inputs, and it works like any
//! worker when it has nothing to return. So a join gets on even if no worker ever does.

mod building;
mod chain;
mod execution;
mod input;
mod joined;
mod lineage;
mod pool;
mod probing;
mod reuse;
mod scheduler;
mod source;
mod workers;

pub use input::Input;
pub use joined::{Joined, join};
pub(crate) use lineage::{JoinRecord, Lineage};
#[cfg(test)]
pub(crate) use pool::Pool;
pub(crate) use pool::is_worker;
pub use reuse::{BuiltTable, TableCache, build};
