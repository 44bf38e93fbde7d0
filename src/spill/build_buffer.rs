//! Takes in the build side. It keeps batches as they are while they fit, so that a join that fits pays
//! nothing. When they do not, it evicts some partitions, and *sweeps* their rows out of what it holds.

use std::sync::Arc;

use parking_lot::Mutex;

use super::codec::copy_rows;
use super::partition::does_not_fit;
use super::{
    Destination, PartitionBlocks, PartitionWriter, Partitioner, SpillContext, SpilledPartition, victims,
};
use crate::Result;
use crate::array::batches::{Morsel, byte_size, overhead};
use crate::hashtable::TableConfig;
use crate::memory::{Charge, Reservation};
use crate::plan::Projection;

/// A table's own memory is not needed until the seal. So rows are taken on until only this share of their
/// table would fit, and a join just over its limit is swept once, when it is known by how much.
const MIN_FITTING_SHARE: f64 = 2.0 / 3.0;
/// The share of the room that a sweep leaves filled while more rows may come, and when none will.
const FILL_WHILE_OPEN: f64 = 0.75;
const FILL_WHEN_CLOSED: f64 = 0.98;

pub(crate) struct BuildBuffer {
    spill: Arc<SpillContext>,
    /// It prices rows, and says where their keys are.
    config: TableConfig,
    /// Set if rows need their numbers once they are split, to find their order again.
    numbering: Option<Arc<Projection>>,
    partitioner: Partitioner,
    state: Mutex<BufferState>,
    idle_spools: Mutex<Vec<PartitionWriter>>,
}

struct Held {
    morsel: Morsel,
    size: Amount,
    _charge: Charge,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    rows: usize,
    /// The memory that the rows take now, and what they will take in a table.
    byte_size: usize,
    cost: usize,
}

struct BufferState {
    /// It has no row of an evicted partition.
    swept: Vec<Held>,
    unswept: Vec<Held>,
    /// How many were taken from `unswept` and are not back.
    sweeping: usize,
    /// Where each partition's rows go. `None` until the first eviction.
    destinations: Option<Arc<[Destination]>>,
    written: PartitionBlocks,
    /// All that is in memory.
    held: Amount,
    max_cost: usize,
    cost_of_all: usize,
    reservation: Reservation,
    is_closed: bool,
}

/// The partitions of a build side that did not all fit.
pub(crate) struct SpilledBuild {
    pub partitioner: Partitioner,
    /// `None` for those that stayed in memory.
    pub piles: Vec<Option<SpilledPartition>>,
}

pub(crate) struct BufferedRows {
    /// In input order.
    pub morsels: Vec<Morsel>,
    pub reservation: Reservation,
    pub spilled: Option<SpilledBuild>,
    /// The memory that all rows would have taken.
    pub cost_of_all: usize,
}

impl BuildBuffer {
    /// It splits the rows at most `max_partitions` ways.
    pub fn new(
        spill: Arc<SpillContext>,
        config: TableConfig,
        numbering: Option<Arc<Projection>>,
        max_partitions: usize,
    ) -> Self {
        let state = BufferState {
            swept: Vec::new(),
            unswept: Vec::new(),
            sweeping: 0,
            destinations: None,
            written: PartitionBlocks::default(),
            held: Amount::default(),
            max_cost: usize::MAX,
            cost_of_all: 0,
            reservation: spill.budget.reservation(),
            is_closed: false,
        };
        let partitioner = Partitioner::new(&spill, config.types.clone(), max_partitions, config.seed, 0);
        Self { spill, config, numbering, partitioner, state: state.into(), idle_spools: Mutex::default() }
    }

