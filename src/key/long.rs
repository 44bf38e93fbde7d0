//! Hashes and compares texts that are too long to be packed into words.
//!
//! Their lengths mostly vary, and a mispredicted branch costs more than reading some bytes twice.

use xxhash_rust::xxh3::xxh3_64_with_seed;

const PIECE: usize = 16;
const PIECES: usize = 8;

/// Pieces that cover a text of middling length, the last ones overlapping.
#[inline(always)]
fn pieces(text: &[u8]) -> Option<[[u8; PIECE]; PIECES]> {
    (2 * PIECE + 1..=PIECES * PIECE).contains(&text.len()).then(|| {
        let mut pieces = [[0; PIECE]; PIECES];
        for (index, piece) in pieces.iter_mut().enumerate() {
            piece.copy_from_slice(&text[(index * PIECE).min(text.len() - PIECE)..][..PIECE]);
        }
        pieces
    })
}

/// Takes each text into its hash.
#[inline(never)]
pub(super) fn absorb_all(texts: &[&[u8]], hashes: &mut [u64]) {
    for (hash, text) in hashes.iter_mut().zip(texts) {
        *hash = match pieces(text) {
            Some(pieces) => xxh3_64_with_seed(pieces.as_flattened(), *hash) ^ text.len() as u64,
            None => xxh3_64_with_seed(text, *hash),
        };
    }
}

#[inline(always)]
pub(super) fn equal(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() {
        return false;
    }
    let (Some(ours), Some(theirs)) = (pieces(a), pieces(b)) else { return a == b };
    let pairs = ours.as_flattened().iter().zip(theirs.as_flattened());
    pairs.fold(0, |all, (ours, theirs)| all | ours ^ theirs) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_and_the_length_count() {
        let hash = |text: &[u8]| {
            let mut hash = [1];
            absorb_all(&[text], &mut hash);
            hash
        };
        for len in 0..140 {
            let text = vec![7; len];
            assert!(equal(&text, &text.clone()));
            let changed = (0..len).map(|at| [&text[..at], &[8], &text[at + 1..]].concat());
            for other in changed.chain([vec![7; len + 1]]) {
                assert!(!equal(&text, &other) && hash(&text) != hash(&other), "{other:?}");
            }
        }
    }
}
