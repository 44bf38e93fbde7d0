//! Decides which lane a thread works on next.
//!
//! A step may make one output batch, so it starts only when an *output slot* is free. The batch keeps the slot
//! until the caller takes it. No step ever waits, and a slow caller stops the workers.

use std::collections::VecDeque;

use crate::Result;
use crate::array::batches::Morsel;
use crate::operator::{Lane, Step};

/// The place of a morsel in the output of an ordered join: the number of its first row.
pub(super) type Sequence = u64;
/// For what follows all morsels.
const LAST: Sequence = u64::MAX;
/// Slots that only the earliest morsel of an ordered join may use, so that later ones cannot stall it.
pub(super) const SLOTS_FOR_FIRST: usize = 2;

/// A lane that has work, and the morsel that this is for.
pub(super) struct LaneTask {
    pub lane: Box<Lane>,
    pub sequence: Sequence,
    is_helper: bool,
}

#[derive(Default)]
pub(super) struct Scheduler {
    input: VecDeque<Morsel>,
    input_has_ended: bool,
    /// The last morsel, if it is one row that the working memory has no room for.
    oversized: Option<Sequence>,
    #[expect(clippy::vec_box, reason = "lanes are large, and move in and out under the lock")]
    needing_input: Vec<Box<Lane>>,
    ready: Vec<LaneTask>,
    blocked: Vec<LaneTask>,
    /// Of the tasks that threads have taken. Each holds a slot.
    running: Vec<Sequence>,
    /// Of the batches that wait for the caller, with their slots: several, for one huge row.
    output: Vec<(Sequence, usize)>,
}

impl Scheduler {
    #[expect(clippy::vec_box, reason = "as for the field")]
    pub fn new(lanes: Vec<Box<Lane>>) -> Self {
        Self { needing_input: lanes, ..Self::default() }
    }

    /// Whether fewer than `wanted` morsels wait, and no oversized one is on its way to the caller.
    pub fn wants_morsel(&self, wanted: usize) -> bool {
        let is_under_way = |sequence| self.first_sequence() <= sequence || self.slots_until(sequence) > 0;
        !self.input_has_ended && self.input.len() < wanted && !self.oversized.is_some_and(is_under_way)
    }

    pub fn add_morsel(&mut self, morsel: Morsel, is_oversized: bool) {
        self.oversized = is_oversized.then_some(morsel.first_row);
        self.input.push_back(morsel);
    }

    pub fn end_input(&mut self) {
        self.input_has_ended = true;
    }

    /// The earliest morsel that may still give output.
    pub fn first_sequence(&self) -> Sequence {
        let started = self.ready.iter().map(|task| task.sequence).chain(self.running.iter().copied());
        started.chain(self.input.front().map(|morsel| morsel.first_row)).min().unwrap_or(LAST)
    }

    pub fn add_output(&mut self, sequence: Sequence, slots: usize) {
        self.output.push((sequence, slots));
    }

    /// The batches of one morsel reach the caller in the order that they were made.
    pub fn remove_output(&mut self, sequence: Sequence) {
        let at = self.output.iter().position(|output| output.0 == sequence).expect("it was added");
        self.output.remove(at);
    }

    pub fn is_done(&self) -> bool {
        self.needing_input.is_empty()
            && self.ready.is_empty()
            && self.blocked.is_empty()
            && self.running.is_empty()
    }

    /// The slots that the morsels up to `last` hold.
    fn slots_until(&self, last: Sequence) -> usize {
        let held = self.running.iter().map(|&sequence| (sequence, 1)).chain(self.output.iter().copied());
        held.filter(|&(sequence, _)| sequence <= last).map(|(_, slots)| slots).sum()
    }

