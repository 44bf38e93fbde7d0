//! Holds the build side until it is sealed.
//!
//! It keeps batches as they are while they fit, so a join that fits pays nothing. When they do not, it picks
//! partitions to evict. Every batch that it holds is then *stale*, until a task has written its rows of those
//! partitions to disk and kept a copy of the others.

use std::sync::Arc;

use parking_lot::Mutex;

use super::codec::copy_rows;
use super::contents::SpilledBuild;
use super::context::SpillContext;
use super::partition::PartitionBlocks;
use super::partition_writer::PartitionWriter;
use super::partitioner::{Destination, Partitioner};
use super::victims;
use crate::Result;
use crate::array::batches::{Morsel, byte_size, overhead};
use crate::hashtable::TableConfig;
use crate::memory::{Charge, Reservation};
use crate::plan::Projection;

/// The table's own memory is not needed until the seal. So rows are accepted until only this share of their
/// table would fit, and a join just over its limit evicts once, when it is known by how much.
const MIN_FITTING_SHARE: f64 = 2.0 / 3.0;
/// The share of the room that an eviction leaves filled while more rows may come, and when none will.
const FILL_WHILE_OPEN: f64 = 0.75;
const FILL_WHEN_CLOSED: f64 = 0.98;

pub(crate) struct BuildBuffer {
    spill: Arc<SpillContext>,
    /// It prices rows, and says where their keys are.
    config: TableConfig,
    /// Set if rows need their numbers once they are split, to find their order again.
    numbering: Option<Arc<Projection>>,
    max_partitions: usize,
    state: Mutex<BufferState>,
    idle_writers: Mutex<Vec<PartitionWriter>>,
}

struct BufferedMorsel {
    morsel: Morsel,
    size: Footprint,
    _charge: Charge,
}

#[derive(Clone, Copy, Default)]
struct Footprint {
    rows: usize,
    /// The memory that the rows take now, and what they will take in a table.
    bytes: usize,
    cost: usize,
}

/// Where each partition's rows go. Each eviction makes a new one.
struct Routing {
    partitioner: Partitioner,
    destinations: Vec<Destination>,
}

struct BufferState {
    /// These have no row of an evicted partition.
    current: Vec<BufferedMorsel>,
    stale: Vec<BufferedMorsel>,
    /// How many tasks have taken a stale morsel and not returned it yet.
    running: usize,
    /// `None` until the first eviction.
    routing: Option<Arc<Routing>>,
    written: PartitionBlocks,
    /// Of all that is in memory.
    held: Footprint,
    max_cost: usize,
    cost_of_all: usize,
    reservation: Reservation,
    is_closed: bool,
    /// Set while it evicts for a host, which wants no more freed than it asked for.
    is_reclaiming: bool,
}

/// What a buffer that is complete holds.
pub(crate) struct BufferedRows {
    /// In input order.
    pub morsels: Vec<Morsel>,
    pub reservation: Reservation,
    pub spilled: Option<SpilledBuild>,
    /// The memory that all rows would have taken in a table.
    pub cost_of_all: usize,
}

impl BuildBuffer {
    pub fn new(
        spill: Arc<SpillContext>,
        config: TableConfig,
        numbering: Option<Arc<Projection>>,
        max_partitions: usize,
    ) -> Self {
        let state = BufferState {
            current: Vec::new(),
            stale: Vec::new(),
            running: 0,
            routing: None,
            written: PartitionBlocks::default(),
            held: Footprint::default(),
            max_cost: usize::MAX,
            cost_of_all: 0,
            reservation: spill.budget.reservation(),
            is_closed: false,
            is_reclaiming: false,
        };
        Self { spill, config, numbering, max_partitions, state: state.into(), idle_writers: Mutex::default() }
    }

