//! Checks that hold for any bytes. `fuzz/` searches for bytes that break them, and here they get seeded ones.

mod expression;
mod files;
mod spill;

pub use expression::expression;
pub use files::{schema, settings};
use keyweld::{ErrorKind, Result};
pub use spill::spill;

/// Bytes as a row of choices. After the last, each choice is the first.
struct Choices<'a>(std::slice::Iter<'a, u8>);

impl Choices<'_> {
    fn byte(&mut self) -> u8 {
        self.0.next().copied().unwrap_or(0)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()].clone()
    }
}

/// The value, unless there was an error of the one kind that bad input may cause here. A panic has another.
#[track_caller]
fn unless<T>(kind: ErrorKind, outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert_eq!(error.kind(), kind, "{error}")).ok()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use crate::model::for_seeds;

    fn noise(rng: &mut Rng) -> Vec<u8> {
        std::iter::repeat_with(|| rng.u8(..)).take(40).collect()
    }

    /// `sample` with a few of its pieces in place of others.
    fn mangled(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
        let mut bytes = sample.to_vec();
        for _ in 0..rng.usize(..3) {
            let (from, to) = (rng.usize(..sample.len()), rng.usize(..bytes.len()));
            let piece = sample[from..].iter().copied().take(rng.usize(..8));
            bytes.splice(to..bytes.len().min(to + rng.usize(..8)), piece);
        }
        bytes
    }

    /// Runs `check`, which says whether its input got past the first refusals, as some must.
    fn on_seeded(count: u64, check: fn(&[u8]) -> bool, bytes: impl Fn(&mut Rng) -> Vec<u8>) {
        let mut accepted = 0;
        let ran_all = for_seeds(count, |rng| accepted += u64::from(check(&bytes(rng))));
        assert!(!ran_all || accepted > count / 20, "only {accepted} inputs got anywhere");
    }

    #[test]
    fn any_expression_is_refused_or_consistent() {
        on_seeded(500, super::expression, |rng| {
            mangled(rng, include_bytes!("../../../fuzz/seeds/expression/sample"))
        });
        on_seeded(10_000, super::expression, |rng| [vec![0], noise(rng)].concat());
    }

    #[test]
    fn any_schema_file_is_refused_or_joins() {
        on_seeded(1000, super::schema, |rng| {
            mangled(rng, include_bytes!("../../../fuzz/seeds/schema/sample"))
        });
    }

    #[test]
    fn any_settings_file_is_refused_or_changes_no_row() {
        on_seeded(1000, super::settings, |rng| {
            mangled(rng, include_bytes!("../../../fuzz/seeds/settings/sample"))
        });
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn damage_to_a_spill_file_is_noticed_or_harmless() {
        on_seeded(300, super::spill, noise);
    }
}
