//! Which rows of which arrays make up a result.

use std::ops::{Deref, Range};

use arrow_array::Array;

const NO_SOURCE: usize = usize::MAX;

/// Neighbouring rows of one source array, or a stretch of NULLs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    source: usize,
    pub start: usize,
    pub len: usize,
}

impl Span {
    pub fn new(source: usize, rows: Range<usize>) -> Self {
        Self { source, start: rows.start, len: rows.len() }
    }

    pub fn row(source: usize, row: usize) -> Self {
        Self { source, start: row, len: 1 }
    }

    pub fn whole(source: usize, array: &dyn Array) -> Self {
        Self::new(source, 0..array.len())
    }

    pub fn nulls(len: usize) -> Self {
        Self { source: NO_SOURCE, start: 0, len }
    }

    /// `None` for NULLs.
    pub fn source(self) -> Option<usize> {
        (self.source != NO_SOURCE).then_some(self.source)
    }

    pub fn rows(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// The items of these rows, if each has `size` of them.
    pub fn times(self, size: usize) -> Self {
        Self { start: self.start * size, len: self.len * size, ..self }
    }
}

/// Spans in order. Those that continue each other are joined, and none is empty.
#[derive(Default)]
pub(super) struct Spans {
    spans: Vec<Span>,
    rows: usize,
}

impl Spans {
    #[inline]
    pub fn push(&mut self, span: Span) {
        self.rows += span.len;
        match self.spans.last_mut() {
            _ if span.len == 0 => {}
            Some(last)
                if last.source == span.source
                    && (span.source == NO_SOURCE || last.rows().end == span.start) =>
            {
                last.len += span.len;
            }
            _ => self.spans.push(span),
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Covers every row of `parts` once, in source order. Also says where each part starts in that cover.
    pub fn cover(parts: &[Span]) -> (Self, Vec<usize>) {
        let mut order: Vec<usize> = (0..parts.len()).filter(|&part| parts[part].len > 0).collect();
        order.sort_unstable_by_key(|&part| parts[part]);
        let (mut cover, mut starts) = (Self::default(), vec![0; parts.len()]);
        for index in order {
            let part = parts[index];
            let covered =
                cover.last().filter(|last| last.source == part.source).map_or(0, |last| last.rows().end);
            starts[index] = cover.rows - covered.saturating_sub(part.start);
            cover.push(Span::new(part.source, covered.max(part.start)..part.rows().end));
        }
        (cover, starts)
    }
}

impl Deref for Spans {
    type Target = [Span];

    fn deref(&self) -> &[Span] {
        &self.spans
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut all = Self::default();
        spans.into_iter().for_each(|span| all.push(span));
        all
    }
}

/// Calls `visit` for each row of `spans`, with its source and number unless it is NULL.
#[inline]
pub(super) fn for_each_row(
    sources: &[&dyn Array],
    spans: &[Span],
    mut visit: impl FnMut(Option<(usize, usize)>),
) {
    // Looking the bitmap up is a dynamic call, which would cost more than a span of one row.
    let bitmaps: Vec<_> = sources.iter().map(|source| source.nulls()).collect();
    for span in spans {
        let Some(source) = span.source() else {
            span.rows().for_each(|_| visit(None));
            continue;
        };
        let nulls = bitmaps[source];
        for row in span.rows() {
            visit(nulls.is_none_or(|nulls| nulls.is_valid(row)).then_some((source, row)));
        }
    }
}

/// The distinct `numbers`, which are below `limit`, in ascending order; and each number's place among them.
pub(super) fn rank(mut numbers: Vec<usize>, limit: usize) -> (Vec<usize>, Vec<usize>) {
    /// A table by number beats sorting until it has this many slots for each number.
    const SLOTS_PER_NUMBER: usize = 4;
    let mut distinct;
    if limit <= SLOTS_PER_NUMBER * numbers.len() {
        let mut places = vec![0; limit];
        numbers.iter().for_each(|&number| places[number] = 1);
        distinct = (0..limit).filter(|&number| places[number] == 1).collect::<Vec<_>>();
        distinct.iter().enumerate().for_each(|(place, &number)| places[number] = place);
        numbers.iter_mut().for_each(|number| *number = places[*number]);
    } else {
        distinct = numbers.clone();
        distinct.sort_unstable();
        distinct.dedup();
        numbers.iter_mut().for_each(|number| *number = distinct.partition_point(|other| other < number));
    }
    (distinct, numbers)
}
