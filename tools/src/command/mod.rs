//! The commands that join files.

mod hierarchy;
mod join;
mod run;
mod summary;

pub use hierarchy::hierarchy;
pub use join::join;
