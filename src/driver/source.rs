//! Turns an input stream into morsels, and finds out which of two streams is the smaller.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::Input;
use crate::array::batches::{BatchSize, Coalescer, Morsel, byte_size, compact};
use crate::memory::{Charge, Reservation};
use crate::operator::Context;
use crate::plan::Projection;
use crate::side::Both;
use crate::{Options, Result, Side};

const MORSELS_PER_THREAD: usize = 4;
/// A smaller morsel takes less time to join than to hand to a worker.
const MIN_SHARED_MORSEL_ROWS: usize = 16 * 1024;

/// To find the smaller side, each is read ahead for up to one part in this many of the memory limit.
const READ_AHEAD_SHARE: usize = 8;

pub(super) struct MorselSource {
    pub input: Input,
    projection: Arc<Projection>,
    coalescer: Coalescer,
    /// Rows that were read but not yet given out, with only the columns that the join needs.
    ahead: VecDeque<Morsel>,
    /// For rows that were read ahead to compare the sides.
    read_ahead_memory: Option<(Reservation, Vec<Charge>)>,
    rows: u64,
    has_ended: bool,
    /// Whether keeping a morsel would keep much else of its batch alive.
    pub pins_more: bool,
    /// Whether its rows are kept for long: it is built, or may yet be.
    pub is_kept: bool,
}

impl MorselSource {
    pub fn new(input: Input, projection: Arc<Projection>) -> Self {
        let (coalescer, ahead) = Default::default();
        Self {
            input,
            projection,
            coalescer,
            ahead,
            read_ahead_memory: None,
            rows: 0,
            has_ended: false,
            pins_more: false,
            is_kept: false,
        }
    }

    /// The number of rows, if the input gave it or has ended.
    pub fn size(&self) -> Option<u64> {
        if self.has_ended { Some(self.rows) } else { self.input.rows().map(|rows| rows.max(self.rows)) }
    }

    /// The memory limit that leaves `bytes` beside the rows that it would read ahead under that limit.
    pub fn limit_with_read_ahead(&self, bytes: u64) -> u64 {
        let Some((reservation, charges)) = &self.read_ahead_memory else { return bytes };
        let batch = reservation.bytes() / charges.len().max(1);
        // A quarter of the larger limit may go to the working memory, so the read-ahead is up to a sixth of the rest.
        (bytes + 2 * batch as u64) * 6 / 5
    }

    pub fn rows_read(&self) -> u64 {
        self.rows
    }

    /// Reads one batch, and returns it as it came.
    fn read(&mut self, context: &Context, min: BatchSize) -> Result<Option<RecordBatch>> {
        let (next, waited) = self.input.read(self.projection.side);
        context.control.record(|stats| stats.input_wait_seconds += waited.as_secs_f64());
        let Some(whole) = next? else {
            self.has_ended = true;
            return self.coalescer.flush(context.pool(), &mut self.ahead).map(|()| None);
        };
        let mut morsel = Morsel { batch: self.projection.project(&whole)?, first_row: self.rows };
        self.rows += morsel.rows() as u64;
        context.note_batch(&morsel.batch);
        self.pins_more = self.pins_more || Projection::pins_more(&whole, &morsel.batch);
        if self.is_kept && context.must_compact(&morsel.batch) {
            // Small batches wait in numbers. Larger ones are copied a morsel at a time, by the workers.
            match byte_size(&morsel.batch) <= context.morsel().bytes {
                true => morsel.batch = compact(&morsel.batch, context.pool())?,
                false => self.pins_more = true,
            }
        }
        if morsel.rows() > 0 {
            self.coalescer.feed(morsel, min, context.pool(), &mut self.ahead)?;
        }
        Ok(Some(whole))
    }

