//! Cache-aligned memory, on huge pages when it is large.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use bytemuck::Pod;
use memmap2::MmapRaw;

use super::slab::{self, HUGE_PAGE, Slab};
use super::{Budget, Charge, KIB, MIB, show_size};
use crate::{Error, ErrorKind, Result};

const CACHE_LINE: usize = 64;
/// Below this, the allocator's warm memory beats a fresh huge page that the kernel must clear.
const MAPPED_FROM: usize = MIB + 1;
/// Under a tight limit smaller blocks are mapped too, as the allocator may keep what is freed.
const MAPPED_FROM_WHEN_TIGHT: usize = 128 * KIB;

#[expect(dead_code, reason = "each variant only owns the memory")]
enum Owner {
    Heap(Vec<u8>),
    Mapping(MmapRaw),
    Slab(slab::Part),
}

/// Bytes that start as zeros, aligned to a cache line.
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
    charge: Option<Charge>,
    _owner: Owner,
}

// SAFETY: a block owns its bytes, like a `Vec<u8>`.
unsafe impl Send for Block {}
// SAFETY: a shared block is written only through atomics or `part`, whose callers keep writers apart.
unsafe impl Sync for Block {}

impl Block {
    pub fn zeroed(budget: &Arc<Budget>, len: usize) -> Result<Self> {
        let huge = budget.affords_huge_pages();
        let mapped = len >= if huge { MAPPED_FROM } else { MAPPED_FROM_WHEN_TIGHT };
        let size = if mapped && huge { len.next_multiple_of(HUGE_PAGE) } else { len };
        let block = if mapped { Self::map(len, size) } else { Self::allocate(len) };
        let mut block = block.ok_or_else(|| out_of_memory(len))?;
        block.charge = Some(budget.charge(size));
        Ok(block)
    }

    /// A block of at least `len` bytes, which are at most a huge page.
    pub(super) fn from_slab(budget: &Arc<Budget>, slab: &mut Slab, len: usize) -> Result<Self> {
        let part = slab.take(len).and_then(|part| Some((part.start()?, part)));
        let (start, part) = part.ok_or_else(|| out_of_memory(len))?;
        Ok(Self {
            start,
            len: part.len(),
            charge: Some(budget.charge(part.len())),
            _owner: Owner::Slab(part),
        })
    }

    /// A block so small and brief that a lane's working memory covers it.
    pub(super) fn uncharged(len: usize) -> Result<Self> {
        Self::allocate(len).ok_or_else(|| out_of_memory(len))
    }

    fn allocate(len: usize) -> Option<Self> {
        let mut bytes: Vec<u8> = bytemuck::try_zeroed_vec(len + CACHE_LINE).ok()?;
        let start = bytes.as_mut_ptr();
        let start = NonNull::new(start.wrapping_add(start.align_offset(CACHE_LINE)))?;
        Some(Self { start, len, charge: None, _owner: Owner::Heap(bytes) })
    }

    fn map(len: usize, size: usize) -> Option<Self> {
        let (mapping, skip) = slab::map(size)?;
        let start = NonNull::new(mapping.as_mut_ptr().wrapping_add(skip))?;
        Some(Self { start, len, charge: None, _owner: Owner::Mapping(mapping) })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes, for tasks that write to scattered rows of one block.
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

/// An atomic integer, for which any bytes are a value.
pub(crate) trait Atomic: Sync {}
impl Atomic for AtomicU8 {}
impl Atomic for AtomicU32 {}
impl Atomic for AtomicU64 {}

/// A block of counters or flags that start at zero.
pub(crate) struct Atomics<T>(Block, std::marker::PhantomData<T>);

impl<T: Atomic> Atomics<T> {
    pub fn zeroed(budget: &Arc<Budget>, count: usize) -> Result<Self> {
        Ok(Self(Block::zeroed(budget, count * size_of::<T>())?, std::marker::PhantomData))
    }
}

impl<T: Atomic> std::ops::Deref for Atomics<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the block is aligned, initialised, and reached only as atomics of this one type.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr().cast(), self.0.len / size_of::<T>()) }
    }
}

fn out_of_memory(len: usize) -> Error {
    let message = format!("the system refused {} of memory; set a lower memory_limit", show_size(len));
    Error::new(ErrorKind::Memory, message)
}
