//! Groups both sides' rows by which of their keys are NULL.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::{DecideMarks, NullGroup, NullPattern, left_keys};
use crate::array::batches::select;
use crate::plan::{JoinSpec, null_keys};
use crate::side::Both;
use crate::spill::{
    BlockReader, BlockWriter, Job, JobContext, JobStep, SpillBlock, SpillContext, SpilledPartition,
};
use crate::{Result, Side};

/// Patterns that first appear after this many others count as rare.
const MAX_COUNTED_PATTERNS: usize = 4096;
const MAX_GROUPS: usize = 1024;
/// With fewer rows, a group's hash joins take longer than comparing its every pair.
const MIN_GROUP_ROWS: usize = 32;
/// Starting a hash join takes about as long as comparing this many pairs.
const PAIRS_PER_JOIN: usize = 1 << 16;

/// It reads each side twice: to count the patterns, and to write the groups.
pub(in crate::operator) struct GroupByNulls {
    spec: Arc<JoinSpec>,
    rows: Both<SpilledPartition>,
    reader: BlockReader,
    writer: BlockWriter,
    state: GroupingState,
    /// `None` while the left side is being grouped.
    left_groups: Option<Vec<NullGroup>>,
}

enum GroupingState {
    Counting(HashMap<NullPattern, usize>),
    /// The number of each frequent pattern's group, and the groups' blocks. The mixed group is the last.
    Writing(HashMap<NullPattern, usize>, Vec<Vec<SpillBlock>>),
}

impl GroupByNulls {
    /// `left` are joined rows of `spec`.
    pub fn job(
        spill: &Arc<SpillContext>,
        spec: Arc<JoinSpec>,
        left: SpilledPartition,
        right: SpilledPartition,
    ) -> Box<dyn Job> {
        Box::new(Self {
            spec,
            reader: left.reader(spill.join_morsel()),
            rows: Both { left, right },
            writer: BlockWriter::new(spill),
            state: GroupingState::Counting(HashMap::new()),
            left_groups: None,
        })
    }

    fn side(&self) -> Side {
        if self.left_groups.is_none() { Side::Left } else { Side::Right }
    }

    fn add(&mut self, batch: &RecordBatch, spill: &SpillContext) -> Result<()> {
        let keys =
            if self.side() == Side::Left { left_keys(&self.spec) } else { self.spec.keys.right.clone() };
        let (nulls, mut pattern) = (null_keys(batch, &keys, &self.spec.nulls_equal), NullPattern::new());
        let mut rows_by_group = HashMap::<usize, Vec<u32>>::new();
        for row in 0..batch.num_rows() {
            pattern.clear();
            pattern.extend(nulls.iter().map(|nulls| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))));
            match &mut self.state {
                GroupingState::Counting(counts) => match (counts.len(), counts.get_mut(&pattern)) {
                    (_, Some(count)) => *count += 1,
                    (..MAX_COUNTED_PATTERNS, None) => _ = counts.insert(pattern.clone(), 1),
                    (_, None) => {}
                },
                GroupingState::Writing(numbers, _) => {
                    rows_by_group
                        .entry(numbers.get(&pattern).copied().unwrap_or(numbers.len()))
                        .or_default()
                        .push(row as u32);
                }
            }
        }
        if let GroupingState::Writing(_, groups) = &mut self.state {
            for (group, rows) in rows_by_group {
                self.writer.keep(&select(batch, &rows, spill.pool())?, &mut groups[group])?;
            }
        }
        Ok(())
    }

    /// The patterns that get a group of their own, each with its number.
    fn frequent(
        &self,
        counts: HashMap<NullPattern, usize>,
        spill: &SpillContext,
    ) -> HashMap<NullPattern, usize> {
        // There are as many joins as the two sides' groups multiply to.
        let pairs = self.rows.left.rows.saturating_mul(self.rows.right.rows);
        let max_groups = (pairs / PAIRS_PER_JOIN).isqrt().clamp(4, MAX_GROUPS);
        let min_rows = spill.stress().scale(MIN_GROUP_ROWS).max(2);
        let mut frequent: Vec<_> = counts.into_iter().filter(|&(_, rows)| rows >= min_rows).collect();
        frequent.sort_unstable_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        frequent.into_iter().take(max_groups).map(|(pattern, _)| pattern).zip(0..).collect()
    }
}

impl Job for GroupByNulls {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        let spill = context.spill;
        if let Some(batch) = self.reader.next(spill)? {
            return self.add(&batch, spill).map(|()| JobStep::Continue);
        }
        match std::mem::replace(&mut self.state, GroupingState::Counting(HashMap::new())) {
            GroupingState::Counting(counts) => {
                let numbers = self.frequent(counts, spill);
                let groups = vec![Vec::new(); numbers.len() + 1];
                self.state = GroupingState::Writing(numbers, groups);
            }
            GroupingState::Writing(numbers, blocks) => {
                let mut groups: Vec<_> = blocks
                    .into_iter()
                    .map(|it| NullGroup { pattern: None, rows: it.into_iter().collect() })
                    .collect();
                numbers.into_iter().for_each(|(pattern, number)| groups[number].pattern = Some(pattern));
                groups.retain(|group| group.rows.rows > 0);
                let Some(left) = self.left_groups.take() else {
                    self.left_groups = Some(groups);
                    self.reader = self.rows.right.reader(spill.join_morsel());
                    return Ok(JobStep::Continue);
                };
                // Groups that lack the most keys decide the most rows, so they come first, and the mixed one last.
                let keys_present =
                    |pattern: &NullPattern| pattern.iter().filter(|&&is_null| !is_null).count();
                groups.sort_by_key(|group| group.pattern.as_ref().map_or(usize::MAX, keys_present));
                let right: Arc<[NullGroup]> = groups.into();
                let jobs = left
                    .into_iter()
                    .map(|left| DecideMarks::job(spill, self.spec.clone(), left, right.clone()));
                return Ok(JobStep::Done(jobs.collect()));
            }
        }
        self.reader = self.rows[self.side()].reader(spill.join_morsel());
        Ok(JobStep::Continue)
    }
}
