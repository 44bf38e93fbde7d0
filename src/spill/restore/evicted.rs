//! Emits the own rows of a table that was evicted in the middle of its probe.
//!
//! Those that had matched by then are decided. The others must still meet the probe rows that came later.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;

use super::Restore;
use crate::array::batches::filter;
use crate::hashtable::BuildBatch;
use crate::plan::{JoinSpec, Keep, Policy};
use crate::probe::{EmitUnmatched, MatchedBitmap, OutputConfig};
use crate::side::Both;
use crate::spill::{
    BlockReader, BlockWriter, Job, JobContext, JobStep, SpillBlock, SpillContext, SpilledPartition,
};
use crate::{Result, Side};

pub(super) struct EvictedRows {
    /// It emits rows of `side` on their own, and nothing else.
    spec: Arc<JoinSpec>,
    side: Side,
    rows: BlockReader,
    next_ordinal: usize,
    matches: MatchedBitmap,
    emit_matched: EmitUnmatched,
    later_probe_rows: SpilledPartition,
    writer: BlockWriter,
    unmatched: Vec<SpillBlock>,
    /// Only where a second match is an error.
    matched: Vec<SpillBlock>,
}

impl EvictedRows {
    /// `rows` are in the order of their ordinals in `matches`.
    pub fn job(
        spill: &Arc<SpillContext>,
        output: &OutputConfig,
        spec: Arc<JoinSpec>,
        (side, rows): (Side, &SpilledPartition),
        later_probe_rows: SpilledPartition,
        matches: MatchedBitmap,
    ) -> Result<Box<dyn Job>> {
        let keep = if spec.policy.keep[side].emits(true) { Keep::Matched } else { Keep::Count };
        Ok(Box::new(Self {
            emit_matched: EmitUnmatched::new(&spec, side, keep, matches.clone(), output)?,
            spec,
            side,
            rows: rows.reader(spill.join_morsel()),
            next_ordinal: 0,
            matches,
            later_probe_rows,
            writer: BlockWriter::new(spill),
            unmatched: Vec::new(),
            matched: Vec::new(),
        }))
    }
}

impl Job for EvictedRows {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        let (spill, policy) = (context.spill, self.spec.policy);
        if !self.emit_matched.step(context.scratch, &mut context.output.joined)? {
            return Ok(JobStep::Continue);
        }
        let Some(batch) = self.rows.next(spill)? else {
            let no_match = Policy { keep: Both::from_fn(|_| Keep::Nothing), max_matches: Some(0), ..policy };
            let jobs =
                [(policy, &mut self.unmatched), (no_match, &mut self.matched)].map(|(policy, blocks)| {
                    let partitions =
                        Both::with(self.side, blocks.drain(..).collect(), self.later_probe_rows.clone());
                    Restore::job(self.spec.with_policy(policy), partitions)
                });
            return Ok(JobStep::Done(jobs.into()));
        };
        let (first, mut flags) = (self.next_ordinal, vec![0; batch.num_rows()]);
        self.next_ordinal += flags.len();
        self.matches.read(first, &mut flags);
        let matched = BooleanBuffer::collect_bool(flags.len(), |row| flags[row] != 0);
        let lists = [
            Some((!&matched, &mut self.unmatched)),
            policy.max_matches.map(|_| (matched, &mut self.matched)),
        ];
        for (rows, list) in lists.into_iter().flatten().filter(|(rows, _)| rows.count_set_bits() > 0) {
            self.writer.write(&filter(&batch, &rows, spill.pool())?, list)?;
        }
        // The working memory covers one batch.
        let memory = Arc::new((spill.budget.charge(0), spill.budget.reservation()));
        self.emit_matched.add(&[BuildBatch { batch, first, memory }]);
        Ok(JobStep::Continue)
    }
}
