//! Cache-aligned memory, on huge pages when it is large.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use bytemuck::Pod;
use memmap2::MmapRaw;

use super::slab::{self, HUGE_PAGE, Slab, SlabPart};
use super::{Budget, Charge, KIB, MIB, oom};
use crate::Result;

const CACHE_LINE: usize = 64;
/// Below this, the allocator's warm memory beats a fresh huge page that the kernel must clear.
const MIN_MAPPED_BYTES: usize = MIB + 1;
/// Under a low limit smaller blocks are mapped too, as the allocator may keep what is freed.
const MIN_MAPPED_BYTES_UNDER_LOW_LIMIT: usize = 128 * KIB;

static MAY_MAP: AtomicBool = AtomicBool::new(true);

#[expect(dead_code, reason = "each variant only owns the memory")]
enum Backing {
    Heap(Vec<u8>),
    Mapping(MmapRaw),
    Slab(SlabPart),
}

/// Bytes that start as zeros, aligned to a cache line.
pub(crate) struct Block {
    /// `len` initialised bytes from here on lie in `_backing`, and no other block has them.
    start: NonNull<u8>,
    len: usize,
    charge: Option<Charge>,
    _backing: Backing,
}

// SAFETY: a block owns its bytes, like a `Vec<u8>`.
unsafe impl Send for Block {}
// SAFETY: safe code only reads a shared block, or uses it as `Atomics`. Other writes go through `part` or
// the pointer from `raw`, and the `unsafe` code that makes them keeps other threads off those bytes.
unsafe impl Sync for Block {}

impl Block {
    /// From now on every block comes from the global allocator, so that a host's allocator sees them all.
    pub fn stop_mapping() {
        MAY_MAP.store(false, Relaxed);
    }

    pub fn zeroed(budget: &Arc<Budget>, len: usize) -> Result<Self> {
        // Rounding up cannot overflow below this.
        if len > isize::MAX as usize {
            return Err(oom::refusal(len));
        }
        let huge = budget.affords_huge_pages();
        let min_mapped = if huge { MIN_MAPPED_BYTES } else { MIN_MAPPED_BYTES_UNDER_LOW_LIMIT };
        let mapped = len >= min_mapped && MAY_MAP.load(Relaxed);
        let size = if mapped && huge { len.next_multiple_of(HUGE_PAGE) } else { len };
        let mut block = if mapped { Self::map(len, size) } else { Self::uncharged(len) }?;
        block.charge = Some(budget.charge(size));
        Ok(block)
    }

    /// A block of at least `len` bytes, which are at most a huge page.
    pub(super) fn from_slab(budget: &Arc<Budget>, slab: &mut Slab, len: usize) -> Result<Self> {
        if !MAY_MAP.load(Relaxed) {
            return Self::zeroed(budget, len);
        }
        let part = slab.take(len).ok_or_else(|| oom::refusal(len))?;
        let mut block = Self::new(part.start(), part.len(), Backing::Slab(part));
        block.charge = Some(budget.charge(block.len));
        Ok(block)
    }

    /// A block from the allocator. The caller answers for its bytes in the budget.
    pub(super) fn uncharged(len: usize) -> Result<Self> {
        let padded = len.saturating_add(CACHE_LINE);
        let mut bytes: Vec<u8> = oom::fallibly(len, || bytemuck::try_zeroed_vec(padded).ok())?;
        let start = bytes.as_mut_ptr();
        Ok(Self::new(start.wrapping_add(start.align_offset(CACHE_LINE)), len, Backing::Heap(bytes)))
    }

    /// The first `len` of `size` mapped bytes.
    fn map(len: usize, size: usize) -> Result<Self> {
        let (mapping, offset) = slab::map(size).ok_or_else(|| oom::refusal(len))?;
        Ok(Self::new(mapping.as_mut_ptr().wrapping_add(offset), len, Backing::Mapping(mapping)))
    }

    fn new(start: *mut u8, len: usize, backing: Backing) -> Self {
        debug_assert!(start.addr().is_multiple_of(CACHE_LINE));
        let start = NonNull::new(start).expect("allocated memory has an address");
        Self { start, len, charge: None, _backing: backing }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes, for tasks that write to scattered rows of one block. The rule of [`Self::part`] holds for them.
    pub fn raw(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start.as_ptr(), self.len)
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub(super) fn set_charge(&mut self, charge: Option<Charge>) {
        self.charge = charge;
    }

    /// The block as whole values of `T`.
    pub fn values<T: Pod>(&self) -> &[T] {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        // SAFETY: the bytes are initialised, aligned and owned by `self`, and any bytes are a `T`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len / size_of::<T>()) }
    }

    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        // SAFETY: `&mut self` rules out any other access.
        unsafe { self.part(0..self.len / size_of::<T>()) }
    }

    /// Some values of a block that several tasks fill at once.
    ///
    /// # Safety
    /// While the result lives, nothing else may read or write `range`, nor call `values`.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn part<T: Pod>(&self, range: Range<usize>) -> &mut [T] {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        assert!(range.start <= range.end && range.end <= self.len / size_of::<T>());
        // SAFETY: the range is inside the block, and the caller has it to itself.
        unsafe {
            std::slice::from_raw_parts_mut(self.start.as_ptr().cast::<T>().add(range.start), range.len())
        }
    }
}

/// An atomic integer.
///
/// # Safety
/// Any bytes are a value of the type, and its alignment is at most a cache line.
pub(crate) unsafe trait Atomic: Sync {}
// SAFETY: it has the bytes of a `u8`, and its size is its alignment.
unsafe impl Atomic for AtomicU8 {}
// SAFETY: it has the bytes of a `u32`, and its size is its alignment.
unsafe impl Atomic for AtomicU32 {}
// SAFETY: it has the bytes of a `u64`, and its size is its alignment.
unsafe impl Atomic for AtomicU64 {}

/// A block of counters or flags that start at zero.
pub(crate) struct Atomics<T>(Block, std::marker::PhantomData<T>);

impl<T: Atomic> Atomics<T> {
    pub fn zeroed(budget: &Arc<Budget>, count: usize) -> Result<Self> {
        Ok(Self(Block::zeroed(budget, count.saturating_mul(size_of::<T>()))?, std::marker::PhantomData))
    }
}

impl<T: Atomic> std::ops::Deref for Atomics<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the block is aligned, initialised, and reached only as atomics of this one type.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr().cast(), self.0.len / size_of::<T>()) }
    }
}
