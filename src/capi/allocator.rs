//! A host's own allocator. The global allocator of the C libraries, in `capi/`, routes to it.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::sync::OnceLock;

use super::boundary::non_null;
use super::status::{kw_status, status};
use crate::memory::{Block, oom};
use crate::{Error, Result};

/// Returns `bytes` of memory, never 0, at a multiple of `alignment`, which is a power of two. Or returns NULL.
pub type kw_allocate_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, bytes: usize, alignment: usize) -> *mut c_void>;

/// Frees what `kw_allocate_fn` returned for the same `bytes` and `alignment`.
pub type kw_deallocate_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, memory: *mut c_void, bytes: usize, alignment: usize)>;

/// Set by whichever comes first: `kw_set_allocator`, or an allocation.
static HOST: OnceLock<Option<HostAllocator>> = OnceLock::new();

/// The callbacks of `kw_set_allocator`.
pub struct HostAllocator {
    context: *mut c_void,
    allocate: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    deallocate: unsafe extern "C" fn(*mut c_void, *mut c_void, usize, usize),
}

// SAFETY: the header says that the callbacks get their context on any thread.
unsafe impl Send for HostAllocator {}
// SAFETY: the header says that several threads may call them at once.
unsafe impl Sync for HostAllocator {}

impl HostAllocator {
    /// The host's allocator, if it gave one. The answer never changes after the first call.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        HOST.get_or_init(|| None).as_ref()
    }
}

// SAFETY: the header asks of the callbacks what this trait asks of its methods.
unsafe impl GlobalAlloc for HostAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the host's callback, with the context that came with it.
        unsafe { (self.allocate)(self.context, layout.size(), layout.align()).cast() }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the host's callback, with its context, and with memory that it gave for this layout.
        unsafe { (self.deallocate)(self.context, memory.cast(), layout.size(), layout.align()) }
    }
}

/// Has the host's allocator serve all of Keyweld's memory, hash tables included, until the process ends.
/// Call it before any other function, or it gives `KW_STATE`. The callbacks come from any threads at once,
/// also while a thread ends, and must not call Keyweld. A NULL from `allocate` becomes `KW_MEMORY`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_set_allocator(
    allocate: kw_allocate_fn,
    deallocate: kw_deallocate_fn,
    context: *mut c_void,
) -> kw_status {
    let set = || -> Result<()> {
        let (allocate, deallocate) = (non_null(allocate, "allocate")?, non_null(deallocate, "deallocate")?);
        if !oom::is_installed() {
            return Err(Error::state("only libkeyweld takes an allocator; a Rust program has its own"));
        }
        HOST.set(Some(HostAllocator { context, allocate, deallocate }))
            .map_err(|_| Error::state("kw_set_allocator must be the first call to Keyweld"))?;
        Block::stop_mapping();
        Ok(())
    };
    status(set())
}
