//! Huge pages for blocks that are smaller than one. Faulting a huge page in takes as long as 20 small ones.

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

use super::MIB;

pub(super) const HUGE_PAGE: usize = 2 * MIB;
/// The largest size that small pages have on any system, so that parts share none.
const MAX_PAGE: usize = 64 * 1024;
const SLAB_BYTES: usize = 4 * HUGE_PAGE;

/// A zeroed mapping, and the offset in it of a huge page from which `len` bytes follow.
pub(super) fn map(len: usize) -> Option<(MmapRaw, usize)> {
    let mapping = MmapMut::map_anon(len.checked_add(HUGE_PAGE)?).ok()?;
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

/// Whole pages of a slab. They go back to the system when it is dropped, even if the mapping stays.
pub(super) struct SlabPart {
    mapping: Arc<MmapRaw>,
    offset: usize,
    len: usize,
}

impl Slab {
    /// At least `len` zeroed bytes, which are at most a huge page.
    pub fn take(&mut self, len: usize) -> Option<SlabPart> {
        assert!(len <= HUGE_PAGE);
        let len = len.next_multiple_of(MAX_PAGE);
        if self.free.len() < len {
            let (mapping, start) = map(SLAB_BYTES)?;
            *self = Self { mapping: Some(mapping.into()), free: start..start + SLAB_BYTES };
        }
        self.free.start += len;
        Some(SlabPart { mapping: self.mapping.clone()?, offset: self.free.start - len, len })
    }
}

impl SlabPart {
    pub fn start(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.offset)
    }

    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for SlabPart {
    fn drop(&mut self) {
        if Arc::strong_count(&self.mapping) > 1 {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: `take` gives each range out once, in whole pages, and the block that used this one is gone.
            let _ = unsafe { self.mapping.unchecked_advise_range(advice, self.offset, self.len) };
        }
    }
}
