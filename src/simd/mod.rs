//! The choice of instruction set, and the few SIMD operations that the kernels use.
//!
//! A kernel is written once, generic over [`Simd`] and `#[inline(always)]`, and entered through
//! [`vectorized!`]. Its plain loops are then vectorised for that instruction set too.

mod kernel;
mod select;

pub(crate) use fearless_simd::{Level, Simd};
pub use kernel::Kernel;
pub(crate) use select::{SLACK, compress, pack_flags, positions};

/// A *vector* is this many rows. They go through each step of a kernel together, and its scratch stays in L1.
pub(crate) const VECTOR_SIZE: usize = 1024;

/// The numbers from 0 on, for as many rows as any step takes.
pub(crate) static IOTA: [u32; 4 * VECTOR_SIZE] = {
    let (mut rows, mut row) = ([0; 4 * VECTOR_SIZE], 0);
    while row < rows.len() {
        rows[row] = row as u32;
        row += 1;
    }
    rows
};

/// One byte for each row of a vector, 0 or 1. Loops over bytes vectorise; loops over bits do not.
pub(crate) type Flags = [u8; VECTOR_SIZE];

/// Evaluates an expression in code that is compiled for the instruction set of `$level`.
/// `fearless_simd::dispatch!` would also compile it for two levels of SSE that no kernel uses.
macro_rules! vectorized {
    ($level:expr, $simd:pat => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx512(token) => $crate::simd::vectorized!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx2(token) => $crate::simd::vectorized!(@with token, $simd => $body),
            #[cfg(target_arch = "aarch64")]
            fearless_simd::Level::Neon(token) => $crate::simd::vectorized!(@with token, $simd => $body),
            _ => $crate::simd::vectorized!(@with fearless_simd::Fallback::new(), $simd => $body),
        }
    };
    (@with $token:expr, $simd:pat => $body:expr) => {{
        let token = $token;
        fearless_simd::Simd::vectorize(token, #[inline(always)] || { let $simd = token; $body })
    }};
}
pub(crate) use vectorized;

/// Evaluates an expression with `$name` as a constant that equals `$value`, one of those listed.
macro_rules! with_const {
    ($name:ident = $value:expr; $($option:literal)|+ => $body:expr) => {
        match $value {
            $($option => { const $name: usize = $option; $body })+
            other => unreachable!("no kernel for {} = {other}", stringify!($name)),
        }
    };
}
pub(crate) use with_const;

/// Starts to load the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to load every line of `bytes`, where the hardware would not or would stop at each page.
pub(crate) fn prefetch_all(bytes: &[u8]) {
    bytes.chunks(64).for_each(|line| prefetch(line.as_ptr()));
}

/// Turns the size of each group into where it starts.
pub(crate) fn into_starts(counts: &mut [u32]) {
    counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
}

/// How many flags are set.
#[inline(always)]
pub(crate) fn count(flags: &[u8]) -> usize {
    debug_assert!(flags.len() <= u16::MAX.into());
    flags.iter().map(|&flag| u16::from(flag)).fold(0, u16::wrapping_add).into()
}
