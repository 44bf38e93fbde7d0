//! The budget, and the blocks of memory that are charged to it.

mod block;
mod budget;
mod buffer_pool;
mod machine;
pub mod oom;
mod slab;
mod working;

pub(crate) use block::{Atomics, Block};
pub use budget::MemoryPool;
pub(crate) use budget::{Budget, Charge, Gauge, Reservation};
pub(crate) use buffer_pool::{BufferPool, PooledBuffer};
pub(crate) use machine::cpus;
pub use machine::shared_budget;
pub(crate) use working::WorkingMemory;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

/// A size for a message.
pub(crate) fn show_size(bytes: usize) -> impl std::fmt::Display {
    bytesize::ByteSize::b(bytes as u64).display().iec()
}
