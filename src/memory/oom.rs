//! Turns a failed allocation into an error, where Rust would abort.
//!
//! Large buffers are allocated with [`fallibly`], and simply fail. For all other allocations, the C libraries
//! have a global allocator that falls back on an [`EmergencyReserve`] and calls [`on_failure`]. The thread then
//! goes on to its next [`check`], which ends its join. A program with another global allocator never calls
//! `on_failure`, and pays one thread-local read for each check.

use std::cell::{Cell, OnceCell};
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::{MIB, cpus, show_size};
use crate::error::contain;
use crate::{Error, ErrorKind, Result};

/// What a thread may allocate between two checks: a few copies of the largest morsel.
const HEADROOM_PER_THREAD: usize = 16 * MIB;

/// Memory for the allocations that the program's allocator refuses.
pub trait EmergencyReserve: Sync {
    /// Keeps room for `bytes` more, if it can. The result names that room.
    fn grow(&self, bytes: usize) -> Option<usize>;

    /// Undoes the `grow` of `bytes` that returned `id`.
    fn shrink(&self, id: usize, bytes: usize);
}

static RESERVE: OnceLock<&dyn EmergencyReserve> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    Off,
    On,
    /// An allocation has failed since the outermost [`watch`] began.
    Failed,
}

thread_local! {
    // The allocator reads these two, so they have no destructor: registering one allocates.
    static WATCH: Cell<Watch> = const { Cell::new(Watch::Off) };
    static IS_FALLIBLE: Cell<bool> = const { Cell::new(false) };
    static THREAD_HEADROOM: OnceCell<Headroom> = const { OnceCell::new() };
}

/// Names the reserve that the global allocator draws on. Only the first call counts.
pub fn install(reserve: &'static dyn EmergencyReserve) {
    RESERVE.get_or_init(|| reserve);
}

pub(crate) fn is_installed() -> bool {
    RESERVE.get().is_some()
}

/// Notes that an allocation has failed on this thread, and says whether the reserve must serve it.
pub fn on_failure() -> bool {
    if !IS_FALLIBLE.get() && WATCH.get() == Watch::On {
        WATCH.set(Watch::Failed);
    }
    !IS_FALLIBLE.get()
}

/// Fails if an allocation has failed in the work that this thread is watching.
#[inline]
pub(crate) fn check() -> Result<()> {
    if WATCH.get() == Watch::Failed { Err(failure()) } else { Ok(()) }
}

#[cold]
fn failure() -> Error {
    Error::new(ErrorKind::Memory, "an allocation failed; set a lower memory_limit")
}

/// Runs `work`, which fails if it panics or if any of its allocations fails.
pub(crate) fn watch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_outermost = begin_watch()?;
    // A result is dropped while the failure is still on record, so that what it belongs to fails too.
    let result = contain(|| work().and_then(|value| check().map(|()| value)));
    let result = result.map_err(|error| check().err().unwrap_or(error));
    if is_outermost {
        WATCH.set(Watch::Off);
    }
    result
}

fn begin_watch() -> Result<bool> {
    if WATCH.get() != Watch::Off {
        return Ok(false);
    }
    if is_installed() && THREAD_HEADROOM.try_with(|held| held.get().is_none()) == Ok(true) {
        Headroom::for_thread()?.keep_until_thread_ends();
    }
    WATCH.set(Watch::On);
    Ok(true)
}

/// Runs `allocate`, which asks for `bytes`, and must expect every allocation that it makes to fail.
pub(crate) fn fallibly<T>(bytes: usize, allocate: impl FnOnce() -> Option<T>) -> Result<T> {
    check()?;
    IS_FALLIBLE.set(true);
    let allocated = allocate();
    IS_FALLIBLE.set(false);
    allocated.ok_or_else(|| refusal(bytes))
}

/// As [`Vec::reserve`], for a vector whose size follows the data.
pub(crate) fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = vector.len().saturating_add(more).saturating_mul(size_of::<T>());
    fallibly(bytes, || vector.try_reserve(more).ok())
}

pub(super) fn refusal(bytes: usize) -> Error {
    let message = format!("an allocation of {} failed; set a lower memory_limit", show_size(bytes));
    Error::new(ErrorKind::Memory, message)
}

/// Room in the reserve, until it is dropped. It takes address space, but no memory.
#[derive(Debug)]
pub(crate) struct Headroom {
    id: Option<usize>,
    bytes: usize,
}

impl Headroom {
    fn new(bytes: usize) -> Result<Self> {
        let id = RESERVE.get().map(|reserve| reserve.grow(bytes).ok_or_else(|| refusal(bytes)));
        Ok(Self { id: id.transpose()?, bytes })
    }

    pub fn for_thread() -> Result<Self> {
        Self::new(HEADROOM_PER_THREAD)
    }

    /// For code that copies `bytes` and cannot report a failed allocation, as Arrow's kernels cannot.
    pub fn for_copy(bytes: usize) -> Result<Self> {
        // A buffer that doubles holds its old bytes and the new ones at once.
        match bytes.saturating_mul(3) {
            peak if peak <= HEADROOM_PER_THREAD => Ok(Self { id: None, bytes: 0 }),
            peak => Self::new(peak),
        }
    }

    pub fn keep_until_thread_ends(self) {
        THREAD_HEADROOM.with(|held| drop(held.set(self)));
    }
}

impl Drop for Headroom {
    fn drop(&mut self) {
        if let (Some(id), Some(reserve)) = (self.id, RESERVE.get()) {
            reserve.shrink(id, self.bytes);
        }
    }
}

/// Headroom for the largest rows of an input, which no morsel size bounds, while a join may still work on them.
#[derive(Debug, Default)]
pub(crate) struct LargeRows(Mutex<Vec<Headroom>>);

impl LargeRows {
    /// A key may be converted, encoded and stored between two checks, each time in a buffer that doubles.
    const COPIES: usize = 6;
    /// A thread's own headroom covers smaller rows.
    pub const MIN_BYTES: usize = HEADROOM_PER_THREAD / Self::COPIES;

    /// Notes a row of `bytes`. Each CPU may work on one such row at a time.
    pub fn add(&self, bytes: usize) -> Result<()> {
        if bytes < Self::MIN_BYTES {
            return Ok(());
        }
        let (mut largest, peak) = (self.0.lock(), bytes.saturating_mul(Self::COPIES));
        let rank = largest.partition_point(|headroom| headroom.bytes >= peak);
        if rank < cpus() {
            largest.insert(rank, Headroom::new(peak)?);
            largest.truncate(cpus());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_ends_the_outermost_watch_and_no_later_one() {
        let outer = watch(|| {
            assert!(watch(|| Ok(on_failure())).is_err());
            Ok(())
        });
        assert_eq!(outer.unwrap_err().kind(), ErrorKind::Memory);
        assert!(on_failure() && watch(check).is_ok());
    }

    #[test]
    fn a_fallible_allocation_does_not_draw_on_the_reserve() {
        assert!(!watch(|| fallibly(1, || Some(on_failure()))).unwrap());
        assert_eq!(reserve(&mut Vec::<u64>::new(), usize::MAX).unwrap_err().kind(), ErrorKind::Memory);
    }
}
