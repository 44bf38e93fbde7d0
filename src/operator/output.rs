//! The way from joined rows to the output: three-valued marks, the filter, the output's columns, the sort.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, Schema};

use super::Context;
use super::job_queue::DeferredRows;
use super::null_aware::left_keys;
use super::probe::ProbeShared;
use crate::array::batches::{Morsel, assemble, filter, rebuild, split_on_overflow};
use crate::plan::{ColumnRef, Keep, NullLogic, OutputColumn, null_keys};
use crate::side::Both;
use crate::spill::{BlockWriter, JobOutput, RunWriter, SpillBlock};
use crate::{Result, Side, array, types};

#[derive(Default)]
pub(super) struct Output {
    pub ready: VecDeque<RecordBatch>,
    /// Left rows without a match, whose mark may be false or unknown.
    undecided: Option<(BlockWriter, Vec<SpillBlock>)>,
    runs: Option<RunWriter>,
}

impl Output {
    /// Takes each of `rows` as far as it can go.
    pub fn accept(&mut self, probe: &ProbeShared, rows: JobOutput) -> Result<()> {
        for batch in rows.joined {
            let marked = self.apply_null_logic(probe, batch)?;
            self.project(probe, &marked)?;
        }
        // These come in the sizes of the blocks that they waited in.
        let cut = |batch| {
            let mut rest = Morsel { batch, first_row: 0 };
            std::iter::from_fn(move || rest.cut(probe.output_config.size(), probe.context.accuracy()))
                .map(|it| it.batch)
        };
        rows.marked.into_iter().flat_map(cut).try_for_each(|batch| self.project(probe, &batch))?;
        for batch in rows.sorted {
            let (_, mut columns, rows) = batch.into_parts();
            columns.truncate(probe.plan.output_columns.len());
            self.ready.extend(cut(assemble(&probe.plan.schema, columns, rows)?));
        }
        Ok(())
    }

    pub fn take_deferred(&mut self) -> Result<DeferredRows> {
        let undecided = self.undecided.take().map(|(_, blocks)| blocks).unwrap_or_default();
        Ok(DeferredRows { undecided, runs: self.runs.as_mut().map_or(Ok(Vec::new()), RunWriter::take_runs)? })
    }

    /// Turns false marks into unknown ones where a NULL could have matched, or puts the rows aside to find out.
    fn apply_null_logic(&mut self, probe: &ProbeShared, batch: RecordBatch) -> Result<RecordBatch> {
        let (plan, context) = (&probe.plan, &probe.context);
        if plan.null_logic == NullLogic::TwoValued {
            return Ok(batch);
        }
        let mark = plan.spec.output.place_of(ColumnRef::Mark).expect("three-valued rows have a mark");
        let matched = batch.column(mark).as_boolean().values().clone();
        let nulls = null_keys(&batch, &left_keys(&plan.spec), &plan.spec.nulls_equal);
        let has_all_keys =
            nulls.iter().fold(None, |all, nulls| NullBuffer::union(all.as_ref(), nulls.as_ref()));
        let right = probe.right_statistics();
        let is_certain: BooleanBuffer = match has_all_keys {
            _ if right.rows == 0 => return Ok(batch),
            _ if right.has_null_key => matched.clone(),
            Some(has_all_keys) => has_all_keys.into_inner(),
            None => return Ok(batch),
        };
        if plan.null_logic == NullLogic::General && is_certain.count_set_bits() < batch.num_rows() {
            let (writer, blocks) =
                self.undecided.get_or_insert_with(|| (BlockWriter::new(&context.spill), Vec::new()));
            writer.keep(&filter(&batch, &!&is_certain, context.pool())?, blocks)?;
        } else if plan.spec.policy.keep.left == Keep::All {
            let marks: ArrayRef = Arc::new(BooleanArray::new(matched, Some(NullBuffer::new(is_certain))));
            return rebuild(&batch, batch.num_rows(), |index| {
                Ok(if index == mark { &marks } else { batch.column(index) }.clone())
            });
        }
        filter(&batch, &is_certain, context.pool())
    }

    /// Applies the filter, and wanted the output's columns. Rows that have their numbers go on to the sort.
    fn project(&mut self, probe: &ProbeShared, joined: &RecordBatch) -> Result<()> {
        let (plan, context) = (&probe.plan, &probe.context);
        let numbers = plan.spec.output.columns.len()..joined.num_columns();
        let mut finished = Vec::new();
        if joined.num_rows() == 0 {
            return Ok(());
        }
        split_on_overflow(0..joined.num_rows(), &mut finished, &mut |range| {
            let is_whole = range.len() == joined.num_rows();
            let mut batch = if is_whole { joined.clone() } else { joined.slice(range.start, range.len()) };
            if let Some((predicate, read)) = &plan.filter {
                batch = filter(
                    &batch,
                    &predicate.test(&columns(&batch, read)?, batch.num_rows())?,
                    context.pool(),
                )?;
            }
            let columns = columns(&batch, &plan.output_columns)?.into_iter();
            let columns = columns.map(|array| without_spare_text(array, context));
            let mut columns = columns.collect::<Result<Vec<_>>>()?;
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
        let runs = self.runs.get_or_insert_with(|| RunWriter::new(&context.spill, numbers.len()));
        finished.into_iter().try_for_each(|batch| runs.push(batch))
    }
}

/// Views share the text of their input. Under a memory limit they must not keep much more alive than they use.
fn without_spare_text(array: ArrayRef, context: &Context) -> Result<ArrayRef> {
    let keeps_more = || array.get_buffer_memory_size() > 2 * array::byte_size(&array);
    if context.has_memory_limit() && array::has_views(array.data_type()) && keeps_more() {
        return array::compact_with(&array, context.pool());
    }
    Ok(array::trim_view_buffers(array))
}

fn columns(joined: &RecordBatch, wanted: &[OutputColumn]) -> Result<Vec<ArrayRef>> {
    let column = |column: &OutputColumn| match column {
        OutputColumn::Joined(place) => Ok(joined.column(*place).clone()),
        OutputColumn::Either(places, data_type) => either(joined, places, data_type),
    };
    wanted.iter().map(column).collect()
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
    let wanted: Vec<(usize, usize)> =
        left.iter().enumerate().map(|(row, is_present)| (usize::from(!is_present), row)).collect();
    array::interleave(&[widened(Side::Left)?, widened(Side::Right)?], &wanted)
}
