//! The heap. Batches are made on one thread and freed on another, which mimalloc does fastest.
//! But it keeps up to about 100 MiB that are free, so under a memory limit the system's allocator stays.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

use mimalloc::MiMalloc;

static USES_MIMALLOC: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static HEAP: Heap = Heap;

/// From now on, new blocks come from mimalloc.
pub fn use_mimalloc() {
    USES_MIMALLOC.store(true, Ordering::Relaxed);
}

/// Makes the system's allocator give large blocks back at once. glibc would raise these thresholds after each
/// such block, up to 32 MiB, and every thread's arena would then keep a long row's worth of free memory.
pub fn release_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes two numbers, and changes only how later blocks are obtained.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

struct Heap;

fn current() -> &'static dyn GlobalAlloc {
    if USES_MIMALLOC.load(Ordering::Relaxed) { &MiMalloc } else { &System }
}

fn owner(block: *mut u8) -> &'static dyn GlobalAlloc {
    // SAFETY: mimalloc looks the address up in its own map, and does not read through it.
    if unsafe { libmimalloc_sys::mi_is_in_heap_region(block.cast()) } { &MiMalloc } else { &System }
}

// SAFETY: both are allocators, and every block goes back to the one that it came from.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises hold for either allocator.
        unsafe { current().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises hold for either allocator.
        unsafe { current().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises hold for the allocator that made the block.
        unsafe { owner(block).realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises hold for the allocator that made the block.
        unsafe { owner(block).dealloc(block, layout) }
    }
}
