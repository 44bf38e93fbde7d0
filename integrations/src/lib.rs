//! Keyweld as the hash join of DataFusion and Ballista.
//!
//! ```
//! # use datafusion::prelude::SessionContext;
//! let context = keyweld_datafusion::with_keyweld(SessionContext::new());
//! ```
#![warn(missing_docs)]

mod config;
mod join;
mod rule;

pub mod cluster;

pub use config::KeyweldConfig;
pub use join::KeyweldJoinExec;
pub use rule::{KeyweldJoins, with_keyweld};
