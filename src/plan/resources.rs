//! The resource options, checked and with their defaults filled in.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use super::Options;
use crate::memory::{self, MIB, MemoryPool, show_size};
use crate::simd::{Level, VECTOR_SIZE};
use crate::stress::Switches;
use crate::{Error, Kernel, Result};

/// Smaller batches cost more in hand-overs than they save in cache misses.
const DEFAULT_BATCH_ROWS: usize = 64 * 1024;
/// About as many lookups as fit in the time that a line takes to arrive from memory.
const DEFAULT_PREFETCH: usize = 128;
/// Each round splits up to 512 ways, so only a hot key is still too large after these.
const DEFAULT_SPILL_ROUNDS: usize = 4;
const MIN_MEMORY_LIMIT: usize = MIB;
const MAX_THREADS: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Resources {
    pub threads: usize,
    pub batch_rows: usize,
    pub memory_limit: Option<usize>,
    pub memory_pool: Option<Arc<dyn MemoryPool>>,
    pub spill: bool,
    pub spill_dir: Option<PathBuf>,
    pub disk_limit: Option<u64>,
    pub max_spill_rounds: usize,
    pub kernel: Kernel,
    pub level: Level,
    pub partitions: Option<usize>,
    pub prefetch: usize,
    pub queue_depth: Option<usize>,
    pub seed: u64,
    pub stress: Switches,
}

impl Resources {
    /// Caps a very large `threads`: idle rayon workers search each other's queues, which grows with their square.
    pub fn useful_threads(&self) -> usize {
        if self.threads <= 64 { self.threads } else { self.threads.min(4 * memory::cpus()).max(64) }
    }

    pub fn new(options: &Options) -> Result<Self> {
        if options.settings.is_some() {
            let mut filled = options.clone();
            filled.load_settings()?;
            return Self::new(&filled);
        }
        let available = Kernel::available();
        let kernel = options.kernel.or(available.last().copied()).unwrap_or_default();
        let level = kernel.level().ok_or_else(|| {
            let names: Vec<String> = available.iter().map(Kernel::to_string).collect();
            Error::invalid(format!("this CPU cannot run the {kernel} kernel; it has {}", names.join(", ")))
        })?;
        let memory_limit = options.memory_limit.map(|limit| usize::try_from(limit).unwrap_or(usize::MAX));
        if let Some(limit) = memory_limit.filter(|&limit| limit < MIN_MEMORY_LIMIT) {
            let (limit, least) = (show_size(limit), show_size(MIN_MEMORY_LIMIT));
            return Err(Error::invalid(format!(
                "memory_limit is {limit}, below the least possible {least}; 16 MiB is enough for any join"
            )));
        }
        let partitions = within("partitions", options.partitions, 1..=4096)?;
        if let Some(partitions) = partitions.filter(|partitions| !partitions.is_power_of_two()) {
            return Err(Error::invalid(format!("partitions must be a power of two, not {partitions}")));
        }
        Ok(Self {
            threads: within("threads", options.threads, 1..=MAX_THREADS)?.unwrap_or_else(memory::cpus),
            batch_rows: within("batch_rows", options.batch_rows, 1..=u32::MAX as usize)?
                .unwrap_or(DEFAULT_BATCH_ROWS),
            memory_limit,
            memory_pool: options.memory_pool.clone(),
            spill: options.spill,
            spill_dir: options.spill_dir.clone(),
            disk_limit: options.disk_limit,
            max_spill_rounds: within("max_spill_rounds", options.max_spill_rounds, 0..=1024)?
                .unwrap_or(DEFAULT_SPILL_ROUNDS),
            kernel,
            level,
            partitions,
            prefetch: within("prefetch", options.prefetch, 0..=VECTOR_SIZE)?.unwrap_or(DEFAULT_PREFETCH),
            queue_depth: within("queue_depth", options.queue_depth, 1..=1 << 16)?,
            // 53 bits survive a trip through TOML or JSON.
            seed: options.seed.unwrap_or_else(|| RandomState::new().hash_one(0) >> 11),
            stress: Switches(
                #[cfg(feature = "stress")]
                options.stress,
            ),
        })
    }
}

fn within<T: PartialOrd + Display>(
    name: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    match value {
        Some(value) if !range.contains(&value) => Err(Error::invalid(format!(
            "{name} must be from {} to {}, not {value}",
            range.start(),
            range.end()
        ))),
        _ => Ok(value),
    }
}
