//! Keyweld as the hash join of Ballista.
//!
//! The scheduler plans with Keyweld's joins, and [`KeyweldCodec`] carries them to the executors. Ballista's
//! adaptive planner makes DataFusion's own joins, and [`KeyweldEngine`] replaces those on the executors.
//! Every connection is authenticated by the cluster's [`Credentials`].
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod client;
mod codec;
mod connections;
mod credentials;
mod distribute;
mod executor;
mod scheduler;
mod shuffle_order;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/ballista.md")]
struct ManualPage;

pub use client::{DEFAULT_SCHEDULER_PORT, check_scheduler, session_config};
pub use codec::KeyweldCodec;
pub use credentials::Credentials;
pub use executor::{KeyweldEngine, executor_config};
pub use scheduler::{scheduler_config, serve_scheduler};
