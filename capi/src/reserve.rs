//! The memory that serves failed allocations while their join ends.
//!
//! Its first region is a static array, so it exists as soon as the library is loaded. Further regions are
//! mapped: ahead of need when `keyweld::oom` asks for more room, and on demand when all are full. A page takes
//! memory only once it is used. Nothing here may allocate or panic.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrayvec::ArrayVec;
use keyweld::oom::EmergencyReserve;
use linked_list_allocator::Heap;
use memmap2::{MmapOptions, MmapRaw};

const STATIC_BYTES: usize = 64 << 20;
/// The id of the static region. That of a mapped one is its address.
const STATIC_ID: usize = 0;
/// Enough for a region for each of the most threads that a join can have, twice over.
const MAX_REGIONS: usize = 8192;
/// Added to a region, so that later small allocations share it.
const SPARE_BYTES: usize = 1 << 20;
/// A multiple of the page size on every system.
const MAX_PAGE: usize = 64 << 10;

static mut STATIC_REGION: [MaybeUninit<u8>; STATIC_BYTES] = [MaybeUninit::uninit(); STATIC_BYTES];

pub static RESERVE: Reserve = Reserve {
    regions: Mutex::new(ArrayVec::new_const()),
    static_promised: AtomicUsize::new(0),
    mapped_allocations: AtomicUsize::new(0),
};

pub struct Reserve {
    /// The static region first, once any is needed.
    regions: Mutex<Regions>,
    /// How much of the static region `grow` has counted on.
    static_promised: AtomicUsize,
    /// While there are none, `contains` takes no lock.
    mapped_allocations: AtomicUsize,
}

type Regions = ArrayVec<Region, MAX_REGIONS>;

struct Region {
    heap: Heap,
    mapping: Option<MmapRaw>,
    /// Whether it stays when it is empty.
    is_kept: bool,
}

/// Lies just before each allocation, since C's `free` gets no size.
#[derive(Clone, Copy)]
struct Header {
    /// Of the heap's chunk, which starts `layout.align()` bytes before the allocation.
    layout: Layout,
}

impl Region {
    fn map(bytes: usize, is_kept: bool) -> Option<Self> {
        // Most regions are never touched, so the kernel should not weigh them against its free memory.
        let mapping = MmapOptions::new().len(bytes.checked_add(SPARE_BYTES)?).no_reserve_swap().map_anon();
        let mapping = MmapRaw::from(mapping.ok()?);
        // SAFETY: only this heap uses the mapping, and both are dropped together.
        let heap = unsafe { Heap::new(mapping.as_mut_ptr(), mapping.len()) };
        Some(Self { heap, mapping: Some(mapping), is_kept })
    }

    fn contains(&self, memory: *mut u8) -> bool {
        (self.heap.bottom()..self.heap.top()).contains(&memory)
    }

    fn id(&self) -> usize {
        self.mapping.as_ref().map_or(STATIC_ID, |mapping| mapping.as_ptr().addr())
    }
}

fn is_static(memory: *mut u8) -> bool {
    memory.addr().wrapping_sub((&raw const STATIC_REGION).addr()) < STATIC_BYTES
}

fn unmap_unused(regions: &mut Regions) {
    regions.retain(|region| region.is_kept || region.heap.used() > 0);
}

