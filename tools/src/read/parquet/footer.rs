//! Reads a Parquet file's footer.

use anyhow::{Result, ensure};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use crate::read::input::InputFile;
use crate::task::contain;

/// A list takes two levels, so this is deeper than any type that a join accepts.
const MAX_SCHEMA_LEVELS: usize = 128;

/// The library recurses through the schema before its depth can be known. So that happens on a stack with
/// room for as many levels as the footer could hold, of which only the part in use takes memory.
pub fn read(input: &InputFile) -> Result<ParquetMetaData> {
    const STACK_PER_BYTE: usize = 1024;
    let tail = input.get_bytes(input.len().saturating_sub(FOOTER_SIZE as u64), FOOTER_SIZE).ok();
    let len =
        tail.and_then(|tail| FooterTail::try_from(&tail[..]).ok()).map_or(0, |tail| tail.metadata_length());
    let read = || {
        let metadata = ParquetMetaDataReader::new().parse_and_finish(input)?;
        let root = vec![metadata.file_metadata().schema()];
        let mut levels = std::iter::successors(Some(root), |types| {
            let groups = types.iter().filter(|parent| parent.is_group());
            Some(groups.flat_map(|group| group.get_fields()).map(|child| &**child).collect())
        });
        let is_shallow = levels.nth(MAX_SCHEMA_LEVELS).is_none_or(|types| types.is_empty());
        ensure!(is_shallow, "its schema nests more than {MAX_SCHEMA_LEVELS} levels deep");
        Ok(metadata)
    };
    let thread = std::thread::Builder::new().stack_size((len * STACK_PER_BYTE).clamp(8 << 20, 512 << 20));
    std::thread::scope(|scope| thread.spawn_scoped(scope, || contain(read))?.join().expect("it is contained"))
}
