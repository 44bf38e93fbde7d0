//! Takes in the build side. It keeps batches as they are while they fit, so that a join that fits pays
//! nothing. At the first refusal it splits them into partitions, and from then on evicts one at a time.

use std::sync::Arc;

use arrow_array::UInt32Array;
use parking_lot::Mutex;

use super::codec::copy_rows;
use super::pile::does_not_fit;
use super::{Destination, Piece, Pile, Router, Sink, Space};
use crate::Result;
use crate::batches::{Coalescer, Morsel, Size, overhead, rebuild, weight};
use crate::memory::{Charge, Reservation};
use crate::spec::Stored;
use crate::table::{MOST_ROWS, Request};

pub(crate) struct Intake {
    space: Arc<Space>,
    /// It prices rows, and says where their keys are.
    request: Request,
    /// Set if rows need their numbers once they are split, to find their order again.
    numbering: Option<Arc<Stored>>,
    router: Router,
    state: Mutex<State>,
    idle_sinks: Mutex<Vec<Sink>>,
}

struct Held {
    morsel: Morsel,
    cost: usize,
    _charge: Charge,
}

#[derive(Default)]
struct Partition {
    held: Vec<Held>,
    cost: usize,
    is_evicted: bool,
    written: Vec<Piece>,
}

struct State {
    /// Not split yet.
    whole: Vec<Held>,
    /// Empty until the first refusal.
    partitions: Vec<Partition>,
    /// Of all that is held.
    rows: usize,
    cost: usize,
    most_cost: usize,
    cost_of_all: usize,
    reservation: Reservation,
}

/// The partitions of a build side that did not all fit.
pub(crate) struct Spilled {
    pub router: Router,
    /// `None` for those that stayed in memory.
    pub piles: Vec<Option<Pile>>,
}

pub(crate) struct Admitted {
    /// In input order within each partition.
    pub morsels: Vec<Morsel>,
    pub reservation: Reservation,
    pub spilled: Option<Spilled>,
    /// The memory that all rows would have taken.
    pub cost_of_all: usize,
}

impl Intake {
    /// What stays in memory costs at most `most_cost`.
    pub fn new(
        space: Arc<Space>,
        request: Request,
        numbering: Option<Arc<Stored>>,
        most_cost: usize,
    ) -> Self {
        let reservation = space.budget.reservation();
        let state = State {
            whole: Vec::new(),
            partitions: Vec::new(),
            rows: 0,
            cost: 0,
            most_cost,
            cost_of_all: 0,
            reservation,
        };
        let router = Router::new(&space, request.types.clone(), usize::MAX, request.seed, 0);
        Self { space, request, numbering, router, state: state.into(), idle_sinks: Mutex::default() }
    }

    pub fn is_splitting(&self) -> bool {
        !self.state.lock().partitions.is_empty()
    }

    fn hold(&self, morsel: Morsel) -> Held {
        let (weight, overhead) = (weight(&morsel.batch), overhead(&morsel.batch));
        Held {
            cost: self.request.cost(morsel.rows(), weight) + overhead,
            _charge: self.space.budget.charge(weight + overhead),
            morsel,
        }
    }

    /// `go_on` is asked between steps of the long work that the first refusal brings.
    pub fn add(&self, morsel: Morsel, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let held = self.hold(morsel);
        let mut state = self.state.lock();
        state.cost_of_all += held.cost;
        if state.partitions.is_empty() {
            if !state.fits(held.cost, held.morsel.rows(), &self.space) {
                if !self.space.store.is_allowed {
                    let others =
                        self.space.budget.limit() - self.space.budget.room() - state.reservation.bytes();
                    return Err(does_not_fit(&self.space, others + state.cost_of_all));
                }
                // The splitting is left to later calls, which several threads can share.
                state.partitions.resize_with(self.router.partitions(), Partition::default);
            }
            state.count_in(&held);
            state.whole.push(held);
            return Ok(());
        }
        drop(state);
        self.split_whole(go_on)?;
        self.split(&held.morsel)
    }

    /// Evicts until about `bytes` are free, and keeps them free. Returns how many are.
    pub fn reclaim(&self, bytes: usize, go_on: &dyn Fn() -> Result<()>) -> Result<usize> {
        let mut state = self.state.lock();
        let before = state.reservation.bytes();
        if before == 0 || bytes == 0 {
            return Ok(0);
        }
        state.most_cost = state.most_cost.min(before.saturating_sub(bytes));
        drop(state);
        self.split_whole(go_on)?;
        self.evict_as_needed(go_on)?;
        Ok(before.saturating_sub(self.state.lock().reservation.bytes()))
    }

    fn split_whole(&self, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        self.state.lock().partitions.resize_with(self.router.partitions(), Partition::default);
        while go_on().and_then(|()| self.split_next())? {}
        Ok(())
    }

    /// Whether batches from before the first refusal are still to be split.
    pub fn is_behind(&self) -> bool {
        self.state.lock().is_behind()
    }

    /// Splits one such batch, and says whether there was one.
    pub fn split_next(&self) -> Result<bool> {
        let mut state = self.state.lock();
        let is_behind = state.is_behind();
        let Some(held) = state.whole.pop_if(|_| is_behind) else { return Ok(false) };
        state.count_out(&held);
        drop(state);
        self.split(&held.morsel).map(|()| true)
    }

