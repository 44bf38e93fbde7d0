//! An embeddable hash-join engine: Arrow data in, Arrow data out, SIMD and parallel, and able to
//! finish inside any sane memory limit.
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]
// The lower layers have helpers for every feature. The default build finds those that none uses.
#![cfg_attr(not(feature = "default"), allow(dead_code, unused_imports))]

// Each layer uses only those above it.
mod error;
mod names;
mod side;
mod stress;

mod memory;
mod simd;

mod array;

mod types;

mod key;

#[cfg(feature = "sql")]
mod sql;

mod plan;

mod stats;

mod hashtable;

mod probe;

mod spill;

pub mod operator;

#[cfg(feature = "driver")]
mod driver;

#[cfg(feature = "driver")]
mod explain;
#[cfg(feature = "hierarchy")]
mod hierarchy;

#[cfg(feature = "capi")]
mod capi;

#[cfg(doctest)]
#[doc = include_str!("../docs/joins.md")]
struct JoinsPage;

#[cfg(feature = "driver")]
pub use driver::{BuiltTable, Input, Joined, TableCache, build, join};
pub use error::{BadValue, Error, ErrorKind, Result};
#[cfg(feature = "driver")]
pub use explain::{Explainer, Plan};
#[cfg(feature = "hierarchy")]
pub use hierarchy::{Hierarchy, HierarchyKind, HierarchyQuery, TableDef};
pub use memory::{MemoryPool, shared_budget};
pub use operator::Control;
pub use plan::{JoinKind, Options, PairCondition, Settings};
pub use side::Side;
pub use simd::Kernel;
pub use stats::{Phase, Stats};
#[cfg(feature = "stress")]
#[doc(hidden)]
pub use stress::Stress;
pub use types::UNTYPED;

// For Keyweld's own command, C libraries and Python package. They may change in any release.
#[doc(hidden)]
#[cfg(feature = "capi")]
pub use capi::{allocator, ffi};
#[doc(hidden)]
#[cfg(feature = "sql")]
pub use sql::rename_columns;
#[doc(hidden)]
pub use {memory::oom, names::quoted, names::suggest, types::format_text, types::parse_text};
