//! Runs the built command as a user would.

mod csv;
mod docs;
mod folder;
mod json;
mod matching;
mod output;
mod tune;
mod typed;
