//! A join's working memory: what its threads need for batches in flight, apart from the table.
//!
//! It starts small and grows with the data that the join sees, so a join of ten rows reserves next to nothing.
//! Morsels and output batches are sized by what has been granted.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::{Budget, BufferPool, KIB, MIB, Reservation, show_size};
use crate::{Error, ErrorKind, Result};

/// A thread's working memory, in morsels: three of input, one each for partitioning, for the output in the
/// making and for the buffer pool, and two of output that waits for the reader.
const MORSELS_PER_THREAD: usize = 8;
const BYTES_PER_THREAD: usize = 32 * MIB;
/// A host has many operators to share its pool among.
const HOSTED_BYTES_PER_THREAD: usize = 8 * MIB;
/// With less, a thread's morsels are too small to be worth its scratch.
const MIN_BYTES_PER_THREAD: usize = 2 * MIB;
const MAX_MORSEL_BYTES: usize = 48 * MIB;
const MIN_BYTES: usize = 256 * KIB;

pub(crate) struct WorkingMemory {
    budget: Arc<Budget>,
    pub pool: Arc<BufferPool>,
    /// How many threads it has room for once it is fully grown.
    pub threads: usize,
    min_bytes_per_thread: usize,
    /// What it would take under a limit that is no obstacle.
    unlimited_bytes: usize,
    /// The most that it grows to, and what the data so far calls for.
    ceiling: AtomicUsize,
    demand: AtomicUsize,
    /// The bytes of `reservation`, for reading without the lock.
    granted: AtomicUsize,
    reservation: Mutex<Reservation>,
    /// For rows that are larger than a morsel.
    extra: Mutex<Reservation>,
    /// For very many columns: the plan, the table's layout and the batches in the making have something for each.
    /// With how much of it a table has borrowed.
    for_columns: Mutex<(Reservation, usize)>,
}

impl WorkingMemory {
    /// `batch_overhead` is what one of the join's batches takes before it has any rows.
    pub fn new(budget: &Arc<Budget>, threads: usize, batch_overhead: usize) -> Result<Self> {
        // Wider rows get larger morsels. Otherwise both their number and their overhead would grow with the columns.
        let for_wide_rows = MORSELS_PER_THREAD * (16 * batch_overhead).min(MAX_MORSEL_BYTES);
        let per_thread =
            if budget.has_host() { HOSTED_BYTES_PER_THREAD } else { BYTES_PER_THREAD.max(for_wide_rows) };
        // With thousands of columns, small morsels would be little but overhead.
        let min_bytes_per_thread = MIN_BYTES_PER_THREAD.max(2 * MORSELS_PER_THREAD * batch_overhead);
        let unlimited_bytes = threads * per_thread.max(min_bytes_per_thread);
        let ceiling = unlimited_bytes.min(budget.limit() / 4).max(MIN_BYTES);
        let mut reservation = budget.reservation();
        // A join never waits for other joins to give memory back: with none left, it runs on the minimum anyway.
        if !reservation.try_grow(MIN_BYTES) && budget.has_host() {
            let needed = show_size(MIN_BYTES);
            let message = format!("the host's memory pool refused the {needed} that a join needs to start");
            return Err(Error::new(ErrorKind::Memory, message));
        }
        let for_columns =
            budget.reserve_up_to(if batch_overhead > MIN_BYTES / 8 { 2 * batch_overhead } else { 0 }, 0);
        Ok(Self {
            budget: budget.clone(),
            pool: BufferPool::new(budget.clone()),
            threads: threads.min(ceiling / min_bytes_per_thread).max(1),
            min_bytes_per_thread,
            unlimited_bytes,
            ceiling: ceiling.into(),
            demand: MIN_BYTES.into(),
            granted: MIN_BYTES.into(),
            reservation: reservation.into(),
            extra: budget.reservation().into(),
            for_columns: (for_columns, 0).into(),
        })
    }

    /// How many threads the memory granted so far has room for.
    pub fn active_threads(&self) -> usize {
        (self.granted.load(Relaxed) / self.min_bytes_per_thread).clamp(1, self.threads)
    }

    /// The most bytes in a morsel or an output batch.
    pub fn morsel_bytes(&self) -> usize {
        self.granted.load(Relaxed) / self.active_threads() / MORSELS_PER_THREAD
    }

    /// Whether more data would make it ask for more.
    pub fn can_grow(&self) -> bool {
        self.granted.load(Relaxed) < self.ceiling.load(Relaxed)
    }

