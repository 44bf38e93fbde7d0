//! Two ledgers: what a join has reserved, which decides when it spills, and what it really uses.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{MIB, machine};

/// A host's memory accounting. Keyweld reserves before it allocates, from any thread.
pub trait MemoryPool: std::fmt::Debug + Send + Sync {
    /// Asks for `bytes` more. A refusal makes the join spill. It must not block or call into the join.
    fn try_reserve(&self, bytes: usize) -> bool;

    /// Gives back `bytes` that were reserved.
    fn release(&self, bytes: usize);
}

/// A level that goes up and down, and the highest that it has been.
#[derive(Debug, Default)]
pub(crate) struct Gauge {
    level: AtomicUsize,
    peak: AtomicUsize,
}

impl Gauge {
    pub const fn new() -> Self {
        Self { level: AtomicUsize::new(0), peak: AtomicUsize::new(0) }
    }

    /// Adds `bytes`, unless that would pass `limit`.
    pub fn try_add(&self, bytes: usize, limit: usize) -> bool {
        let within = |level: usize| level.checked_add(bytes).filter(|&sum| sum <= limit);
        let before = self.level.fetch_update(Relaxed, Relaxed, within);
        before.map(|before| self.peak.fetch_max(before + bytes, Relaxed)).is_ok()
    }

    pub fn remove(&self, bytes: usize) {
        self.level.fetch_sub(bytes, Relaxed);
    }

    pub fn level(&self) -> usize {
        self.level.load(Relaxed)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }
}

/// What is reserved by all the joins that have neither a limit nor a host's pool.
static SHARED: Gauge = Gauge::new();

/// Who else must grant a reservation.
#[derive(Debug)]
enum ParentPool {
    None,
    Process,
    Host(Arc<dyn MemoryPool>),
}

/// One memory limit.
#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    parent: ParentPool,
    reserved: Gauge,
    used: Gauge,
}

impl Budget {
    pub fn new(limit: Option<usize>, host: Option<Arc<dyn MemoryPool>>) -> Arc<Self> {
        let own = if limit.is_some() { ParentPool::None } else { ParentPool::Process };
        let parent = host.map_or(own, ParentPool::Host);
        let limit = limit.unwrap_or_else(machine::shared_budget);
        Arc::new(Self { limit, parent, reserved: Gauge::new(), used: Gauge::new() })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// What is not reserved yet. The parent pool may still refuse it.
    pub fn room(&self) -> usize {
        self.limit - self.reserved.level()
    }

    pub fn peak(&self) -> usize {
        self.used.peak()
    }

    pub fn has_host(&self) -> bool {
        matches!(self.parent, ParentPool::Host(_))
    }

    /// Rounding blocks up to huge pages would waste too much of a small limit.
    pub(super) fn affords_huge_pages(&self) -> bool {
        self.limit >= 128 * MIB
    }

    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    /// Reserves `wish`, or else the largest half, quarter and so on of it that is at least `min`.
    pub fn reserve_up_to(self: &Arc<Self>, wish: usize, min: usize) -> Reservation {
        let mut reservation = self.reservation();
        let mut bytes = wish;
        while !reservation.try_grow(bytes) && bytes > min {
            bytes = (bytes / 2).max(min);
        }
        reservation
    }

    /// Records `bytes` as in use. Some reservation must cover them.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.try_add(bytes, usize::MAX);
        Charge { budget: self.clone(), bytes }
    }
}

/// Reserved bytes, given back on drop.
#[derive(Debug)]
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[must_use]
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let budget = &self.budget;
        if bytes == 0 || !budget.reserved.try_add(bytes, budget.limit) {
            return bytes == 0;
        }
        let granted = match &budget.parent {
            ParentPool::None => true,
            ParentPool::Process => SHARED.try_add(bytes, budget.limit),
            ParentPool::Host(pool) => pool.try_reserve(bytes),
        };
        if granted {
            self.bytes += bytes;
        } else {
            budget.reserved.remove(bytes);
        }
        granted
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.split(self.bytes.saturating_sub(bytes)));
    }

    pub fn merge(&mut self, mut other: Self) {
        debug_assert!(Arc::ptr_eq(&self.budget, &other.budget));
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Moves up to `bytes` into a reservation of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { budget: self.budget.clone(), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.budget.reserved.remove(self.bytes);
            match &self.budget.parent {
                ParentPool::None => {}
                ParentPool::Process => SHARED.remove(self.bytes),
                ParentPool::Host(pool) => pool.release(self.bytes),
            }
        }
    }
}

/// Bytes in use, until it is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.remove(self.bytes);
    }
}
