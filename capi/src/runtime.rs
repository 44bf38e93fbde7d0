//! Guards the allocations that bypass the global allocator, and would abort if they failed.
//!
//! Rust's standard library takes each thread's handle straight from `malloc`, and has glibc's
//! `__cxa_thread_atexit_impl` allocate a record for each thread-local destructor. So `linker-flags` redirects this
//! library's own calls, and nobody else's:
//!
//! - `malloc`, `realloc` and `free` go to the functions below, which fall back on the reserve.
//! - `__cxa_thread_atexit_impl` goes nowhere. The standard library then keeps its own list, using `malloc`.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use crate::allocator::on_failure;
use crate::reserve::RESERVE;

/// Defines `__wrap_NAME`, which the linker calls for `NAME`, and `keyweld_real_NAME`, which is the C library's.
///
/// This is assembly because Rust cannot name a symbol without exporting it, nor refer to one weakly. Both symbols
/// of the linker are weak, so that the archive also links without the flags, and beside a host's own wrappers.
macro_rules! wrap {
    ($name:ident) => {
        #[cfg(target_arch = "x86_64")]
        wrap!($name, "jmp");
        #[cfg(target_arch = "aarch64")]
        wrap!($name, "b");
    };
    ($name:ident, $jump:literal) => {
        std::arch::global_asm!(
            ".pushsection .text.keyweld_wrap, \"ax\"",
            ".balign 4",
            concat!(".weak __wrap_", stringify!($name), ", __real_", stringify!($name)),
            concat!(".globl keyweld_real_", stringify!($name)),
            concat!(".hidden __wrap_", stringify!($name), ", keyweld_real_", stringify!($name)),
            concat!("__wrap_", stringify!($name), ": ", $jump, " {}"),
            concat!("keyweld_real_", stringify!($name), ": ", $jump, " __real_", stringify!($name)),
            ".popsection",
            sym $name,
        );
    };
}

wrap!(malloc);
wrap!(realloc);
wrap!(free);

unsafe extern "C" {
    safe fn keyweld_real_malloc(size: usize) -> *mut u8;
    fn keyweld_real_realloc(memory: *mut u8, size: usize) -> *mut u8;
    fn keyweld_real_free(memory: *mut u8);
}

fn from_reserve(size: usize) -> *mut u8 {
    Layout::from_size_align(size, align_of::<libc::max_align_t>()).map_or(null_mut(), on_failure)
}

extern "C" fn malloc(size: usize) -> *mut u8 {
    let memory = keyweld_real_malloc(size);
    if memory.is_null() { from_reserve(size) } else { memory }
}

/// # Safety
/// As for C's `realloc`, and `size` is not 0, as Rust's never is.
unsafe extern "C" fn realloc(old: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: `old` is live. It is the reserve's if that contains it, and otherwise the C library's.
    let (new, old_size) = unsafe {
        if RESERVE.contains(old) {
            (malloc(size), RESERVE.size_of(old))
        } else {
            let resized = keyweld_real_realloc(old, size);
            if !resized.is_null() {
                return resized;
            }
            (from_reserve(size), libc::malloc_usable_size(old.cast()))
        }
    };
    if !new.is_null() {
        // SAFETY: two live allocations, which both have this many bytes. The caller gives up the old one.
        unsafe {
            new.copy_from_nonoverlapping(old, old_size.min(size));
            free(old);
        }
    }
    new
}

/// # Safety
/// As for C's `free`.
unsafe extern "C" fn free(memory: *mut u8) {
    // SAFETY: the memory is the reserve's if that contains it, and otherwise NULL or the C library's.
    unsafe { if RESERVE.contains(memory) { RESERVE.free(memory) } else { keyweld_real_free(memory) } }
}

/// Keeps `dlclose` from unloading this code, whose thread-local destructors glibc no longer knows of.
pub fn stay_loaded() {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `info` when it succeeds, with a name that lives as long as this code.
    unsafe {
        if libc::dladdr(stay_loaded as *const _, info.as_mut_ptr()) != 0 {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            // This fails only for the program itself, which is never unloaded. The host should not see the error.
            if libc::dlopen(info.assume_init().dli_fname, flags).is_null() {
                libc::dlerror();
            }
        }
    }
}
