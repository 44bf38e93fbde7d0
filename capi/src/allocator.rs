//! The global allocator: the host's or the system's, with the reserve behind it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

use keyweld::allocator::HostAllocator;
use keyweld::oom;

use crate::reserve::RESERVE;

pub struct Allocator;

/// Stands in for an allocation that failed, unless its caller can report that.
#[cold]
pub fn on_failure(layout: Layout) -> *mut u8 {
    if oom::on_failure() { RESERVE.allocate(layout) } else { null_mut() }
}

// SAFETY: memory comes from the reserve, which knows its own addresses, or else from the one allocator that
// `HostAllocator::get` always names. It goes back to where it came from.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, which is the same for every allocator.
        let memory =
            unsafe { HostAllocator::get().map_or_else(|| System.alloc(layout), |host| host.alloc(layout)) };
        if memory.is_null() { on_failure(layout) } else { memory }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, which is the same for every allocator.
        let memory = unsafe {
            HostAllocator::get().map_or_else(|| System.alloc_zeroed(layout), |host| host.alloc_zeroed(layout))
        };
        if !memory.is_null() {
            return memory;
        }
        let memory = on_failure(layout);
        if !memory.is_null() {
            // SAFETY: that many bytes were just allocated.
            unsafe { memory.write_bytes(0, layout.size()) };
        }
        memory
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller has the memory from this allocator, and so from the one that is chosen here.
        unsafe {
            match HostAllocator::get() {
                _ if RESERVE.contains(memory) => RESERVE.free(memory),
                Some(host) => host.dealloc(memory, layout),
                None => System.dealloc(memory, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that `size` makes a valid layout with this alignment.
        let new_layout = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        let new = if HostAllocator::get().is_none() && !RESERVE.contains(old) {
            // SAFETY: the caller's promise, and the memory is the system's.
            let resized = unsafe { System.realloc(old, layout, size) };
            if !resized.is_null() {
                return resized;
            }
            on_failure(new_layout)
        } else {
            // SAFETY: the caller promises that `size` is not 0.
            unsafe { self.alloc(new_layout) }
        };
        if !new.is_null() {
            // SAFETY: two live allocations, which both have this many bytes. The caller gives up the old one.
            unsafe {
                new.copy_from_nonoverlapping(old, layout.size().min(size));
                self.dealloc(old, layout);
            }
        }
        new
    }
}
