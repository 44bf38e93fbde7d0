//! Runs the built command as a user would.

mod access;
mod csv;
mod docs;
mod folder;
mod hierarchy;
mod json;
mod matching;
mod memory;
mod output;
mod plans;
mod tune;
mod typed;
