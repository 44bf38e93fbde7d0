//! An embeddable hash-join engine: Arrow data in, Arrow data out, SIMD and parallel, and able to
//! finish inside any sane memory limit.
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

// Each layer uses only those above it.
mod error;
mod names;
mod side;

mod simd;

mod memory;

mod array;

mod types;

mod sql;

mod key;

mod hashtable;

mod plan;
mod stats;

mod probe;

mod spill;

pub mod operator;

mod driver;

mod explain;
mod hierarchy;

mod capi;

#[cfg(doctest)]
#[doc = include_str!("../docs/joins.md")]
struct JoinsPage;

pub use driver::{BuiltTable, Input, Joined, TableCache, build, join};
pub use error::{BadValue, Error, ErrorKind, Result};
pub use explain::{Explainer, Plan};
pub use hierarchy::{Hierarchy, HierarchyKind, HierarchyQuery, TableDef};
pub use memory::MemoryPool;
pub use operator::Control;
pub use plan::{JoinKind, Options, PairCondition, Settings, Stress};
pub use side::Side;
pub use simd::Kernel;
pub use stats::{Phase, Stats};
pub use types::UNTYPED;

// For Keyweld's own command and Python package. They may change in any release.
#[doc(hidden)]
pub use {capi::ffi, names::suggest, types::parse_text};
