//! A lane's probe rows, from the batch that was pushed to the morsel that meets the table.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::probe::{ProbeShared, ProbeTarget, SpilledProbeRows};
use crate::array::batches::Morsel;
use crate::plan::{NullLogic, null_keys};
use crate::probe::BatchProbe;
use crate::spill::{BlockWriter, ProbeSpiller, SpillBlock};
use crate::{Result, Side};

pub(super) struct LaneInput {
    pushed: Option<PushedBatch>,
    /// Whether the host has said that no more will come.
    pub is_finished: bool,
    spiller: ProbeSpiller,
    writer: BlockWriter,
    /// Right rows that may make a left row's mark unknown.
    null_aware: Vec<SpillBlock>,
}

struct PushedBatch {
    rest: Morsel,
    /// An ordered join's rows all meet the table as it was when they were pushed. Otherwise an eviction could
    /// send earlier rows of another lane to the sort, while later ones of this lane had come out already.
    target: Option<Arc<ProbeTarget>>,
}

fn has_null_key(probe: &ProbeShared, right: &RecordBatch) -> bool {
    null_keys(right, &probe.plan.spec.keys.right, &probe.plan.spec.nulls_equal).iter().any(Option::is_some)
}

impl LaneInput {
    pub fn new(probe: &ProbeShared) -> Self {
        let spill = &probe.context.spill;
        Self {
            pushed: None,
            is_finished: false,
            spiller: ProbeSpiller::new(spill, probe.lanes.div_ceil(probe.context.threads)),
            writer: BlockWriter::new(spill),
            null_aware: Vec::new(),
        }
    }

    /// Whether some of the last batch is still uncut.
    pub fn has_batch(&self) -> bool {
        self.pushed.is_some()
    }

    /// Whether [`next`](Self::next) has rows to work on.
    pub fn is_ready(&self) -> bool {
        self.has_batch() || self.spiller.is_ready()
    }

    /// Whether any rows have neither met the table nor gone to disk.
    pub fn has_pending_rows(&self) -> bool {
        self.has_batch() || self.spiller.has_pending_rows()
    }

    pub fn push(&mut self, probe: &ProbeShared, batch: RecordBatch, first_row: Option<u64>) -> Result<()> {
        let is_null_aware = probe.plan.null_logic != NullLogic::TwoValued && probe.probe_side == Side::Right;
        let rows_before =
            probe.add_probe_rows(batch.num_rows(), is_null_aware && has_null_key(probe, &batch));
        probe.context.control.record(|stats| stats.add_rows(probe.probe_side, batch.num_rows()));
        let target = probe.plan.sorted_spec.is_some().then(|| probe.target()).transpose()?;
        self.pushed =
            Some(PushedBatch { rest: Morsel { batch, first_row: first_row.unwrap_or(rows_before) }, target });
        Ok(())
    }

    /// Takes the next morsel, and spills its rows whose partitions are on disk. The others are to be probed,
    /// unless they wait for more.
    pub fn next(&mut self, probe: &ProbeShared) -> Result<Option<BatchProbe>> {
        let pinned = self.pushed.as_ref().and_then(|pushed| pushed.target.clone());
        let target = pinned.map_or_else(|| probe.target(), Ok)?;
        let mut batch = if self.spiller.is_ready() { None } else { self.cut(probe, &target)? };
        if let Some(spilled) = &target.spilled {
            match batch {
                Some(batch) => self.spiller.push(batch)?,
                None if self.is_finished && !self.has_batch() => self.spiller.flush()?,
                None => {}
            }
            batch =
                self.spiller.next(spilled, (probe.probe_side, &probe.plan.spec.keys[probe.probe_side]))?;
        }
        batch.map(|batch| BatchProbe::new(target.table.clone(), batch)).transpose()
    }

    fn cut(&mut self, probe: &ProbeShared, target: &ProbeTarget) -> Result<Option<RecordBatch>> {
        let (plan, side) = (&probe.plan, probe.probe_side);
        let morsel = self
            .pushed
            .as_mut()
            .and_then(|pushed| pushed.rest.cut(probe.morsel(target), probe.context.accuracy()));
        self.pushed.take_if(|pushed| pushed.rest.rows() == 0);
        let Some(morsel) = morsel else { return Ok(None) };
        probe.context.allow_for(&morsel.batch);
        // A left row's mark can be unknown only through a NULL key on one side or the other.
        if plan.null_logic == NullLogic::General
            && side == Side::Right
            && (probe.table.0.statistics.has_null_key || has_null_key(probe, &morsel.batch))
        {
            self.writer.keep(&morsel.batch, &mut self.null_aware)?;
        }
        let is_numbered = plan.needs_row_numbers(&target.table.spec, side);
        Ok(Some(if is_numbered { plan.projection[side].with_row_numbers(morsel)? } else { morsel }.batch))
    }

    /// The rows that it has put aside.
    pub fn finish(&mut self) -> Result<SpilledProbeRows> {
        Ok(SpilledProbeRows {
            partitions: self.spiller.finish()?,
            null_aware: std::mem::take(&mut self.null_aware),
        })
    }
}
