//! Huge pages for blocks that are smaller than one. Faulting a huge page in takes as long as 20 small ones.

use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

use super::MIB;

pub(super) const HUGE_PAGE: usize = 2 * MIB;
/// The largest size that small pages have on any system, so that parts share none.
const PAGE: usize = 64 * 1024;
const SLAB_BYTES: usize = 4 * HUGE_PAGE;

/// Zeroed memory of at least `len` bytes, from `start` on, which is the start of a huge page.
pub(super) fn map(len: usize) -> Option<(MmapRaw, usize)> {
    let mapping = MmapMut::map_anon(len + HUGE_PAGE).ok()?;
    let start = mapping.as_ptr().align_offset(HUGE_PAGE);
    // Pages are left to fault in: populating them would hold up every other thread's `mmap`.
    // Only advice: without huge pages the memory is slower, and otherwise the same.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise_range(memmap2::Advice::HugePage, start, len);
    Some((mapping.into(), start))
}

/// A mapping that is handed out from front to back.
#[derive(Default)]
pub(super) struct Slab {
    mapping: Option<Arc<MmapRaw>>,
    free: std::ops::Range<usize>,
}

/// Some of a slab. Its pages go back to the system when it is dropped, so it keeps no neighbour's in use.
pub(super) struct Part {
    mapping: Arc<MmapRaw>,
    offset: usize,
    len: usize,
}

impl Slab {
    /// At least `len` zeroed bytes, which are at most a huge page.
    pub fn take(&mut self, len: usize) -> Option<Part> {
        let len = len.next_multiple_of(PAGE);
        if self.free.len() < len {
            let (mapping, start) = map(SLAB_BYTES)?;
            *self = Self { mapping: Some(mapping.into()), free: start..start + SLAB_BYTES };
        }
        self.free.start += len;
        Some(Part { mapping: self.mapping.clone()?, offset: self.free.start - len, len })
    }
}

impl Part {
    pub fn start(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.mapping.as_mut_ptr().wrapping_add(self.offset))
    }

    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if Arc::strong_count(&self.mapping) > 1 {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: these whole pages are this part's alone, and nothing reads them again.
            let _ = unsafe { self.mapping.unchecked_advise_range(advice, self.offset, self.len) };
        }
    }
}
