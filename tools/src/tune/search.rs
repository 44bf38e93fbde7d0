//! Varies one knob at a time, combines the gains, and tests the winners again with fresh runs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use keyweld::{Options, Settings, Stats};

use super::checksum::Checksum;
use super::knobs::{self, Change, KNOBS, MEMORY_LIMIT};
use super::times::{MIN_REPEATS, Times};
use super::workload::Workload;

const MAX_REPEATS: usize = 25;
/// The rest of the budget is for timing the winners again.
const SEARCH_SHARE: f64 = 0.75;

/// One setting and its runs.
#[derive(Clone)]
pub struct Trial {
    pub changes: Vec<Change>,
    pub times: Times,
    /// The statistics of the fastest run.
    pub stats: Stats,
}

impl Trial {
    pub fn name(&self) -> String {
        let changes: Vec<String> = self.changes.iter().map(Change::to_string).collect();
        if changes.is_empty() { "defaults".into() } else { changes.join(" ") }
    }

    fn changes_knob(&self, knob: &str) -> bool {
        self.changes.iter().any(|change| change.knob == knob)
    }
}

pub struct Outcome {
    /// Whether the times are of only some rows of the inputs.
    pub is_sample: bool,
    pub checksum: Checksum,
    /// The defaults, and then each single change.
    pub trials: Vec<Trial>,
    /// The changes that the budget left no time for.
    pub untried: Vec<Change>,
    /// The defaults and the winners, timed again: the best of many noisy trials always looks too good.
    pub retests: Vec<Trial>,
}

impl Outcome {
    pub fn winner(&self) -> Option<&Trial> {
        fastest(self.retests.iter().filter(|trial| trial.times.beat(&self.retests[0].times)))
    }

    /// The settings that the user fixed, and the winner's.
    pub fn settings(&self, fixed: &Options) -> Result<Settings> {
        let mut options = fixed.clone();
        let mut changes = self.winner().into_iter().flat_map(|winner| &winner.changes);
        changes.try_for_each(|change| options.set(change.knob, change.value.clone()))?;
        Ok(Settings::of(&options))
    }
}

/// Tries the changes `asked`, or else some around the defaults.
pub fn run(workload: &Workload, asked: Vec<Change>, budget: Duration) -> Result<Outcome> {
    let start = Instant::now();
    let search_end = start + budget.mul_f64(SEARCH_SHARE);
    let (checksum, stats) = Checksum::of(workload, &[])?;
    let check_time = start.elapsed();
    let round_time = Duration::from_secs_f64(workload.run(&[], |_| Ok(()))?.0);
    let mut changes =
        if asked.is_empty() { knobs::around(&stats, &workload.options)? } else { asked }.into_iter();
    let mut trials = vec![Trial { changes: Vec::new(), times: Times::default(), stats }];
    while Instant::now() + check_time + round_time * (MIN_REPEATS * (trials.len() + 1)) as u32 <= search_end
        && let Some(change) = changes.next()
    {
        trials.push(checked(workload, vec![change], checksum)?);
    }
    trials.sort_by_key(|trial| KNOBS.iter().position(|knob| trial.changes_knob(knob)));
    time_in_rounds(workload, &mut trials, search_end)?;

    let gains = |knob: &'static str| {
        trials.iter().filter(move |trial| knob != MEMORY_LIMIT && trial.changes_knob(knob))
    };
    let best_for = |knob| fastest(gains(knob).filter(|trial| trial.times.beat(&trials[0].times)));
    let winners: Vec<&Trial> = KNOBS.into_iter().filter_map(best_for).collect();
    let mut retests = Vec::new();
    if let Some(best) = fastest(winners.iter().copied()) {
        retests.extend([&trials[0], best].map(|trial| Trial { times: Times::default(), ..trial.clone() }));
        if winners.len() > 1 {
            retests.push(checked(
                workload,
                winners.iter().flat_map(|trial| trial.changes.clone()).collect(),
                checksum,
            )?);
        }
        time_in_rounds(workload, &mut retests, start + budget)?;
    }
    Ok(Outcome { is_sample: workload.is_sample, checksum, untried: changes.collect(), trials, retests })
}

fn fastest<'a>(trials: impl Iterator<Item = &'a Trial>) -> Option<&'a Trial> {
    trials.min_by(|a, b| a.times.median().total_cmp(&b.times.median()))
}

/// A trial whose setting gives the rows that the defaults gave.
fn checked(workload: &Workload, changes: Vec<Change>, expected: Checksum) -> Result<Trial> {
    let trial = Trial { changes, times: Times::default(), stats: Stats::default() };
    let (found, _) =
        Checksum::of(workload, &trial.changes).with_context(|| format!("with {}", trial.name()))?;
    ensure!(
        found == expected,
        "{} changed the rows, which is a fault in Keyweld: {found:?}, not {expected:?}",
        trial.name()
    );
    Ok(trial)
}

/// Each round runs every trial once, in a new order, so that a change in the machine's load hits all alike.
fn time_in_rounds(workload: &Workload, trials: &mut [Trial], end: Instant) -> Result<()> {
    let mut order: Vec<usize> = (0..trials.len()).collect();
    for round in 1..=MAX_REPEATS {
        let start = Instant::now();
        fastrand::shuffle(&mut order);
        for &at in &order {
            let trial = &mut trials[at];
            let (seconds, stats) = workload.run(&trial.changes, |_| Ok(()))?;
            if trial.times.all().first().is_none_or(|&least| seconds < least) {
                trial.stats = stats;
            }
            trial.times.add(seconds);
        }
        if round >= MIN_REPEATS && Instant::now() + start.elapsed() > end {
            break;
        }
    }
    Ok(())
}
