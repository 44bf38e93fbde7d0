//! Turns flags into bits, and bits into shorter lists, without branches.

use fearless_simd::prelude::*;
use fearless_simd::{Level, mask32x8, mask32x16, u8x16, u8x64, u32x8, u32x16};

use super::VECTOR_SIZE;

/// Lists are written a SIMD register at a time, so they need this much room past their end.
pub(crate) const SLACK: usize = 16;

const LANES: usize = 8;

/// The bits of up to 64 flags, the first one lowest.
#[inline(always)]
pub(crate) fn pack_flags<S: Simd>(simd: S, flags: &[u8]) -> u64 {
    let mut padded = [0; 64];
    let whole = flags.first_chunk().unwrap_or_else(|| {
        padded[..flags.len()].copy_from_slice(flags);
        &padded
    });
    !u8x64::load_array_ref(simd, whole).simd_eq(u8x64::splat(simd, 0)).to_bitmask()
}

/// Writes the index of each set flag to `out`, and returns how many there are.
#[inline(always)]
pub(crate) fn positions<S: Simd>(simd: S, flags: &[u8], out: &mut [u32]) -> usize {
    let mut len = 0;
    if size_of::<S::u32s>() == 64 {
        let (mut indices, (whole, rest)) = (u32x16::from_fn(simd, |lane| lane as u32), flags.as_chunks());
        let mut last = [0; 16];
        last[..rest.len()].copy_from_slice(rest);
        for at in 0..flags.len().div_ceil(16) {
            let flags = u8x16::load_array_ref(simd, whole.get(at).unwrap_or(&last));
            let bits = flags.simd_gt(u8x16::splat(simd, 0)).to_bitmask();
            indices.compress(mask32x16::from_bitmask(simd, bits)).store_slice(&mut out[len..len + 16]);
            (len, indices) = (len + bits.count_ones() as usize, indices + 16);
        }
        return len;
    }
    for (first, flags) in (0..VECTOR_SIZE as u32).step_by(64).zip(flags.chunks(64)) {
        let mut bits = pack_flags(simd, flags);
        if has_compress(simd) {
            let mut indices = u32x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7]) + first;
            for byte in bits.to_le_bytes() {
                len += keep(simd, indices, byte, &mut out[len..]);
                indices += LANES as u32;
            }
        } else {
            while bits != 0 {
                out[len] = first + bits.trailing_zeros();
                len += 1;
                bits &= bits - 1;
            }
        }
    }
    len
}

/// Moves those of the first `count` values whose bit is set to the front. Later bits must be clear.
#[inline(always)]
pub(crate) fn compress<S: Simd>(simd: S, values: &mut [u32], count: usize, bits: &[u8]) -> usize {
    let mut len = 0;
    for (first, &byte) in (0..count).step_by(LANES).zip(bits) {
        if has_compress(simd) {
            let vector = u32x8::from_slice(simd, &values[first..first + LANES]);
            len += keep(simd, vector, byte, &mut values[len..]);
        } else {
            for lane in 0..LANES {
                values[len] = values[first + lane];
                len += usize::from(byte >> lane & 1);
            }
        }
    }
    len
}

#[inline(always)]
fn keep<S: Simd>(simd: S, vector: u32x8<S>, bits: u8, out: &mut [u32]) -> usize {
    vector.compress(mask32x8::from_bitmask(simd, bits.into())).store_slice(&mut out[..LANES]);
    bits.count_ones() as usize
}

/// The portable level emulates `compress` byte by byte, which loses to a scalar loop.
#[inline(always)]
fn has_compress<S: Simd>(simd: S) -> bool {
    !matches!(simd.level(), Level::Fallback(_))
}
