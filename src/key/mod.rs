//! From key columns to words that compare and hash.
//!
//! The build side alone fixes the layout, because a reused table does not know its probes.

mod columns;
mod encode;
mod encoded;
mod hash;
mod layout;
mod long;
mod statistics;

pub(crate) use columns::{KeyTypes, Keys};
pub(crate) use encode::{KeyScratch, hash_rows};
pub(crate) use encoded::EncodedKeys;
pub(crate) use hash::{CHUNK, HashInput};
pub(crate) use layout::KeyLayout;
pub(crate) use statistics::KeyStatistics;
