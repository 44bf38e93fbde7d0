//! The hash of packed words. Each step is one to one in its word.

use fearless_simd::prelude::*;
use fearless_simd::u64x8;

use crate::simd::{VECTOR_SIZE, prefetch};

/// Keys are hashed this many at a time: two SIMD registers of 512 bits.
pub(crate) const CHUNK: usize = 16;

/// Every bit of the result depends on every bit of the word and of the state.
#[inline(always)]
pub(super) fn absorb<S: Simd>(state: u64x8<S>, word: u64x8<S>) -> u64x8<S> {
    let product = (state ^ word) * 0x9e37_79b9_7f4a_7c15;
    let product = (product ^ (product >> 32)) * 0xd6e8_feb8_6659_fd93;
    product ^ (product >> 32)
}

/// Keys that lack only the last step of their hash, which a lookup does while it waits for memory.
#[derive(Clone, Copy)]
pub(crate) struct HashInput<'a> {
    /// The last chunk is filled up with arbitrary words.
    pub(super) words: &'a [[u64; CHUNK]],
    pub(super) seed: u64,
    pub(super) next_keys: &'a [NextKeys],
}

/// Where the keys of the next vector are. Prefetching them all at once would stall the core, and the hardware
/// would start late, so a few lines are prefetched with each chunk of the current vector.
#[derive(Clone, Copy)]
pub(super) struct NextKeys {
    pub address: usize,
    /// At most two lines.
    pub bytes_per_chunk: usize,
}

/// At most this many bytes are prefetched for each row. More would slow the lookup, and the hardware catches up.
const MAX_WIDTH: usize = 16;

impl NextKeys {
    /// The keys that follow `bytes`, in which each row takes about `width`.
    pub fn after(bytes: &[u8], width: usize) -> impl Iterator<Item = Self> {
        let (address, width) = (bytes.as_ptr_range().end.addr(), width.min(MAX_WIDTH));
        let part = move |first: usize| Self {
            address: address + first * VECTOR_SIZE,
            bytes_per_chunk: CHUNK * (width - first).min(8),
        };
        (0..width).step_by(8).map(part)
    }

    #[inline(always)]
    fn start_loading(self, chunk: usize) {
        let first = self.address + chunk * self.bytes_per_chunk;
        prefetch(first as *const u8);
        prefetch((first + self.bytes_per_chunk / 2) as *const u8);
    }
}

impl HashInput<'_> {
    #[inline(always)]
    pub fn chunks(&self) -> usize {
        self.words.len()
    }

    /// Starts to load the next vector's share for one chunk.
    #[inline(always)]
    pub fn start_loading(&self, chunk: usize) {
        self.next_keys.iter().for_each(|next_keys| next_keys.start_loading(chunk));
    }

    /// Writes the hashes of a chunk, and returns them too.
    #[inline(always)]
    pub fn hash<S: Simd>(&self, simd: S, chunk: usize, out: &mut [u64; CHUNK]) -> [u64x8<S>; 2] {
        self.start_loading(chunk);
        let (words, mut hashes) = (&self.words[chunk], [u64x8::splat(simd, self.seed); 2]);
        for (half, hash) in hashes.iter_mut().enumerate() {
            *hash = absorb(*hash, u64x8::from_slice(simd, &words[8 * half..][..8]));
            hash.store_slice(&mut out[8 * half..][..8]);
        }
        hashes
    }

    #[inline(always)]
    pub fn hash_all<S: Simd>(&self, simd: S, out: &mut [u64; VECTOR_SIZE]) {
        for (chunk, out) in (0..self.chunks()).zip(out.as_chunks_mut().0) {
            self.hash(simd, chunk, out);
        }
    }
}
