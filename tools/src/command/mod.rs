//! The commands that join files.

mod join;
mod summary;

pub use join::join;