    /// The task of the earliest morsel, if fewer than `slots` are taken.
    pub fn take(&mut self, slots: usize, is_ordered: bool) -> Result<Option<LaneTask>> {
        if self.input_has_ended && self.input.is_empty() {
            self.ready.extend(self.needing_input.drain(..).map(|mut lane| {
                lane.finish();
                LaneTask { lane, sequence: LAST, is_helper: false }
            }));
        }
        let earliest = self.ready.iter().map(|task| task.sequence).zip(0..).min();
        let sequence =
            earliest.map(|(sequence, _)| sequence).or(self.input.front().map(|morsel| morsel.first_row));
        let has_own_slot = |sequence| {
            is_ordered && sequence == self.first_sequence() && self.slots_until(sequence) < SLOTS_FOR_FIRST
        };
        if self.slots_until(LAST) >= slots && !sequence.is_some_and(has_own_slot) {
            return Ok(None);
        }
        let task = if let Some((_, at)) = earliest {
            Some(self.ready.swap_remove(at))
        } else if let Some(mut lane) = self.needing_input.pop_if(|_| !self.input.is_empty()) {
            let morsel = self.input.pop_front().expect("it was just seen");
            let sequence = morsel.first_row;
            lane.push_morsel(morsel)?;
            Some(LaneTask { lane, sequence, is_helper: false })
        } else {
            self.blocked.pop()
        };
        Ok(task.inspect(|task| self.running.push(task.sequence)))
    }

    /// Takes a task back after one `step`. A lane that has finished makes room for a `helper`.
    pub fn give_back(&mut self, task: LaneTask, step: &Step, helper: impl FnOnce() -> Lane) {
        let at =
            self.running.iter().position(|&sequence| sequence == task.sequence).expect("`take` noted it");
        self.running.swap_remove(at);
        match step {
            Step::Blocked => self.blocked.push(task),
            Step::Finished if task.is_helper => {}
            Step::Finished => {
                self.blocked.push(LaneTask { lane: Box::new(helper()), sequence: LAST, is_helper: true })
            }
            _ if task.lane.needs_input() => self.needing_input.push(task.lane),
            _ => self.ready.push(task),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::JoinKind;
    use crate::operator::Lanes;
    use crate::operator::tests::{probe, rows};

    /// Three lanes, and morsels that start at the rows 0, 10 and 20.
    fn scheduler() -> Scheduler {
        let probe = probe(JoinKind::Inner, Lanes::Pooled(3));
        let mut scheduler = Scheduler::new((0..3).map(|_| Box::new(probe.lane().unwrap())).collect());
        [0, 10, 20]
            .into_iter()
            .for_each(|first_row| scheduler.add_morsel(Morsel { batch: rows(&[1]), first_row }, false));
        scheduler
    }

    #[test]
    fn no_task_starts_until_the_caller_frees_a_slot() {
        let mut scheduler = scheduler();
        let first = scheduler.take(2, false).unwrap().unwrap();
        scheduler.add_output(first.sequence, 1);
        assert!(scheduler.take(2, false).unwrap().is_none());
        scheduler.remove_output(first.sequence);
        assert_eq!(scheduler.take(2, false).unwrap().unwrap().sequence, 10);
    }

    #[test]
    fn nothing_is_read_behind_an_oversized_morsel_until_the_caller_has_its_output() {
        let mut scheduler = Scheduler::default();
        scheduler.add_morsel(Morsel { batch: rows(&[1]), first_row: 0 }, true);
        assert!(!scheduler.wants_morsel(3));
        scheduler.input.clear();
        scheduler.add_output(0, 1);
        assert!(!scheduler.wants_morsel(3));
        scheduler.remove_output(0);
        assert!(scheduler.wants_morsel(3));
    }

    #[test]
    fn later_morsels_cannot_stall_the_earliest_of_an_ordered_join() {
        let mut scheduler = scheduler();
        let [first, second] = [(); 2].map(|()| scheduler.take(2, true).unwrap().unwrap());
        scheduler.add_output(second.sequence, 5);
        scheduler.give_back(first, &Step::Working, || unreachable!());
        assert_eq!(scheduler.take(2, true).unwrap().unwrap().sequence, 0);
        assert!(scheduler.take(2, true).unwrap().is_none());
    }
}