    /// The next morsel, between `min` and `max` in size.
    pub fn next(&mut self, context: &Context, min: BatchSize, mut max: BatchSize) -> Result<Option<Morsel>> {
        if let Some(rows) = self.size() {
            // Threads can then share a small input evenly, and its output reuses a few warm buffers.
            max.rows = max
                .rows
                .min((rows as usize / (MORSELS_PER_THREAD * context.threads)).max(MIN_SHARED_MORSEL_ROWS));
        }
        loop {
            if let Some(morsel) = self.ahead.front_mut().and_then(|front| front.cut(max, context.accuracy()))
            {
                return Ok(Some(morsel));
            }
            if let Some((reservation, charges)) = &mut self.read_ahead_memory {
                let share = reservation.bytes() / self.ahead.len().max(1);
                reservation.shrink_to(reservation.bytes() - share);
                charges.truncate(self.ahead.len());
            }
            if self.ahead.pop_front().is_none() {
                self.read_ahead_memory = None;
                if self.has_ended {
                    return Ok(None);
                }
                self.check(context)?;
                self.read(context, min)?;
            }
        }
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        self.input.run_hooks()?;
        context.control.check()
    }

    /// Reads one batch and keeps it. Says whether there is memory for another.
    fn read_ahead(&mut self, context: &Context) -> Result<bool> {
        self.check(context)?;
        self.is_kept = true;
        let bytes = self.read(context, context.min_morsel(false))?.map_or(0, |batch| byte_size(&batch));
        let budget = &context.budget;
        self.is_kept = false;
        let (reservation, charges) =
            self.read_ahead_memory.get_or_insert_with(|| (budget.reservation(), Vec::new()));
        charges.push(budget.charge(bytes));
        Ok(reservation.try_grow(bytes) && reservation.bytes() < budget.limit() / READ_AHEAD_SHARE)
    }
}

/// The side to build, if that is known without reading.
pub(super) fn known_build_side(options: &Options, sizes: Both<Option<u64>>) -> Option<Side> {
    match (options.build, sizes) {
        (Some(side), _) => Some(side),
        _ if options.ordered && !options.reorder => Some(Side::Right),
        (None, Both { left: Some(left), right: Some(right) }) => Some(smaller(options, Both { left, right })),
        _ => None,
    }
}

fn smaller(options: &Options, rows: Both<u64>) -> Side {
    // Building the left side of an ordered join means sorting the output.
    let penalty = if options.ordered { 3 } else { 1 };
    if rows.left.saturating_mul(penalty) < rows.right { Side::Left } else { Side::Right }
}

/// Reads from whichever side has given fewer rows, until that one ends and so is the smaller.
pub(super) fn choose_build_side(
    context: &Context,
    options: &Options,
    sources: &mut Both<MorselSource>,
) -> Result<Side> {
    loop {
        if let Some(side) = known_build_side(options, Both::from_fn(|side| sources[side].size())) {
            return Ok(side);
        }
        let behind =
            smaller(options, Both::from_fn(|side| sources[side].size().unwrap_or(sources[side].rows)));
        if sources[behind].size().is_some() {
            return Ok(behind);
        }
        if !sources[behind].read_ahead(context)? {
            // Both are large. If they spill, each partition still builds its smaller side.
            return Ok(if sources.left.has_ended { Side::Left } else { Side::Right });
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::RecordBatchIterator;

    use super::*;
    use crate::operator::tests::rows;
    use crate::plan::JoinPlan;

    #[test]
    fn streams_of_unknown_size_are_read_in_turn_until_the_smaller_ends() {
        let (batch, options) = (rows(&[1, 2]), Options::on(["k"]));
        let plan = JoinPlan::bind(Both::from_fn(|_| batch.schema_ref()), &options, None).unwrap();
        let mut sources = Both::from_fn(|side| {
            let batches =
                std::iter::repeat_n(batch.clone(), if side == Side::Left { 3 } else { 1000 }).map(Ok);
            MorselSource::new(
                Input::new(RecordBatchIterator::new(batches, batch.schema())),
                plan.projection[side].clone(),
            )
        });
        let context = Context::new(&options, 2, None).unwrap();
        assert_eq!(choose_build_side(&context, &options, &mut sources).unwrap(), Side::Left);
        assert_eq!(
            (sources.left.size(), sources.right.size(), sources.right.rows_read()),
            (Some(6), None, 8)
        );
    }
}