    pub fn is_splitting(&self) -> bool {
        self.state.lock().destinations.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Whether [`sweep_next`](Self::sweep_next) has work.
    pub fn is_behind(&self) -> bool {
        !self.state.lock().unswept.is_empty()
    }

    /// Whether it is closed, and what it holds fits.
    pub fn is_complete(&self) -> bool {
        let state = self.state.lock();
        state.is_closed && state.is_swept()
    }

    fn hold(&self, morsel: Morsel) -> Held {
        let (rows, bytes, overhead) = (morsel.rows(), byte_size(&morsel.batch), overhead(&morsel.batch));
        let size =
            Amount { rows, byte_size: bytes + overhead, cost: self.config.cost(rows, bytes) + overhead };
        Held { morsel, size, _charge: self.spill.budget.charge(size.byte_size) }
    }

    /// `go_on` is asked between the steps of a sweep.
    pub fn add(&self, morsel: Morsel, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        self.sweep_all(go_on)?;
        let (held, mut state) = (self.hold(morsel), self.state.lock());
        state.cost_of_all += held.size.cost;
        if let Some(destinations) = state.destinations.clone() {
            drop(state);
            let rest = self.sweep(&held.morsel, &destinations)?;
            state = self.state.lock();
            state.take_back(rest, &destinations);
        } else {
            state.keep(held, true);
        }
        self.evict_as_needed(&mut state)
    }

    /// Evicts until about `bytes` are free, and keeps them free. Returns how many are.
    pub fn reclaim(&self, bytes: usize, go_on: &dyn Fn() -> Result<()>) -> Result<usize> {
        let mut state = self.state.lock();
        let before = state.reservation.bytes();
        if before == 0 || bytes == 0 {
            return Ok(0);
        }
        state.max_cost = state.max_cost.min(before.saturating_sub(bytes));
        self.evict_as_needed(&mut state)?;
        drop(state);
        self.sweep_all(go_on)?;
        self.flush_spools()?;
        Ok(before.saturating_sub(self.state.lock().reservation.bytes()))
    }

    /// Says that no more rows will come. If any must spill, the rest is cut down to `max_cost_if_spilled`.
    pub fn close(&self, max_cost_if_spilled: usize) -> Result<()> {
        self.flush_spools()?;
        let mut state = self.state.lock();
        state.is_closed = true;
        if state.destinations.is_some() || state.fitting_share(&self.spill) < 1.0 {
            state.max_cost = state.max_cost.min(max_cost_if_spilled);
        }
        self.evict_as_needed(&mut state)
    }

    /// Picks partitions to evict. The sweep is left to later calls, which several threads can share.
    fn evict_as_needed(&self, state: &mut BufferState) -> Result<()> {
        let spill = &*self.spill;
        let share = if state.is_swept() { state.fitting_share(spill) } else { 1.0 };
        if share >= 1.0 {
            return Ok(());
        }
        if !spill.store.is_allowed {
            let others = spill.budget.limit() - spill.budget.room() - state.reservation.bytes();
            return Err(does_not_fit(spill, others + state.cost_of_all));
        }
        let can_wait = state.held.byte_size <= state.reservation.bytes() && state.held.cost <= state.max_cost;
        if !state.is_closed && can_wait && share >= MIN_FITTING_SHARE {
            return Ok(());
        }
        let staying = share * if state.is_closed { FILL_WHEN_CLOSED } else { FILL_WHILE_OPEN };
        let batches: Vec<_> = state.swept.iter().map(|held| &held.morsel.batch).collect();
        let rows = victims::sample(spill, &self.partitioner, &self.config, &batches)?;
        let all_here = || vec![Destination::Here; self.partitioner.partitions()];
        let mut destinations = state.destinations.as_deref().map_or_else(all_here, Vec::from);
        victims::evict(&mut destinations, &rows, staying);
        state.destinations = Some(destinations.into());
        state.unswept = std::mem::take(&mut state.swept);
        Ok(())
    }

    fn sweep_all(&self, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        while go_on().and_then(|()| self.sweep_next())? {}
        Ok(())
    }

    /// Sweeps one batch that it held before the last eviction, and says whether there was one.
    pub fn sweep_next(&self) -> Result<bool> {
        let mut state = self.state.lock();
        let (Some(Held { morsel, size, _charge }), Some(destinations)) =
            (state.unswept.pop(), state.destinations.clone())
        else {
            return Ok(false);
        };
        state.sweeping += 1;
        drop(state);
        let rest = self.sweep(&morsel, &destinations)?;
        drop((morsel, _charge));
        let mut state = self.state.lock();
        let Amount { rows, byte_size, cost } = state.held;
        state.held =
            Amount { rows: rows - size.rows, byte_size: byte_size - size.byte_size, cost: cost - size.cost };
        state.sweeping -= 1;
        state.take_back(rest, &destinations);
        if state.is_swept() {
            let needed = state.held.cost.min(state.max_cost.max(state.held.byte_size));
            state.reservation.shrink_to(needed);
        }
        self.evict_as_needed(&mut state).map(|()| true)
    }

    /// Writes out the rows of evicted partitions, and returns a copy of the others.
    fn sweep(&self, morsel: &Morsel, destinations: &[Destination]) -> Result<Option<Held>> {
        let Morsel { batch, first_row } =
            self.numbering.as_ref().map_or(Ok(morsel.clone()), |stored| stored.number(morsel.clone()))?;
        let keys = (self.config.side, &self.config.keys[..]);
        let routed =
            self.partitioner.route(&self.spill, &batch, keys, destinations, Destination::Anywhere)?;
        let mut partition_writer =
            self.idle_spools.lock().pop().unwrap_or_else(|| PartitionWriter::new(&self.spill, 1));
        partition_writer.add(&batch, &routed)?;
        self.idle_spools.lock().push(partition_writer);
        let rest =
            (!routed.here().is_empty()).then(|| copy_rows(&batch, routed.here(), &self.spill.buffer_pool));
        Ok(rest.transpose()?.map(|batch| self.hold(Morsel { batch, first_row })))
    }

    fn flush_spools(&self) -> Result<()> {
        for mut partition_writer in std::mem::take(&mut *self.idle_spools.lock()) {
            let pieces = partition_writer.take_pieces()?;
            self.state.lock().written.append(pieces);
        }
        Ok(())
    }

    /// For an buffer that [`is_complete`](Self::is_complete).
    pub fn finish(self) -> Result<BufferedRows> {
        self.flush_spools()?;
        let BufferState { swept, destinations, mut written, mut reservation, held, cost_of_all, .. } =
            self.state.into_inner();
        reservation.shrink_to(held.cost);
        let spilled = destinations.map(|destinations| {
            let pile = |at: usize| (destinations[at] != Destination::Here).then(|| written.take(at));
            SpilledBuild { partitioner: self.partitioner, piles: (0..destinations.len()).map(pile).collect() }
        });
        let mut morsels: Vec<Morsel> = swept.into_iter().map(|held| held.morsel).collect();
        morsels.sort_by_key(|morsel| morsel.first_row);
        Ok(BufferedRows { morsels, reservation, spilled, cost_of_all })
    }
}

impl BufferState {
    fn is_swept(&self) -> bool {
        self.unswept.is_empty() && self.sweeping == 0
    }

