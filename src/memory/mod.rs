//! The budget, and the blocks of memory that are charged to it.

/// A host's memory accounting. Keyweld reserves before it allocates, from any thread.
pub trait MemoryPool: std::fmt::Debug + Send + Sync {
    /// Asks for `bytes` more. A refusal makes the join spill; it must not block.
    fn try_reserve(&self, bytes: usize) -> bool;

    /// Gives back `bytes` that were reserved.
    fn release(&self, bytes: usize);
}
