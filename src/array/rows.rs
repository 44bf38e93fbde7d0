//! Rows of one length, reached through a list of row numbers that is checked once.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::simd::{IOTA, prefetch};

/// Reads the value at `offset` in a row.
#[inline(always)]
pub(crate) fn read<T: Pod>(row: &[u8], offset: usize) -> T {
    bytemuck::pod_read_unaligned(&row[offset..][..size_of::<T>()])
}

#[inline(always)]
pub(crate) fn write<T: Pod>(row: &mut [u8], offset: usize, value: T) {
    row[offset..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
}

/// Rows that start `stride` bytes apart.
#[derive(Clone, Copy)]
pub(crate) struct StridedRows<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
}

impl<'a> StridedRows<'a> {
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.stride..][..self.stride]
    }

    /// Starts to load the lines of a row.
    #[inline(always)]
    pub fn prefetch(&self, row: usize) {
        let start = self.bytes.as_ptr().wrapping_add(row * self.stride);
        prefetch(start);
        // Rows whose length divides a line never cross one.
        if self.stride <= 64 && self.stride & self.stride.wrapping_sub(1) == 0 {
            return;
        }
        prefetch(start.wrapping_add(self.stride - 1));
        if self.stride > 72 && !matches!(self.stride, 96 | 128) {
            (64..self.stride - 1).step_by(64).take(6).for_each(|offset| prefetch(start.wrapping_add(offset)));
        }
    }

    /// Starts to load the first two lines of `count` rows.
    #[inline(always)]
    pub fn prefetch_start(&self, first: usize, count: usize) {
        let start = self.bytes.as_ptr().wrapping_add(first * self.stride);
        prefetch(start);
        prefetch(start.wrapping_add((count * self.stride).wrapping_sub(1).min(64)));
    }

    #[inline(always)]
    pub fn pick(&self, rows: &'a [u32]) -> RowSelection<'a> {
        assert!(end_of(rows) * self.stride <= self.bytes.len());
        RowSelection { store: *self, rows, is_dense: false }
    }

    /// Rows that follow each other, at most as many as [`IOTA`] numbers.
    pub fn pick_range(&self, rows: Range<usize>) -> RowSelection<'a> {
        let bytes = &self.bytes[rows.start * self.stride..rows.end * self.stride];
        RowSelection { store: StridedRows { bytes, ..*self }, rows: &IOTA[..rows.len()], is_dense: true }
    }
}

#[inline(always)]
fn end_of(rows: &[u32]) -> usize {
    if rows.is_empty() { 0 } else { rows.iter().copied().fold(0, u32::max) as usize + 1 }
}

/// Some rows of a store, all known to be inside it.
#[derive(Clone, Copy)]
pub(crate) struct RowSelection<'a> {
    store: StridedRows<'a>,
    rows: &'a [u32],
    is_dense: bool,
}

impl<'a> RowSelection<'a> {
    /// A stretch of the selection. `range` may pass its end.
    #[inline(always)]
    pub fn part(&self, range: Range<usize>) -> Self {
        let len = self.rows.len();
        Self { rows: &self.rows[range.start.min(len)..range.end.min(len)], ..*self }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        self.rows.iter().for_each(|&row| self.store.prefetch(row as usize));
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// As `iter`, while it starts to load the row that is `ahead` further on.
    #[inline(always)]
    pub fn iter_ahead(&self, ahead: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let (store, (first, later)) = (self.store, self.rows.split_at(ahead.min(self.rows.len())));
        first.iter().for_each(|&row| store.prefetch(row as usize));
        let mut later = if ahead == 0 { &[] } else { later }.iter();
        self.iter().inspect(
            #[inline(always)]
            move |_| {
                if let Some(&row) = later.next() {
                    store.prefetch(row as usize);
                }
            },
        )
    }

    /// The rows as an array, if they follow each other and have `LEN` bytes.
    #[inline(always)]
    pub fn as_array<const LEN: usize>(&self) -> Option<&'a [[u8; LEN]]> {
        let first = *self.rows.first().filter(|_| self.is_dense && self.store.stride == LEN)?;
        Some(&self.store.bytes.as_chunks().0[first as usize..][..self.rows.len()])
    }

    #[inline(always)]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let StridedRows { bytes, stride } = self.store;
        self.rows.iter().map(move |&row| {
            // SAFETY: `pick` and `pick_range`, the only constructors, checked that every row ends inside `bytes`.
            unsafe { std::slice::from_raw_parts(bytes.as_ptr().add(row as usize * stride), stride) }
        })
    }
}

/// Some rows to write to.
pub(crate) struct RowSelectionMut<'a> {
    start: *mut u8,
    stride: usize,
    rows: &'a [u32],
    _bytes: PhantomData<&'a mut [u8]>,
}

impl<'a> RowSelectionMut<'a> {
    /// The first `rows` rows, at most a vector.
    #[inline(always)]
    pub fn first(bytes: &'a mut [u8], stride: usize, rows: usize) -> Self {
        assert!(rows * stride <= bytes.len());
        Self { start: bytes.as_mut_ptr(), stride, rows: &IOTA[..rows], _bytes: PhantomData }
    }

    /// # Safety
    /// `bytes` must stay valid for `'a`, in which nothing else may reach the listed rows.
    #[inline(always)]
    pub unsafe fn shared(bytes: *mut [u8], stride: usize, rows: &'a [u32]) -> Self {
        assert!(end_of(rows) * stride <= bytes.len());
        Self { start: bytes.cast(), stride, rows, _bytes: PhantomData }
    }

    /// The row that is listed at `at`.
    #[inline(always)]
    pub fn row(&mut self, at: usize) -> &mut [u8] {
        let offset = self.rows[at] as usize * self.stride;
        // SAFETY: the constructor checked the bounds, and `&mut self` allows one row at a time.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), self.stride) }
    }

    /// Writes one value to each row.
    #[inline(always)]
    pub fn fill<T: Pod>(&mut self, offset: usize, values: impl IntoIterator<Item = T>) {
        assert!(offset + size_of::<T>() <= self.stride);
        let (start, stride) = (self.start.wrapping_add(offset), self.stride);
        for (&row, value) in self.rows.iter().zip(values) {
            // SAFETY: the constructor checked the rows' bounds, and the value was just found to fit in one.
            unsafe { start.add(row as usize * stride).cast::<T>().write_unaligned(value) };
        }
    }
}

/// A pointer to a text value in an Arrow buffer that something else keeps alive. All zeros is an empty value.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TextRef {
    address: usize,
    pub len: usize,
}

impl TextRef {
    pub fn to(bytes: &[u8]) -> Self {
        Self { address: bytes.as_ptr().expose_provenance(), len: bytes.len() }
    }

    #[inline(always)]
    pub fn prefetch(self) {
        prefetch(self.address as *const u8);
        prefetch((self.address + self.len.min(128) / 2) as *const u8);
        prefetch((self.address + self.len.clamp(1, 128) - 1) as *const u8);
    }

    /// # Safety
    /// `self` must be all zeros, or made by `to` from bytes that live for `'a`.
    #[inline(always)]
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller vouches for the bytes; 1 stands in for the null address of an empty value.
        unsafe {
            std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address.max(1)), self.len)
        }
    }
}
