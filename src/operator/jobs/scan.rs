//! Settles a table's own rows by their marks.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;

use super::{Job, JobContext, Outcome, Restore};
use crate::array::batches::filter;
use crate::hashtable::BuildBatch;
use crate::operator::probe;
use crate::plan::{JoinSpec, Keep, Policy};
use crate::probe::{ColumnSources, EmitUnmatched, MatchedBitmap, OutputConfig};
use crate::side::Both;
use crate::spill::{BlockReader, BlockWriter, SpillBlock, SpilledPartition};
use crate::{Result, Side};

/// For batches that are in memory.
pub(in crate::operator) struct Scan {
    sources: Arc<ColumnSources>,
    keep: Keep,
    marks: Arc<MatchedBitmap>,
    batches: std::vec::IntoIter<BuildBatch>,
    current: Option<(EmitUnmatched, BuildBatch)>,
}

impl Scan {
    pub fn new(
        spec: &JoinSpec,
        side: Side,
        batches: &[BuildBatch],
        marks: Arc<MatchedBitmap>,
        output_config: &OutputConfig,
    ) -> Result<Self> {
        let sources = ColumnSources::new(&spec.shape, side, None, false, output_config.clone())?;
        Ok(Self {
            sources,
            keep: spec.policy.keep[side],
            marks,
            batches: Vec::from(batches).into_iter(),
            current: None,
        })
    }
}

impl Job for Scan {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        if self.current.is_none() && self.keep.tracks() {
            let settle = |kept: &BuildBatch| {
                EmitUnmatched::new(
                    self.sources.clone(),
                    kept.batch.clone(),
                    kept.first,
                    self.marks.clone(),
                    self.keep,
                )
            };
            self.current = self.batches.next().map(|kept| (settle(&kept), kept));
        }
        let Some((settle, _)) = &mut self.current else { return Ok(Outcome::Done) };
        if settle.step(bench.scratch, &mut bench.outbox.joined)? {
            self.current = None;
        }
        Ok(Outcome::Continue)
    }
}

/// For a table that was evicted in the middle of a probe. Rows that were marked by then are settled.
/// The others must still meet the probe rows that came later.
pub(in crate::operator) struct Sift {
    /// It settles the table's side, and does nothing else.
    spec: Arc<JoinSpec>,
    side: Side,
    sources: Arc<ColumnSources>,
    marks: Arc<MatchedBitmap>,
    reader: BlockReader,
    next_ordinal: usize,
    current: Option<EmitUnmatched>,
    later_rows: SpilledPartition,
    writer: BlockWriter,
    unmarked: Vec<SpillBlock>,
    /// Only where a second match is an error.
    marked: Vec<SpillBlock>,
}

impl Sift {
    pub fn job(
        probe: &probe::ProbeShared,
        spec: Arc<JoinSpec>,
        evicted: &SpilledPartition,
        later_rows: SpilledPartition,
        marks: Arc<MatchedBitmap>,
    ) -> Result<Box<dyn Job>> {
        let side = probe.probe_side.other();
        Ok(Box::new(Self {
            sources: ColumnSources::new(&spec.shape, side, None, false, probe.output_config.clone())?,
            spec,
            side,
            marks,
            reader: evicted.reader(probe.context.morsel()),
            next_ordinal: 0,
            current: None,
            later_rows,
            writer: BlockWriter::new(&probe.context.spill),
            unmarked: Vec::new(),
            marked: Vec::new(),
        }))
    }
}

impl Job for Sift {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        let (spill, policy) = (&bench.probe.context.spill, self.spec.policy);
        if let Some(settle) = &mut self.current {
            if settle.step(bench.scratch, &mut bench.outbox.joined)? {
                self.current = None;
            }
        } else if let Some(batch) = self.reader.next(spill)? {
            let first = self.next_ordinal;
            self.next_ordinal += batch.num_rows();
            let mut flags = vec![0; batch.num_rows()];
            self.marks.read(first, &mut flags);
            let marked = BooleanBuffer::collect_bool(flags.len(), |row| flags[row] != 0);
            let wanted = [(!&marked, &mut self.unmarked)]
                .into_iter()
                .chain(policy.max_matches.map(|_| (marked, &mut self.marked)));
            for (rows, pieces) in wanted.filter(|(rows, _)| rows.count_set_bits() > 0) {
                pieces.push(self.writer.write(&filter(&batch, &rows, &spill.buffer_pool)?)?);
            }
            let keep = if policy.keep[self.side].emits(true) { Keep::Matched } else { Keep::Count };
            self.current =
                Some(EmitUnmatched::new(self.sources.clone(), batch, first, self.marks.clone(), keep));
        } else {
            let no_more = Policy { keep: Both::from_fn(|_| Keep::Nothing), max_matches: Some(0), ..policy };
            for (policy, pieces) in [(policy, &mut self.unmarked), (no_more, &mut self.marked)] {
                let piles = Both::with(self.side, pieces.drain(..).collect(), self.later_rows.clone());
                bench.spawned.push(Restore::job(self.spec.with_policy(policy), piles));
            }
            return Ok(Outcome::Done);
        }
        Ok(Outcome::Continue)
    }
}
