//! Reuses output and scratch buffers, because a page fault costs more than filling the page.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use arrow_buffer::Buffer;
use parking_lot::Mutex;

use super::{Block, Budget, KIB};
use crate::Result;

/// The allocator serves smaller buffers from memory that is warm anyway, and without a shared lock.
const RECYCLED_FROM: usize = 32 * KIB;

/// A capped pool of blocks whose sizes are powers of two.
pub(crate) struct Recycler {
    budget: Arc<Budget>,
    cap: usize,
    /// The most recently used last.
    free: Mutex<Vec<Block>>,
}

impl Recycler {
    pub fn new(budget: Arc<Budget>, cap: usize) -> Arc<Self> {
        Arc::new(Self { budget, cap, free: Mutex::default() })
    }

    /// An empty buffer with room for `capacity` bytes.
    pub fn buffer(self: &Arc<Self>, capacity: usize) -> Result<Growing> {
        if capacity < RECYCLED_FROM {
            return Ok(Growing { block: Some(Block::uncharged(capacity)?), len: 0, home: Weak::new() });
        }
        let size = if capacity <= self.cap { capacity.next_power_of_two() } else { capacity };
        let mut free = self.free.lock();
        let reused = free.iter().rposition(|block| block.len() == size).map(|at| free.remove(at));
        drop(free);
        let block = reused.map_or_else(|| Block::zeroed(&self.budget, size), Ok)?;
        Ok(Growing { block: Some(block), len: 0, home: Arc::downgrade(self) })
    }

    /// A buffer of `len` bytes with arbitrary contents.
    pub fn filled(self: &Arc<Self>, len: usize) -> Result<Growing> {
        self.buffer(len).map(|mut buffer| {
            buffer.len = len;
            buffer
        })
    }

    pub fn empty(&self) {
        self.free.lock().clear();
    }

    fn take_back(&self, mut block: Block) {
        let mut free = self.free.lock();
        let mut held = free.iter().map(Block::len).sum::<usize>() + block.len();
        block.set_charge(Some(self.budget.charge(block.len())));
        free.push(block);
        let mut stale = Vec::new();
        while held > self.cap {
            held -= free[0].len();
            stale.push(free.remove(0));
        }
        // Unmapping is slow, so the stale blocks are dropped after the lock.
        drop(free);
    }
}

/// A buffer that is filled from the front, and goes back to its recycler when dropped.
#[derive(Default)]
pub(crate) struct Growing {
    block: Option<Block>,
    len: usize,
    home: Weak<Recycler>,
}

impl Growing {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], |block| &block.values()[..self.len])
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.block.as_mut().map_or(&mut [], |block| &mut block.values_mut()[..self.len])
    }

    /// Adds `more` bytes with arbitrary contents, and returns them.
    /// If it must grow, it grows to at least `expected` bytes.
    #[inline]
    pub fn extend(&mut self, recycler: &Arc<Recycler>, more: usize, expected: usize) -> Result<&mut [u8]> {
        let (start, capacity) = (self.len, self.block.as_ref().map_or(0, Block::len));
        if start + more > capacity {
            self.move_to(recycler.buffer((start + more).max(expected).max(2 * capacity))?);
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
        if is_mostly_empty { Buffer::from_slice_ref(self.bytes()) } else { self.into_brief_buffer() }
    }

    /// As `into_buffer`, for a buffer that nobody keeps.
    pub fn into_brief_buffer(mut self) -> Buffer {
        let len = self.len;
        let Some(block) = &mut self.block else { return Buffer::default() };
        block.set_charge(None);
        let start = block.start();
        // SAFETY: the owner keeps these `len` bytes alive, and nothing writes to them while it does.
        unsafe { Buffer::from_custom_allocation(start, len, Arc::new(AssertUnwindSafe(self))) }
    }
}

impl Drop for Growing {
    fn drop(&mut self) {
        if let (Some(block), Some(home)) = (self.block.take(), self.home.upgrade()) {
            home.take_back(block);
        }
    }
}
