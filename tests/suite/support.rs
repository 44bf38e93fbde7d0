//! What many tests need: batches and streams in, rows as text out, and a watch on what a join holds.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use keyweld::{Input, JoinKind, Joined, MemoryPool, Options, Result, Side};

/// How NULL is written, in and out.
pub const NULL: &str = "-";
pub const MIB: u64 = 1 << 20;

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

/// A batch from text such as `"k,name 1,x -,y"`. A column of numbers is `Int64`, any other `Utf8`.
pub fn table(text: &str) -> RecordBatch {
    let lines: Vec<Vec<&str>> = text.split_whitespace().map(|line| line.split(',').collect()).collect();
    let column = |at: usize| -> ArrayRef {
        let cells = lines[1..].iter().map(|line| Some(line[at]).filter(|&cell| cell != NULL));
        match cells
            .clone()
            .map(|cell| cell.map(str::parse::<i64>).transpose())
            .collect::<Result<Int64Array, _>>()
        {
            Ok(numbers) => Arc::new(numbers),
            Err(_) => Arc::new(StringArray::from_iter(cells)),
        }
    };
    let columns = lines[0].iter().enumerate().map(|(at, name)| (name, column(at), true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

pub fn numbers(rows: Range<usize>, value: impl Fn(i64) -> i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.map(|row| value(row as i64))))
}

/// Each row's number, padded to `width` bytes.
pub fn texts(rows: Range<usize>, width: usize) -> ArrayRef {
    let text = |row: usize| "0".repeat(width - row.to_string().len()) + &row.to_string();
    Arc::new(StringArray::from_iter_values(rows.map(text)))
}

/// A stream of unknown length, whose batches are made as they are read.
pub fn stream(
    rows: usize,
    batch_rows: usize,
    make: impl Fn(Range<usize>) -> RecordBatch + Send + 'static,
) -> Input {
    let schema = make(0..0).schema();
    let batches =
        (0..rows).step_by(batch_rows).map(move |start| Ok(make(start..rows.min(start + batch_rows))));
    Input::new(RecordBatchIterator::new(batches, schema))
}

/// The keys `k` = 0, 1, 2 and so on, each with `width` bytes of text `v`.
pub fn counting(rows: usize, width: usize) -> Input {
    stream(rows, 4096, move |rows| {
        batch([("k", numbers(rows.clone(), |row| row)), ("v", texts(rows, width))])
    })
}

/// A join on `k`.
pub fn on_k(how: JoinKind) -> Options {
    Options { how, ..Options::on(["k"]) }
}

/// A join on `k` that builds the right side within 16 MiB.
pub fn limited(how: JoinKind) -> Options {
    Options { memory_limit: Some(16 * MIB), build: Some(Side::Right), ..on_k(how) }
}

pub fn cells(column: &dyn Array) -> Vec<String> {
    let nulls = column.logical_nulls();
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null(NULL)).unwrap();
    let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    (0..column.len())
        .map(|row| if is_null(row) { NULL.into() } else { formatter.value(row).to_string() })
        .collect()
}

/// Each row's cells, with commas between.
pub fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let lines = |batch: &RecordBatch| {
        let columns: Vec<_> = batch.columns().iter().map(|column| cells(column)).collect();
        let line = move |row: usize| columns.iter().map(|cells| &*cells[row]).collect::<Vec<_>>().join(",");
        (0..batch.num_rows()).map(line)
    };
    batches.iter().flat_map(lines).collect()
}

pub fn drain(joined: &mut Joined) -> Result<Vec<RecordBatch>> {
    std::iter::from_fn(|| joined.next_batch().transpose()).collect()
}

/// Reads the rest of a join without keeping it.
pub fn count(joined: &mut Joined) -> Result<usize> {
    std::iter::from_fn(|| joined.next_batch().transpose()).map(|batch| Ok(batch?.num_rows())).sum()
}

/// The rows of a join with spaces between, sorted unless it is `ordered`.
pub fn joined(left: impl Into<Input>, right: impl Into<Input>, options: &Options) -> String {
    let batches = keyweld::join(left, right, options).and_then(|mut joined| drain(&mut joined));
    let mut rows = rows(&batches.unwrap_or_else(|error| panic!("{error}\n{options:?}")));
    if !options.ordered {
        rows.sort();
    }
    rows.join(" ")
}

/// The way to each file of `folder` that this process has open, where the system tells.
pub fn open_files(folder: &Path) -> Vec<PathBuf> {
    let links = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let is_inside = |link: &PathBuf| link.read_link().is_ok_and(|file| file.starts_with(folder));
    links.map(|link| link.path()).filter(is_inside).collect()
}

pub fn assert_no_trace_in(folder: &Path) {
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 0, "a spill file has a name");
    assert!(open_files(folder).is_empty(), "a spill file is still open");
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    assert!(!mappings.contains(folder.to_str().unwrap()), "a spill file is still mapped");
}

/// A host's memory pool.
#[derive(Debug)]
pub struct Pool {
    limit: usize,
    /// The numbers of the requests that it refuses in any case.
    refused: Range<usize>,
    pub requests: AtomicUsize,
    reserved: AtomicUsize,
}

impl Pool {
    pub fn new(limit: u64, refused: Range<usize>) -> Arc<Self> {
        Arc::new(Self { limit: limit as usize, refused, requests: 0.into(), reserved: 0.into() })
    }

    pub fn unlimited() -> Arc<Self> {
        Self::new(u64::MAX, 0..0)
    }

    pub fn reserved(&self) -> usize {
        self.reserved.load(SeqCst)
    }
}

impl MemoryPool for Pool {
    fn try_reserve(&self, bytes: usize) -> bool {
        let grow = |reserved: usize| reserved.checked_add(bytes).filter(|&sum| sum <= self.limit);
        !self.refused.contains(&self.requests.fetch_add(1, SeqCst))
            && self.reserved.fetch_update(SeqCst, SeqCst, grow).is_ok()
    }

    fn release(&self, bytes: usize) {
        assert!(self.reserved.fetch_sub(bytes, SeqCst) >= bytes, "more came back than was reserved");
    }
}