    /// Notes that `bytes` more have come in or gone out, and reserves what that calls for if it can.
    pub fn grow_for(&self, bytes: usize) {
        let ceiling = self.ceiling.load(Relaxed);
        // A small join is fastest in few morsels. A host's pool is spared that room.
        let headroom = if self.budget.has_host() { 2 } else { 16 };
        let more = bytes.saturating_mul(headroom * MORSELS_PER_THREAD).min(ceiling);
        let demand = (self.demand.fetch_add(more, Relaxed) + more).min(ceiling);
        // It at least doubles, so that a host's pool is asked only a few times.
        if demand < ceiling.min(2 * self.granted.load(Relaxed)) {
            return;
        }
        let mut reservation = self.reservation.lock();
        let wish = demand.saturating_sub(reservation.bytes());
        reservation.merge(self.budget.reserve_up_to(wish, wish.min(MIN_BYTES)));
        self.resized(&reservation);
        // After a refusal it asks again only when as much more data has come as would double it.
        self.demand.store(self.granted.load(Relaxed), Relaxed);
    }

    fn resized(&self, reservation: &Reservation) {
        self.granted.store(reservation.bytes().max(MIN_BYTES), Relaxed);
        self.pool.set_cap(reservation.bytes() / 4);
    }

    /// Makes room for a row of `bytes` that is larger than a morsel, where it can. Each such row adds only a
    /// little, so that a lone one does not push a table out.
    pub fn allow_for_row(&self, bytes: usize) {
        if bytes > self.morsel_bytes() {
            let wish = (self.threads * MORSELS_PER_THREAD * bytes).min(self.budget.limit() / 4 * 3);
            let mut extra = self.extra.lock();
            let more = wish.saturating_sub(self.granted.load(Relaxed) + extra.bytes()).min(2 * bytes);
            let _ = extra.try_grow(more);
        }
    }

    /// Moves `bytes` of what very many columns have reserved to `table`, up to half of it in all. It is for a table
    /// that would otherwise just fail to fit, since spilling takes several times more for each column.
    pub fn lend(&self, bytes: usize, table: &mut Reservation) {
        let (for_columns, lent) = &mut *self.for_columns.lock();
        if *lent + 2 * bytes <= for_columns.bytes() {
            *lent += bytes;
            table.merge(for_columns.split(bytes));
        }
    }

    /// Takes back what was lent to a table that spills after all.
    pub fn recall(&self, table: &mut Reservation) {
        let (for_columns, lent) = &mut *self.for_columns.lock();
        for_columns.merge(table.split(std::mem::take(lent)));
    }

    /// What [`give_back`](Self::give_back) could give: all but what its threads need at the least.
    pub fn spare_bytes(&self) -> usize {
        self.reservation.lock().bytes().saturating_sub(self.active_threads() * self.min_bytes_per_thread)
    }

    /// Gives up to `bytes` back for good, which makes morsels smaller. Returns how many it gave.
    pub fn give_back(&self, bytes: usize) -> usize {
        let (spare, mut reservation) = (self.spare_bytes(), self.reservation.lock());
        let freed = reservation.split(bytes.min(spare)).bytes();
        if freed > 0 {
            self.ceiling.store(reservation.bytes(), Relaxed);
            self.resized(&reservation);
        }
        freed
    }

    /// Gives all of it back, for a reusable table that is complete: each of its probes has its own.
    pub fn release(&self) {
        self.reservation.lock().shrink_to(0);
        self.extra.lock().shrink_to(0);
        self.for_columns.lock().0.shrink_to(0);
        self.pool.set_cap(0);
    }

    /// The least memory limit that has room for it beside a table of `table_bytes`.
    pub fn limit_for(&self, table_bytes: usize) -> usize {
        let (for_columns, lent) = &*self.for_columns.lock();
        let others = table_bytes + self.extra.lock().bytes() + for_columns.bytes() + lent;
        others + (others / 3).clamp(MIN_BYTES, self.unlimited_bytes) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_with_the_data_up_to_a_quarter_of_the_limit() {
        let budget = Budget::new(Some(64 * MIB), None);
        let (working, reserved) = (WorkingMemory::new(&budget, 64, 0).unwrap(), || 64 * MIB - budget.room());
        working.grow_for(100);
        assert_eq!((reserved(), working.active_threads(), working.threads), (MIN_BYTES, 1, 8));
        working.grow_for(100 * MIB);
        assert_eq!((reserved(), working.active_threads(), working.morsel_bytes()), (16 * MIB, 8, 256 * KIB));
    }

    #[test]
    fn what_it_gives_back_stays_free() {
        let budget = Budget::new(Some(1024 * MIB), None);
        let working = WorkingMemory::new(&budget, 1, 0).unwrap();
        working.grow_for(100 * MIB);
        assert_eq!([working.give_back(MIB), working.give_back(usize::MAX)], [MIB, 29 * MIB]);
        working.grow_for(100 * MIB);
        assert_eq!(budget.room(), 1022 * MIB);
    }
}
