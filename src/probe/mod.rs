//! From lookups to joined rows: what matches, what each kind of join emits, and its columns.
//!
//! A probe batch goes through four steps, a vector of 1,024 rows at a time. Only row numbers move between them.
//! Take `probe LEFT JOIN build ON k AND a < b`:
//!
//! ```text
//! probe batch         table rows, in one run for each key
//! row  k  a           row  k   b
//!  0   7  1            0   7   5
//!  1   8  1            1   7   0
//!  2   9  4            2   9   3
//!  3   7  6            3   9   8
//!                      4   (the padding row: all zeros)
//!
//! 1. look up    found = [1, 0, 1, 1]     values = [rows 0..2, -, rows 2..4, rows 0..2]     key_lookup.rs
//! 2. expand     probe = [0, 0, 2, 2, 3, 3]     build = [0, 1, 2, 3, 0, 1]                  pairs.rs
//! 3. test       a < b = [1, 0, 0, 1, 0, 0], which leaves                                   batch_probe.rs
//!               probe = [0, 2]                 build = [0, 3]      matched = [1, 0, 1, 0]
//!    pad        probe = [0, 1, 2, 3]           build = [0, 4, 3, 4]
//! 4. gather     k = [7, 8, 9, 7]   a = [1, 1, 4, 6]   b = [5, NULL, 8, NULL]               batch_builder.rs
//! ```
//!
//! A join that emits build rows on their own also sets the `build` rows of step 3 in a [`MatchedBitmap`], which
//! [`EmitUnmatched`] reads after the last batch.

mod batch_builder;
mod batch_probe;
mod fields;
mod key_lookup;
mod matched;
mod pairs;
mod scratch;
mod sources;
#[cfg(test)]
mod tests;
mod unmatched;

pub(crate) use batch_probe::{BatchProbe, ProbeTable};
pub(crate) use matched::MatchedBitmap;
pub(crate) use scratch::ProbeScratch;
pub(crate) use sources::OutputConfig;
pub(crate) use unmatched::EmitUnmatched;
