//! The C libraries. Their functions are in the `keyweld` crate. This one adds what a Rust library must leave to
//! its program: the global allocator and the panic hook.
#![warn(clippy::undocumented_unsafe_blocks)]

mod allocator;
mod reserve;
#[cfg(wraps_malloc)]
mod runtime;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

/// The loader calls this. The number puts it before the constructors of a program that links the archive.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array.00100"))]
static ON_LOAD: extern "C" fn() = on_load;

/// It must not allocate, since the host has yet to choose the allocator.
extern "C" fn on_load() {
    keyweld::oom::install(&reserve::RESERVE);
    // A panic reaches the host as KW_INTERNAL with its message. Standard error is the host's.
    std::panic::set_hook(Box::new(|_| {}));
    #[cfg(wraps_malloc)]
    runtime::stay_loaded();
}
