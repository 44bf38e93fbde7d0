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
/// Fewer rows take less time than their batch's hand-over.
const MIN_SHARE: usize = 16 * 1024;

pub(super) struct MorselSource {
    pub input: Input,
    projection: Arc<Projection>,
    coalescer: Coalescer,
    /// Rows that were read but not yet given out, with only the columns that the join needs.
    ahead: VecDeque<Morsel>,
    /// For rows that were read ahead to compare the sides.
    paid: Option<(Reservation, Vec<Charge>)>,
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
            paid: None,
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

    /// Reads one batch, and returns it as it came.
    fn read(&mut self, context: &Context, least: BatchSize) -> Result<Option<RecordBatch>> {
        let (next, waited) = self.input.read(self.projection.side);
        context.control.record(|stats| stats.input_wait_seconds += waited.as_secs_f64());
        let Some(whole) = next? else {
            self.has_ended = true;
            return self.coalescer.flush(&mut self.ahead).map(|()| None);
        };
        let mut morsel = Morsel { batch: self.projection.project(&whole)?, first_row: self.rows };
        self.rows += morsel.rows() as u64;
        self.pins_more = self.pins_more || Projection::pins_more(&whole, &morsel.batch);
        if self.is_kept && context.must_compact(&morsel.batch) {
            // Small batches wait in numbers. Larger ones are copied a morsel at a time, by the workers.
            match byte_size(&morsel.batch) <= context.spill.morsel.bytes {
                true => morsel.batch = compact(&morsel.batch)?,
                false => self.pins_more = true,
            }
        }
        if morsel.rows() > 0 {
            self.coalescer.feed(morsel, least, &mut self.ahead)?;
        }
        Ok(Some(whole))
    }

    /// The next morsel, between `least` and `most` in size.
    pub fn next(
        &mut self,
        context: &Context,
        least: BatchSize,
        mut most: BatchSize,
    ) -> Result<Option<Morsel>> {
        if let Some(rows) = self.size() {
            // Threads can then share a small input evenly, and its output reuses a few warm buffers.
            most.rows =
                most.rows.min((rows as usize / (MORSELS_PER_THREAD * context.threads)).max(MIN_SHARE));
        }
        loop {
            if let Some(morsel) = self.ahead.front_mut().and_then(|front| front.cut(most)) {
                return Ok(Some(morsel));
            }
            if let Some((reservation, charges)) = &mut self.paid {
                let share = reservation.bytes() / self.ahead.len().max(1);
                reservation.shrink_to(reservation.bytes() - share);
                charges.truncate(self.ahead.len());
            }
            if self.ahead.pop_front().is_none() {
                self.paid = None;
                if self.has_ended {
                    return Ok(None);
                }
                self.check(context)?;
                self.read(context, least)?;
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
        let budget = &context.spill.budget;
        self.is_kept = false;
        let (reservation, charges) = self.paid.get_or_insert_with(|| (budget.reservation(), Vec::new()));
        charges.push(budget.charge(bytes));
        Ok(reservation.try_grow(bytes) && reservation.bytes() < budget.limit() / 8)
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
    let handicap = if options.ordered { 3 } else { 1 };
    if rows.left.saturating_mul(handicap) < rows.right { Side::Left } else { Side::Right }
}

/// Reads whichever side is behind, until that one has a known size and so is the smaller.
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