    fn keep(&mut self, held: Held, is_swept: bool) {
        let Amount { rows, byte_size, cost } = held.size;
        self.held = Amount {
            rows: self.held.rows + rows,
            byte_size: self.held.byte_size + byte_size,
            cost: self.held.cost + cost,
        };
        if is_swept { &mut self.swept } else { &mut self.unswept }.push(held);
    }

    /// Keeps what a sweep under `destinations` left. More may have been evicted meanwhile.
    fn take_back(&mut self, rest: Option<Held>, destinations: &Arc<[Destination]>) {
        let is_current = self.destinations.as_ref().is_some_and(|current| Arc::ptr_eq(current, destinations));
        rest.into_iter().for_each(|rest| self.keep(rest, is_current));
    }

    /// How much of what is held can stay in memory: 1 or more if all can, and it is then reserved.
    fn fitting_share(&mut self, spill: &SpillContext) -> f64 {
        let Amount { rows, cost, .. } = self.held;
        let _ = self.reservation.try_grow(cost.min(self.max_cost).saturating_sub(self.reservation.bytes()));
        let share = |room: usize, need: usize| if room >= need { 1.0 } else { room as f64 / need as f64 };
        let by_rows = share(spill.max_table_rows(), rows);
        share(self.reservation.bytes().min(self.max_cost), cost).min(by_rows)
    }
}
