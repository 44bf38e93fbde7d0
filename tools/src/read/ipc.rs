//! Arrow IPC, as a file or as a stream.

use std::io::{Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::RecordBatchReader;
use arrow_ipc::reader::{FileReader, StreamReader};
use parking_lot::Mutex;

use super::input::InputFile;
use super::stream::in_steps;
use super::{Decoder, Jobs, Source};
use crate::resources::IoResources;

const FILE_MAGIC: &[u8] = b"ARROW1";
/// For a guess at the rows from the size, since neither form states them in one place.
const BYTES_PER_VALUE: u64 = 8;

struct IpcReader {
    input: InputFile,
    /// The stream of a pipe, which has read the schema and cannot start again.
    pipe: Mutex<Option<Box<dyn RecordBatchReader + Send>>>,
    is_file: bool,
}

pub fn open(input: InputFile) -> Result<Source> {
    let (mut bytes, mut start) = (input.bytes(), Vec::new());
    bytes.by_ref().take(FILE_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_file = start == FILE_MAGIC;
    let input = if is_file { input.into_regular(&start)? } else { input };
    let reader: Box<dyn RecordBatchReader + Send> = match is_file {
        true => Box::new(FileReader::try_new_buffered(input.at(0), None)?),
        false => Box::new(StreamReader::try_new_buffered(Cursor::new(start).chain(bytes), None)?),
    };
    let fields = reader.schema().fields().clone();
    let rows = input.size.map(|size| size / (BYTES_PER_VALUE * fields.len().max(1) as u64));
    let pipe = Mutex::new(input.size.is_none().then_some(reader));
    Ok(Source {
        name: input.name.clone(),
        fields,
        rows,
        decoder: Arc::new(IpcReader { input, pipe, is_file }),
    })
}

impl Decoder for IpcReader {
    fn jobs(self: Arc<Self>, wanted: Arc<[usize]>, resources: &IoResources) -> Result<Jobs> {
        let (name, columns) = (self.input.name.clone(), Some(wanted.to_vec()));
        let unreadable = || format!("cannot read {name}");
        let batches: Box<dyn Iterator<Item = _> + Send> = match self.pipe.lock().take() {
            Some(pipe) => Box::new(pipe.map(move |batch| batch?.project(&wanted))),
            None if self.is_file => {
                Box::new(FileReader::try_new_buffered(self.input.at(0), columns).with_context(unreadable)?)
            }
            None => {
                Box::new(StreamReader::try_new_buffered(self.input.at(0), columns).with_context(unreadable)?)
            }
        };
        let job = in_steps(batches, resources.chunk_bytes(), name);
        Ok(Jobs { next: Box::new(std::iter::once(Ok(job))), depth: 1 })
    }
}
