//! From key columns to words that compare and hash.
//!
//! The build side alone fixes the layout, because a reused table does not know its probes.

mod columns;
mod encode;
mod hash;
mod layout;
mod long;
mod profile;

pub(crate) use columns::{KeyTypes, Keys};
pub(crate) use encode::{Encoded, KeyScratch, hash_rows};
pub(crate) use hash::{CHUNK, Unhashed};
pub(crate) use layout::KeyLayout;
pub(crate) use profile::KeyProfile;
