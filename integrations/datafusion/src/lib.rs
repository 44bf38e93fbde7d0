//! Keyweld as the hash join of DataFusion. Start with [`with_keyweld`].
#![warn(missing_docs)]

mod build_order;
mod config;
mod join;
mod rule;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/datafusion.md")]
struct ManualPage;

pub use config::KeyweldConfig;
pub use join::{JoinGuarantees, KeyweldJoinExec};
pub use rule::{KeyweldJoins, with_keyweld};
