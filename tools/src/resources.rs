//! Shares the threads and the memory limit between the join and the files around it.

use anyhow::{Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use keyweld::{Options, Settings};

use crate::task::TaskPool;

const MIN_MEMORY_LIMIT: u64 = 8 << 20;
/// From here on, the free memory that mimalloc keeps is a small part of the limit.
const FAST_HEAP_MEMORY_LIMIT: u64 = 4 << 30;
/// Enough for a few Parquet row groups on the way in and on the way out.
const FILE_BYTES_PER_THREAD: usize = 128 << 20;
/// The files take at most one part in this many of the memory limit.
const FILE_SHARE: u64 = 4;
const MAX_FILE_BYTES: usize = 2 << 30;
const MIN_CHUNK_BYTES: usize = 32 << 10;
const MAX_CHUNK_BYTES: usize = 1 << 20;
/// A chunk of text, the offsets of its fields and its columns are in memory together.
const CHUNK_GROWTH: usize = 4;

/// What the readers and the writer may use.
#[derive(Clone)]
pub struct IoResources {
    pub pool: TaskPool,
    /// The threads that run the pool's tasks, the calling one included.
    pub threads: usize,
    /// The bytes that may be on their way in, and again on their way out.
    pub buffer_bytes: usize,
    /// What the files take when the memory limit is large.
    max_file_bytes: usize,
}

impl IoResources {
    /// Takes the files' share out of `options`, which keep the rest for the join.
    pub fn take_from(options: &mut Options) -> Result<Self> {
        fill_from_settings(options)?;
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let mut threads = cpus;
        // With every CPU allowed, both may use them all. The calling thread works for both.
        if let Some(allowed) = options.threads.filter(|allowed| (1..cpus).contains(allowed)) {
            let for_join = allowed.div_ceil(3);
            options.threads = Some(for_join);
            threads = allowed - for_join + 1;
        }
        if options.memory_limit.is_none_or(|limit| limit >= FAST_HEAP_MEMORY_LIMIT) {
            crate::allocator::use_mimalloc();
        } else {
            crate::allocator::release_large_blocks();
        }
        let max_file_bytes = (FILE_BYTES_PER_THREAD * threads).min(MAX_FILE_BYTES);
        let mut bytes = max_file_bytes;
        if let Some(limit) = &mut options.memory_limit {
            ensure!(
                *limit >= MIN_MEMORY_LIMIT,
                "the memory limit of {limit} bytes is below the minimum, 8MiB"
            );
            bytes = bytes.min(usize::try_from(*limit / FILE_SHARE).unwrap_or(usize::MAX));
            *limit -= bytes as u64;
        }
        let buffer_bytes = bytes / 2;
        let threads = threads.min(buffer_bytes / (2 * CHUNK_GROWTH * MIN_CHUNK_BYTES));
        Ok(Self { pool: TaskPool::new(threads)?, threads, buffer_bytes, max_file_bytes })
    }

    /// The `--memory-limit` that leaves `join_bytes` for the join.
    pub fn limit_for(&self, join_bytes: u64) -> u64 {
        join_bytes + join_bytes.div_ceil(FILE_SHARE - 1).min(self.max_file_bytes as u64)
    }

    /// How many short tasks a stream keeps under way, so that no thread runs out.
    pub fn depth(&self) -> usize {
        2 * self.threads + 2
    }

    /// How much text one task decodes.
    pub fn chunk_bytes(&self) -> usize {
        (self.buffer_bytes / (self.depth() * CHUNK_GROWTH)).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES)
    }
}

/// Puts the values of the settings file, if there is one, in its place.
pub fn fill_from_settings(options: &mut Options) -> Result<()> {
    if let Some(path) = options.settings.take() {
        Settings::load(&path)?.fill(options);
    }
    Ok(())
}

/// About the bytes that the rows of `batch` refer to, however large the buffers that they share.
pub fn byte_size(batch: &RecordBatch) -> usize {
    let of_column = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View => 16 * column.len() + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * column.len() + column.as_binary_view().total_buffer_bytes_used(),
        _ => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()),
    };
    // In a wide batch of few rows, the arrays themselves take more than their values.
    const BYTES_PER_ARRAY: usize = 256;
    batch.columns().iter().map(of_column).sum::<usize>() + BYTES_PER_ARRAY * batch.num_columns()
}
