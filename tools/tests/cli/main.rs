//! Runs the built command as a user would.

mod csv;
mod docs;
mod folder;
mod hierarchy;
mod json;
mod matching;
mod output;
mod plans;
mod tune;
mod typed;
