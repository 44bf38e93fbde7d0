//! All of spilling: how rows go to disk, and how they are joined from there.
//!
//! 1. A [`BuildBuffer`] holds the build side. When that no longer fits, a [`Partitioner`] divides it by a hash,
//!    and some partitions go to disk. The rest become the table. [`TableContents`] is the two together.
//! 2. A [`ProbeSpiller`] sends the probe rows of spilled partitions after them.
//! 3. When the probe has ended, each pair of partitions is a [`Job`] that [`restore`] joins.
//! 4. An ordered join writes its rows as sorted runs with a [`RunWriter`], which a [`Merge`] puts together.
//!
//! A [`SpilledPartition`] is a list of [`SpillBlock`]s. [`codec`] has their bytes, and [`files`] holds them.

mod block;
mod build_buffer;
mod codec;
mod contents;
mod context;
mod eviction;
mod files;
mod folder;
mod ipc;
mod job;
mod partition;
mod partition_writer;
mod partitioner;
mod probe_spiller;
pub mod restore;
mod sort;
mod victims;

pub(crate) use block::{BlockWriter, SpillBlock};
pub(crate) use build_buffer::{BufferedRows, BuildBuffer};
pub(crate) use contents::{SpilledBuild, TableContents};
pub(crate) use context::SpillContext;
pub(crate) use eviction::Evictor;
pub(crate) use files::DiskUse;
pub(crate) use job::{Job, JobContext, JobOutput, JobStep};
pub(crate) use partition::{BlockReader, PartitionBlocks, SpilledPartition};
pub(crate) use partitioner::max_partitions;
pub(crate) use probe_spiller::ProbeSpiller;
pub(crate) use sort::{Merge, RunWriter, SortedRun};