    pub fn is_spilling(&self) -> bool {
        self.state.lock().routing.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Whether [`work`](Self::work) has a task.
    pub fn has_work(&self) -> bool {
        !self.state.lock().stale.is_empty()
    }

    /// Whether it is closed, and what it holds fits.
    pub fn is_complete(&self) -> bool {
        let state = self.state.lock();
        state.is_closed && state.is_current()
    }

    fn buffered(&self, morsel: Morsel) -> BufferedMorsel {
        let (rows, bytes, overhead) = (morsel.rows(), byte_size(&morsel.batch), overhead(&morsel.batch));
        let size =
            Footprint { rows, bytes: bytes + overhead, cost: self.config.cost(rows, bytes) + overhead };
        BufferedMorsel { morsel, size, _charge: self.spill.budget.charge(size.bytes) }
    }

    /// `check` is asked between tasks, and ends the work with its error.
    pub fn add(&self, morsel: Morsel, check: &dyn Fn() -> Result<()>) -> Result<()> {
        self.work_off(check)?;
        let (buffered, mut state) = (self.buffered(morsel), self.state.lock());
        state.cost_of_all += buffered.size.cost;
        if let Some(routing) = state.routing.clone() {
            drop(state);
            let rest = self.spill_rows(&buffered.morsel, &routing)?;
            state = self.state.lock();
            state.keep_rest(rest, &routing);
        } else {
            state.keep(buffered, true);
        }
        self.evict_as_needed(&mut state)
    }

    /// Evicts until about `bytes` are free, and keeps them free. Returns how many are.
    pub fn reclaim(&self, bytes: usize, check: &dyn Fn() -> Result<()>) -> Result<usize> {
        let mut state = self.state.lock();
        let before = state.reservation.bytes();
        if before == 0 {
            return Ok(0);
        }
        (state.max_cost, state.is_reclaiming) = (state.max_cost.min(before.saturating_sub(bytes)), true);
        self.evict_as_needed(&mut state)?;
        drop(state);
        self.work_off(check)?;
        self.flush_writers()?;
        let mut state = self.state.lock();
        state.is_reclaiming = false;
        Ok(before.saturating_sub(state.reservation.bytes()))
    }

    /// Says that no more rows will come. If any must spill, the rest is cut down to `max_cost_if_spilled`.
    pub fn close(&self, max_cost_if_spilled: usize) -> Result<()> {
        self.flush_writers()?;
        let mut state = self.state.lock();
        state.is_closed = true;
        if state.routing.is_some() || state.fitting_share(&self.spill) < 1.0 {
            state.max_cost = state.max_cost.min(max_cost_if_spilled);
        }
        self.evict_as_needed(&mut state)
    }

    /// Picks partitions to evict. Writing them is left to [`work`](Self::work), which threads can share.
    fn evict_as_needed(&self, state: &mut BufferState) -> Result<()> {
        let spill = &*self.spill;
        let share = if state.is_current() { state.fitting_share(spill) } else { 1.0 };
        if share >= 1.0 {
            return Ok(());
        }
        if !spill.resources.spill {
            return Err(spill.does_not_fit(state.cost_of_all.saturating_sub(state.reservation.bytes())));
        }
        let can_wait = state.held.bytes <= state.reservation.bytes() && state.held.cost <= state.max_cost;
        if !state.is_closed && can_wait && share >= MIN_FITTING_SHARE {
            return Ok(());
        }
        spill.working.recall(&mut state.reservation);
        let (partitioner, mut destinations) = match &state.routing {
            Some(routing) => (routing.partitioner.clone(), routing.destinations.clone()),
            None => {
                let partitioner = Partitioner::new(spill, self.config.types.clone(), self.max_partitions, 0);
                let all_in_memory = vec![Destination::Memory; partitioner.partitions()];
                (partitioner, all_in_memory)
            }
        };
        let batches: Vec<_> = state.current.iter().map(|buffered| &buffered.morsel.batch).collect();
        let sample = victims::sample(spill, &partitioner, &self.config, &batches)?;
        let fill = if state.is_closed || state.is_reclaiming { FILL_WHEN_CLOSED } else { FILL_WHILE_OPEN };
        victims::evict(&mut destinations, &sample, share * fill);
        state.routing = Some(Arc::new(Routing { partitioner, destinations }));
        state.stale = std::mem::take(&mut state.current);
        Ok(())
    }

    fn work_off(&self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        while check().and_then(|()| self.work())? {}
        Ok(())
    }

    /// Spills the evicted rows of one stale morsel, and says whether there was one.
    pub fn work(&self) -> Result<bool> {
        let mut state = self.state.lock();
        let (Some(BufferedMorsel { morsel, size, _charge }), Some(routing)) =
            (state.stale.pop(), state.routing.clone())
        else {
            return Ok(false);
        };
        state.running += 1;
        drop(state);
        let rest = self.spill_rows(&morsel, &routing)?;
        drop((morsel, _charge));
        let mut state = self.state.lock();
        let Footprint { rows, bytes, cost } = state.held;
        state.held = Footprint { rows: rows - size.rows, bytes: bytes - size.bytes, cost: cost - size.cost };
        state.running -= 1;
        state.keep_rest(rest, &routing);
        if state.is_current() {
            let needed = state.held.cost.min(state.max_cost.max(state.held.bytes));
            state.reservation.shrink_to(needed);
        }
        self.evict_as_needed(&mut state).map(|()| true)
    }

    /// Writes out the rows of evicted partitions, and returns a copy of the others.
    fn spill_rows(&self, morsel: &Morsel, routing: &Routing) -> Result<Option<BufferedMorsel>> {
        let Morsel { batch, first_row } = match &self.numbering {
            Some(projection) => projection.with_row_numbers(morsel.clone())?,
            None => morsel.clone(),
        };
        let (spill, keys) = (&self.spill, (self.config.side, &self.config.keys[..]));
        let rows =
            routing.partitioner.partition(spill, &batch, keys, &routing.destinations, Destination::Spread)?;
        let mut writer = self.idle_writers.lock().pop().unwrap_or_else(|| PartitionWriter::new(spill, 1));
        writer.add(&batch, &rows)?;
        self.idle_writers.lock().push(writer);
        let rest =
            (!rows.staying_rows().is_empty()).then(|| copy_rows(&batch, rows.staying_rows(), spill.pool()));
        Ok(rest.transpose()?.map(|batch| self.buffered(Morsel { batch, first_row })))
    }

    fn flush_writers(&self) -> Result<()> {
        let writers = std::mem::take(&mut *self.idle_writers.lock());
        for mut writer in writers {
            let blocks = writer.finish()?;
            self.state.lock().written.append(blocks);
        }
        Ok(())
    }

    /// For a buffer that [`is_complete`](Self::is_complete).
    pub fn finish(self) -> Result<BufferedRows> {
        self.flush_writers()?;
        let BufferState { current, routing, mut written, mut reservation, held, cost_of_all, .. } =
            self.state.into_inner();
        reservation.shrink_to(held.cost);
        let spilled = routing.map(|routing| {
            let (partitioner, destinations) = (routing.partitioner.clone(), routing.destinations.clone());
            let on_disk = (0..destinations.len()).filter(|&at| destinations[at] != Destination::Memory);
            let partitions = on_disk.map(|at| (at, written.take(at))).collect();
            SpilledBuild { partitioner, destinations, partitions, evictions: Vec::new() }
        });
        let mut morsels: Vec<Morsel> = current.into_iter().map(|buffered| buffered.morsel).collect();
        morsels.sort_by_key(|morsel| morsel.first_row);
        Ok(BufferedRows { morsels, reservation, spilled, cost_of_all })
    }
}

impl BufferState {
    fn is_current(&self) -> bool {
        self.stale.is_empty() && self.running == 0
    }