impl Reserve {
    fn lock(&self) -> MutexGuard<'_, Regions> {
        let mut regions = self.regions.lock().unwrap_or_else(PoisonError::into_inner);
        if regions.is_empty() {
            // SAFETY: this runs once, since the region is never removed, and nothing else uses the array.
            let heap = unsafe { Heap::new((&raw mut STATIC_REGION).cast(), STATIC_BYTES) };
            regions.push(Region { heap, mapping: None, is_kept: true });
        }
        regions
    }

    /// Uninitialised memory for `layout`, or NULL.
    pub fn allocate(&self, layout: Layout) -> *mut u8 {
        let align = layout.align().max(size_of::<Header>().next_power_of_two());
        let Ok(layout) = Layout::from_size_align(layout.size().saturating_add(align), align) else {
            return null_mut();
        };
        let Some(chunk) = self.allocate_chunk(layout) else { return null_mut() };
        // SAFETY: the chunk has `align` bytes before the allocation, which are enough for an aligned header.
        let memory = unsafe {
            let memory = chunk.as_ptr().add(align);
            memory.cast::<Header>().sub(1).write(Header { layout });
            memory
        };
        self.mapped_allocations.fetch_add((!is_static(memory)).into(), Relaxed);
        memory
    }

    fn allocate_chunk(&self, layout: Layout) -> Option<NonNull<u8>> {
        let mut regions = self.lock();
        regions.iter_mut().find_map(|region| region.heap.allocate_first_fit(layout).ok()).or_else(|| {
            let mut region = Region::map(layout.size() + layout.align(), false)?;
            let chunk = region.heap.allocate_first_fit(layout).ok()?;
            regions.try_push(region).ok().map(|()| chunk)
        })
    }

    /// Whether a live allocation came from `allocate`.
    #[inline]
    pub fn contains(&self, memory: *mut u8) -> bool {
        // Whoever has the memory has also seen it counted.
        is_static(memory) || (self.mapped_allocations.load(Relaxed) > 0 && self.is_mapped(memory))
    }

    #[cold]
    fn is_mapped(&self, memory: *mut u8) -> bool {
        self.lock().iter().any(|region| region.contains(memory))
    }

    /// The size that was asked for.
    ///
    /// # Safety
    /// `memory` is a live allocation from `allocate`.
    #[cfg(wraps_malloc)]
    pub unsafe fn size_of(&self, memory: *mut u8) -> usize {
        // SAFETY: `allocate` wrote the header.
        let Header { layout } = unsafe { memory.cast::<Header>().sub(1).read() };
        layout.size() - layout.align()
    }

    /// # Safety
    /// `memory` is a live allocation from `allocate`, and is not used again.
    #[cold]
    pub unsafe fn free(&self, memory: *mut u8) {
        // SAFETY: `allocate` wrote the header, which says where the chunk starts.
        let (chunk, layout) = unsafe {
            let Header { layout } = memory.cast::<Header>().sub(1).read();
            (NonNull::new_unchecked(memory.sub(layout.align())), layout)
        };
        // The system is short of memory, so it gets the whole pages back.
        let skipped = chunk.align_offset(MAX_PAGE);
        let len = layout.size().saturating_sub(skipped) / MAX_PAGE * MAX_PAGE;
        if len > 0 {
            // SAFETY: these pages lie inside the chunk, whose contents are no longer needed.
            unsafe { libc::madvise(chunk.as_ptr().add(skipped).cast(), len, libc::MADV_DONTNEED) };
        }
        let mut regions = self.lock();
        if let Some(region) = regions.iter_mut().find(|region| region.contains(chunk.as_ptr())) {
            // SAFETY: this heap gave the chunk for this layout.
            unsafe { region.heap.deallocate(chunk, layout) };
        }
        self.mapped_allocations.fetch_sub((!is_static(memory)).into(), Relaxed);
        unmap_unused(&mut regions);
    }
}

impl EmergencyReserve for Reserve {
    fn grow(&self, bytes: usize) -> Option<usize> {
        let add = |promised: usize| promised.checked_add(bytes).filter(|&sum| sum <= STATIC_BYTES);
        if self.static_promised.fetch_update(Relaxed, Relaxed, add).is_ok() {
            return Some(STATIC_ID);
        }
        let region = Region::map(bytes, true)?;
        let id = region.id();
        self.lock().try_push(region).ok().map(|()| id)
    }

    fn shrink(&self, id: usize, bytes: usize) {
        if id == STATIC_ID {
            self.static_promised.fetch_sub(bytes, Relaxed);
            return;
        }
        let mut regions = self.lock();
        regions.iter_mut().filter(|region| region.id() == id).for_each(|region| region.is_kept = false);
        unmap_unused(&mut regions);
    }
}
