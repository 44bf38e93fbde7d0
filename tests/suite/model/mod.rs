//! Seeded random joins, and an oracle for them that shares nothing with the engine.
//!
//! `KEYWELD_SOAK=100` runs a hundred times the usual cases, and `KEYWELD_SEED=7` runs that one alone.

mod case;
mod check;
mod forms;
mod oracle;
mod table;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use case::Case;
use fastrand::Rng;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a number"))
}

/// Runs `test` for each of `count` seeds, and names those that fail. Returns whether it ran them all.
pub fn for_seeds(count: u64, mut test: impl FnMut(&mut Rng)) -> bool {
    let only = variable("KEYWELD_SEED");
    let seeds = only.map_or(0..count * variable("KEYWELD_SOAK").unwrap_or(1), |seed| seed..seed + 1);
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| test(&mut Rng::with_seed(seed)))).is_err();
    let failed: Vec<u64> = seeds.filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these values of KEYWELD_SEED fail: {failed:?}");
    only.is_none()
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// True once in `times`.
pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}
