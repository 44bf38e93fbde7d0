//! Random joins of every kind, type and option, against the oracle.

use std::collections::HashSet;

use keyweld::{JoinKind, Stats};

use crate::model::{Case, for_seeds};

#[test]
fn joins_in_memory_agree_with_the_oracle() {
    let mut tables = HashSet::new();
    let ran_all = for_seeds(2500, |rng| {
        let case = Case::random(rng, 120);
        let stats = case.verify(case.start(rng));
        tables.insert((stats.index, stats.key_layout));
    });
    for table in [("direct", "word"), ("buckets", "word"), ("buckets", "packed"), ("buckets", "bytes")] {
        assert!(!ran_all || tables.contains(&table), "no case made a table like {table:?}");
    }
}

#[test]
fn joins_that_spill_agree_with_the_oracle() {
    let mut runs: Vec<(JoinKind, Stats)> = Vec::new();
    let ran_all = for_seeds(1500, |rng| {
        let case = Case::random(rng, 120).spilling(rng);
        let stats = case.verify(case.start(rng));
        assert!(stats.spill_rounds <= stats.max_spill_rounds as u64 + 1, "{stats:?}\n{case:?}");
        runs.push((case.options.how, stats));
    });
    for how in JoinKind::ALL.into_iter().filter(|_| ran_all) {
        let happened = |figure: fn(&Stats) -> u64| runs.iter().any(|run| run.0 == how && figure(&run.1) > 0);
        assert!(happened(|stats| stats.spilled_bytes), "no {how} join spilled");
        assert!(happened(|stats| stats.swapped_partitions), "no {how} join swapped its sides");
        assert!(happened(|stats| stats.chunked_partitions), "no {how} join went in chunks");
        let was_split_again = happened(|stats| stats.spill_rounds.saturating_sub(1));
        assert!(was_split_again || how == JoinKind::Cross, "no {how} join needed a second round");
    }
}