    fn keep(&mut self, buffered: BufferedMorsel, is_current: bool) {
        let (Footprint { rows, bytes, cost }, held) = (buffered.size, self.held);
        self.held = Footprint { rows: held.rows + rows, bytes: held.bytes + bytes, cost: held.cost + cost };
        if is_current { &mut self.current } else { &mut self.stale }.push(buffered);
    }

    /// Keeps the rows that stayed under `routing`. They are stale if more has been evicted meanwhile.
    fn keep_rest(&mut self, rest: Option<BufferedMorsel>, routing: &Arc<Routing>) {
        let is_current = self.routing.as_ref().is_some_and(|current| Arc::ptr_eq(current, routing));
        rest.into_iter().for_each(|rest| self.keep(rest, is_current));
    }

    /// The share of the held rows that can stay in memory. If it is 1, their table is reserved.
    fn fitting_share(&mut self, spill: &SpillContext) -> f64 {
        let Footprint { rows, cost, .. } = self.held;
        let lacking = |reservation: &Reservation| cost.min(self.max_cost).saturating_sub(reservation.bytes());
        if self.routing.is_none() && lacking(&self.reservation) > spill.budget.room() {
            spill
                .working
                .lend(lacking(&self.reservation).saturating_sub(spill.budget.room()), &mut self.reservation);
        }
        let _ = self.reservation.try_grow(lacking(&self.reservation));
        let share = |room: usize, need: usize| if room >= need { 1.0 } else { room as f64 / need as f64 };
        share(self.reservation.bytes().min(self.max_cost), cost).min(share(spill.max_table_rows(), rows))
    }
}
