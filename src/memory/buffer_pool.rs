//! Reuses output and scratch buffers, because a page fault costs more than filling the page.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, Weak};

use arrow_buffer::Buffer;
use bytemuck::Pod;
use parking_lot::{Mutex, MutexGuard};

use super::slab::{HUGE_PAGE, Slab};
use super::{Block, Budget, KIB, MIB};
use crate::Result;

/// The allocator serves smaller buffers from memory that is warm anyway, and without a shared lock.
const POOLED_FROM: usize = 32 * KIB;

/// A buffer this small is copied for Arrow, since a block and its owner would take more than its bytes.
const MAX_COPIED_BYTES: usize = 256;

/// A join takes this much from the allocator, whose memory may be warm, before it turns to huge pages.
const ALLOCATED_BEFORE_SLABS: usize = 8 * MIB;

/// A capped pool of blocks.
pub(crate) struct BufferPool {
    /// `None` for the pool that keeps and counts nothing.
    budget: Option<Arc<Budget>>,
    free: Mutex<FreeList>,
    /// With the bytes of all new blocks so far.
    slab: Mutex<(Slab, usize)>,
}

#[derive(Default)]
struct FreeList {
    /// The most recently used last.
    blocks: VecDeque<Block>,
    bytes: usize,
    cap: usize,
}

impl BufferPool {
    /// It keeps nothing until it has a [`cap`](Self::set_cap).
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { budget: Some(budget), free: Mutex::default(), slab: Mutex::default() })
    }

    /// Plain allocations, for buffers that no budget covers or whose owner counts them.
    pub fn none() -> &'static Arc<Self> {
        static NONE: LazyLock<Arc<BufferPool>> = LazyLock::new(|| {
            Arc::new(BufferPool { budget: None, free: Mutex::default(), slab: Mutex::default() })
        });
        &NONE
    }

    /// An empty buffer with room for `capacity` bytes.
    pub fn buffer(self: &Arc<Self>, capacity: usize) -> Result<PooledBuffer> {
        let Some(budget) = self.budget.as_ref().filter(|_| capacity >= POOLED_FROM) else {
            return Ok(PooledBuffer { block: Some(Block::uncharged(capacity)?), len: 0, home: Weak::new() });
        };
        let (mut free, suitable) = (self.free.lock(), capacity..=capacity + capacity / 2);
        let at = free.blocks.iter().rposition(|block| suitable.contains(&block.len()));
        let reused = at.and_then(|at| free.blocks.remove(at)).inspect(|block| free.bytes -= block.len());
        drop(free);
        let block = reused.map_or_else(|| self.new_block(budget, capacity), Ok)?;
        Ok(PooledBuffer { block: Some(block), len: 0, home: Arc::downgrade(self) })
    }

    fn new_block(&self, budget: &Arc<Budget>, capacity: usize) -> Result<Block> {
        // Eight sizes to an octave let a block serve requests that differ a little, and waste little.
        let len = capacity.next_multiple_of(capacity.next_power_of_two() / 16);
        let mut guard = self.slab.lock();
        let (slab, so_far) = &mut *guard;
        *so_far += len;
        let suits_slab = (4 * POOLED_FROM..HUGE_PAGE).contains(&len);
        if suits_slab && *so_far > ALLOCATED_BEFORE_SLABS && budget.affords_huge_pages() {
            return Block::from_slab(budget, slab, len);
        }
        drop(guard);
        Block::zeroed(budget, len)
    }

    /// A buffer of `len` bytes with arbitrary contents.
    pub fn filled(self: &Arc<Self>, len: usize) -> Result<PooledBuffer> {
        self.buffer(len).map(|mut buffer| {
            buffer.len = len;
            buffer
        })
    }

    /// Sets the most bytes that it keeps, and frees what is beyond that.
    pub fn set_cap(&self, cap: usize) {
        let mut free = self.free.lock();
        if cap < std::mem::replace(&mut free.cap, cap) {
            *self.slab.lock() = Default::default();
        }
        Self::trim(free);
    }

    fn take_back(&self, mut block: Block) {
        block.set_charge(self.budget.as_ref().map(|budget| budget.charge(block.len())));
        let mut free = self.free.lock();
        free.bytes += block.len();
        free.blocks.push_back(block);
        Self::trim(free);
    }

    fn trim(mut free: MutexGuard<FreeList>) {
        let mut stale = Vec::new();
        while free.bytes > free.cap {
            stale.extend(free.blocks.pop_front().inspect(|block| free.bytes -= block.len()));
        }
        // Unmapping is slow, so the stale blocks are dropped after the lock.
        drop(free);
    }
}

/// A buffer that is filled from the front, and goes back to its pool when dropped.
#[derive(Default)]
pub(crate) struct PooledBuffer {
    block: Option<Block>,
    len: usize,
    home: Weak<BufferPool>,
}

impl PooledBuffer {
    /// An empty buffer that belongs to no pool.
    pub fn with_capacity(budget: &Arc<Budget>, capacity: usize) -> Result<Self> {
        Ok(Self { block: Some(Block::zeroed(budget, capacity)?), len: 0, home: Weak::new() })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> &[u8] {
        self.values()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.values_mut()
    }

    pub fn values<T: Pod>(&self) -> &[T] {
        self.block.as_ref().map_or(&[], |block| &block.values()[..self.len / size_of::<T>()])
    }

    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        self.block.as_mut().map_or(&mut [], |block| &mut block.values_mut()[..self.len / size_of::<T>()])
    }

    /// Adds `more` bytes with arbitrary contents, and returns them.
    /// If it must grow, it grows to at least `expected` bytes.
    #[inline]
    pub fn extend(&mut self, pool: &Arc<BufferPool>, more: usize, expected: usize) -> Result<&mut [u8]> {
        let (start, capacity) = (self.len, self.block.as_ref().map_or(0, Block::len));
        if start + more > capacity {
            self.move_to(pool.buffer((start + more).max(expected).max(2 * capacity))?);
        }
        self.len += more;
        Ok(&mut self.bytes_mut()[start..])
    }

    #[cold]
    fn move_to(&mut self, mut larger: Self) {
        larger.len = self.len;
        larger.bytes_mut().copy_from_slice(self.bytes());
        *self = larger;
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Hands the bytes over to Arrow, where they no longer count against the budget.
    pub fn into_buffer(self) -> Buffer {
        // A reader that keeps its batches should not keep mostly empty blocks.
        let is_mostly_empty = self.block.as_ref().is_some_and(|block| self.len <= block.len() / 4);
        if is_mostly_empty { Buffer::from_slice_ref(self.bytes()) } else { self.into_temporary_buffer() }
    }

    /// As `into_buffer`, for a buffer that is dropped soon, so that unused room does not matter.
    pub fn into_temporary_buffer(mut self) -> Buffer {
        let len = self.len;
        let Some(block) = &mut self.block else { return Buffer::default() };
        if len <= MAX_COPIED_BYTES {
            return Buffer::from_slice_ref(self.bytes());
        }
        block.set_charge(None);
        let start = block.start();
        // SAFETY: the owner keeps these `len` bytes alive, and nothing writes to them while it does.
        unsafe { Buffer::from_custom_allocation(start, len, Arc::new(AssertUnwindSafe(self))) }
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if let (Some(block), Some(home)) = (self.block.take(), self.home.upgrade()) {
            home.take_back(block);
        }
    }
}