    fn split(&self, morsel: &Morsel) -> Result<()> {
        let Morsel { batch, first_row } =
            self.numbering.as_ref().map_or(Ok(morsel.clone()), |stored| stored.number(morsel.clone()))?;
        let keys = (self.request.side, &self.request.keys[..]);
        let routed =
            self.router.route(&self.space, &batch, keys, &self.router.identity(), Destination::Anywhere)?;
        let state = self.state.lock();
        let (evicted, resident): (Vec<_>, Vec<_>) =
            routed.filled().partition(|&at| state.partitions[at].is_evicted);
        drop(state);
        let written = self.with_sink(|sink| routed.write(&batch, evicted.into_iter(), sink))?;
        let copies = resident.into_iter().map(|partition| {
            let rows = UInt32Array::from(routed.of(partition).to_vec());
            let batch = rebuild(&batch, rows.len(), |index| copy_rows(batch.column(index), &rows))?;
            Ok((partition, self.hold(Morsel { batch, first_row })))
        });
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let mut state = self.state.lock();
        written.into_iter().for_each(|(partition, piece)| state.partitions[partition].written.push(piece));
        for (partition, held) in copies {
            state.count_in(&held);
            state.partitions[partition].cost += held.cost;
            state.partitions[partition].held.push(held);
        }
        drop(state);
        self.evict_as_needed(&|| Ok(()))
    }

    fn evict_as_needed(&self, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        loop {
            let Some((partition, held)) = self.state.lock().next_victim(&self.space) else { return Ok(()) };
            let (mut coalescer, mut morsels, mut next_row) = (Coalescer::default(), Vec::new(), 0);
            let enough = Size { rows: self.space.morsel.rows, bytes: self.space.morsel.bytes / 4 };
            let (mut held, mut pieces) = (held.into_iter().peekable(), Vec::new());
            while let Some(Held { morsel: Morsel { batch, .. }, .. }) = held.next() {
                go_on()?;
                let first_row = std::mem::replace(&mut next_row, 0);
                next_row = first_row + batch.num_rows() as u64;
                coalescer.feed(Morsel { batch, first_row }, enough, &mut morsels)?;
                if held.peek().is_none() {
                    coalescer.flush(&mut morsels)?;
                }
                for morsel in morsels.drain(..) {
                    pieces.push(self.with_sink(|sink| sink.write(&morsel.batch))?);
                }
            }
            self.state.lock().partitions[partition].written.extend(pieces);
        }
    }

    fn with_sink<T>(&self, write: impl FnOnce(&mut Sink) -> T) -> T {
        let mut sink = self.idle_sinks.lock().pop().unwrap_or_else(|| Sink::new(&self.space));
        let outcome = write(&mut sink);
        self.idle_sinks.lock().push(sink);
        outcome
    }

    /// If anything has spilled, what stays in memory is first cut down to `most_cost_if_spilled`.
    pub fn finish(self, most_cost_if_spilled: usize, go_on: &dyn Fn() -> Result<()>) -> Result<Admitted> {
        if self.is_splitting() {
            self.split_whole(go_on)?;
            let mut state = self.state.lock();
            state.most_cost = state.most_cost.min(most_cost_if_spilled);
            drop(state);
            self.evict_as_needed(go_on)?;
        }
        let State { whole: mut held, partitions, mut reservation, cost, cost_of_all, .. } =
            self.state.into_inner();
        reservation.shrink_to(cost);
        let piles = partitions.into_iter().map(|partition| {
            held.extend(partition.held);
            partition.is_evicted.then(|| partition.written.into_iter().collect())
        });
        let piles: Vec<_> = piles.collect();
        let mut morsels: Vec<Morsel> = held.into_iter().map(|held| held.morsel).collect();
        morsels.sort_by_key(|morsel| morsel.first_row);
        let spilled = (!piles.is_empty()).then_some(Spilled { router: self.router, piles });
        Ok(Admitted { morsels, reservation, spilled, cost_of_all })
    }
}

impl State {
    fn is_behind(&self) -> bool {
        !self.partitions.is_empty() && !self.whole.is_empty()
    }

    fn count_in(&mut self, held: &Held) {
        (self.rows, self.cost) = (self.rows + held.morsel.rows(), self.cost + held.cost);
    }

    fn count_out(&mut self, held: &Held) {
        (self.rows, self.cost) = (self.rows - held.morsel.rows(), self.cost - held.cost);
    }

    /// Whether what is held, and this much more, can stay in memory. If so, it is reserved.
    fn fits(&mut self, cost: usize, rows: usize, space: &Space) -> bool {
        let (cost, rows) = (self.cost + cost, self.rows + rows);
        let lacking = cost.saturating_sub(self.reservation.bytes());
        rows <= space.table_rows.unwrap_or(MOST_ROWS)
            && cost <= self.most_cost
            && self.reservation.try_grow(lacking)
    }

    /// Rows to write out: those that reached a partition as it was evicted, or else the largest one's.
    fn next_victim(&mut self, space: &Space) -> Option<(usize, Vec<Held>)> {
        let late =
            self.partitions.iter().position(|partition| partition.is_evicted && !partition.held.is_empty());
        // Until all batches are split, partitions are small, and evicting them would free little.
        // But splitting many columns many ways takes more memory than it frees, and then eviction cannot wait.
        let has_swollen = self.cost > self.reservation.bytes() / 16 * 17 + space.morsel.bytes;
        let victim = late.or_else(|| {
            let must_evict = (self.whole.is_empty() || has_swollen) && !self.fits(0, 0, space);
            (0..self.partitions.len()).max_by_key(|&at| self.partitions[at].cost).filter(|_| must_evict)
        })?;
        let partition = &mut self.partitions[victim];
        (partition.is_evicted, partition.cost) = (true, 0);
        let held = std::mem::take(&mut partition.held);
        held.iter().for_each(|held| self.count_out(held));
        if self.whole.is_empty() {
            self.reservation.shrink_to(self.cost);
        }
        Some((victim, held))
    }
}
