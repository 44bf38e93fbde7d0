//! The way from joined rows to the output: three-valued logic, the filter, the output's columns, the sort.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, Schema};

use super::job_queue::DeferredRows;
use super::jobs::{JobOutput, Pattern, PatternWriter};
use super::probe;
use crate::array::batches::{Morsel, assemble, filter, rebuild, split_on_overflow};
use crate::plan::{ColumnRef, Keep, NullLogic, OutputColumn, null_keys};
use crate::side::Both;
use crate::spill::{RunWriter, SpillBlock};
use crate::{Result, Side, array, types};

#[derive(Default)]
pub(super) struct Output {
    pub ready: VecDeque<RecordBatch>,
    undecided: Option<PatternWriter>,
    runs: Option<RunWriter>,
}

impl Output {
    /// Takes everything in `outbox` as build_side as it can go.
    pub fn accept(&mut self, probe: &probe::ProbeShared, outbox: &mut JobOutput) -> Result<()> {
        for batch in outbox.joined.drain(..) {
            outbox.decided.push(self.decide(probe, batch)?);
        }
        for batch in outbox.decided.drain(..).filter(|batch| batch.num_rows() > 0) {
            self.finish(probe, &batch)?;
        }
        for batch in outbox.sorted.drain(..) {
            let (_, mut columns, rows) = batch.into_parts();
            columns.truncate(probe.plan.picks.len());
            let mut rest = Morsel { batch: assemble(&probe.plan.schema, columns, rows)?, first_row: 0 };
            self.ready
                .extend(std::iter::from_fn(|| rest.cut(probe.output_config.size)).map(|morsel| morsel.batch));
        }
        Ok(())
    }

    pub fn take_leftovers(&mut self) -> Result<DeferredRows> {
        let undecided: BTreeMap<Pattern, Vec<SpillBlock>> =
            self.undecided.take().map(|writer| writer.groups).unwrap_or_default();
        Ok(DeferredRows { undecided, runs: self.runs.as_mut().map_or(Ok(Vec::new()), RunWriter::take_runs)? })
    }

    /// Turns false marks into unknown ones where a NULL could have matched, or puts the rows aside to find out.
    fn decide(&mut self, probe: &probe::ProbeShared, batch: RecordBatch) -> Result<RecordBatch> {
        let (plan, spill) = (&probe.plan, &probe.context.spill);
        let (NullLogic::OneKey | NullLogic::General, Some(mark)) =
            (plan.logic, plan.direct.shape.place_of(ColumnRef::Mark))
        else {
            return Ok(batch);
        };
        let keys: Vec<usize> = plan
            .direct
            .keys
            .left
            .iter()
            .filter_map(|&key| plan.direct.shape.place_of(ColumnRef::Column(Side::Left, key)))
            .collect();
        let (right, nulls) = (probe.right_facts(), null_keys(&batch, &keys, &plan.direct.nulls_equal));
        let matched = batch.column(mark).as_boolean().values().clone();
        let whole_keys =
            nulls.iter().fold(None, |all, nulls| NullBuffer::union(all.as_ref(), nulls.as_ref()));
        let certain: BooleanBuffer = match whole_keys {
            _ if right.rows == 0 => return Ok(batch),
            _ if right.has_null_key => matched.clone(),
            Some(whole_keys) => whole_keys.into_inner(),
            None => return Ok(batch),
        };
        if plan.logic == NullLogic::General {
            let writer = self.undecided.get_or_insert_with(|| PatternWriter::new(spill));
            writer.write(
                &filter(&batch, &!&certain, &spill.buffer_pool)?,
                &keys,
                &plan.direct.nulls_equal,
            )?;
        } else if plan.direct.policy.keep.left == Keep::All {
            let marks: ArrayRef = Arc::new(BooleanArray::new(matched, Some(NullBuffer::new(certain))));
            return rebuild(&batch, batch.num_rows(), |index| {
                Ok(if index == mark { &marks } else { batch.column(index) }.clone())
            });
        }
        filter(&batch, &certain, &spill.buffer_pool)
    }

    fn finish(&mut self, probe: &probe::ProbeShared, joined: &RecordBatch) -> Result<()> {
        let (plan, spill) = (&probe.plan, &probe.context.spill);
        let numbers = plan.direct.shape.slots.len()..joined.num_columns();
        let mut finished = Vec::new();
        split_on_overflow(0..joined.num_rows(), &mut finished, &mut |range| {
            let mut batch = if range.len() == joined.num_rows() {
                joined.clone()
            } else {
                joined.slice(range.start, range.len())
            };
            if let Some((predicate, picks)) = &plan.filter {
                batch = filter(
                    &batch,
                    &predicate.test(&columns(&batch, picks)?, batch.num_rows())?,
                    &spill.buffer_pool,
                )?;
            }
            let mut columns = columns(&batch, &plan.picks)?;
            if numbers.is_empty() {
                return assemble(&plan.schema, columns, batch.num_rows());
            }
            columns.extend_from_slice(&batch.columns()[numbers.clone()]);
            let fields = plan.schema.fields().iter().chain(&batch.schema_ref().fields()[numbers.clone()]);
            assemble(&Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>())), columns, batch.num_rows())
        })?;
        finished.retain(|batch| batch.num_rows() > 0);
        if numbers.is_empty() {
            self.ready.extend(finished);
            return Ok(());
        }
        let runs = self.runs.get_or_insert_with(|| RunWriter::new(spill, numbers.len()));
        finished.into_iter().try_for_each(|batch| runs.push(batch))
    }
}

fn columns(joined: &RecordBatch, picks: &[OutputColumn]) -> Result<Vec<ArrayRef>> {
    let column = |pick: &OutputColumn| match pick {
        OutputColumn::ColumnRef(place) => Ok(joined.column(*place).clone()),
        OutputColumn::Either(places, data_type) => either(joined, places, data_type),
    };
    picks.iter().map(column).collect()
}

/// The left value, or the right one where only that is present.
fn either(joined: &RecordBatch, places: &Both<usize>, data_type: &DataType) -> Result<ArrayRef> {
    let arrays = Both::from_fn(|side| joined.column(places[side]));
    let widened =
        |side: Side| types::widen_key(arrays[side], joined.schema_ref().field(places[side]), data_type);
    let Some(left) = arrays.left.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
        return widened(Side::Left);
    };
    if left.null_count() == left.len() {
        return widened(Side::Right);
    }
    let picks: Vec<(usize, usize)> =
        left.iter().enumerate().map(|(row, is_present)| (usize::from(!is_present), row)).collect();
    Ok(array::interleave(&[widened(Side::Left)?, widened(Side::Right)?], &picks)?)
}
