//! Arrow IPC, as a file or as a stream.

use std::collections::HashMap;
use std::io::BufWriter;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::ByteViewType;
use arrow_array::{
    Array, ArrayRef, BinaryViewArray, GenericByteViewArray, RecordBatch, RecordBatchWriter, StringViewArray,
    UInt64Array, make_array, new_empty_array,
};
use arrow_cast::cast_with_options;
use arrow_data::ArrayData;
use arrow_ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions, StreamWriter};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, SchemaRef};
use arrow_select::concat::concat;
use arrow_select::take::take;

use super::Encoder;
use super::destination::Writer;
use crate::pool::{Pool, Task};
use crate::read::{STRICT, batch_of};

pub(super) fn file(file: Writer, schema: SchemaRef, pool: &Pool) -> Result<Box<dyn Encoder>> {
    let options = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    let writer = FileWriter::try_new_with_options(BufWriter::new(file), &schema, options)?;
    Ok(Ipc::start(Sink { writer, dictionaries: Some(Vec::new()) }, pool))
}

pub(super) fn stream(file: Writer, schema: SchemaRef, pool: &Pool) -> Result<Box<dyn Encoder>> {
    Ok(Ipc::start(Sink { writer: StreamWriter::try_new_buffered(file, &schema)?, dictionaries: None }, pool))
}

/// Writes one batch while the next is joined.
struct Ipc<W> {
    /// The last batch's task, which gives the sink back.
    writing: Option<Task<Sink<W>>>,
    pool: Pool,
}

impl<W: RecordBatchWriter + Send + 'static> Ipc<W> {
    fn start(sink: Sink<W>, pool: &Pool) -> Box<dyn Encoder> {
        Box::new(Self { writing: Some(pool.spawn(|| Ok(sink))), pool: pool.clone() })
    }

    fn wait(&mut self) -> Result<Sink<W>> {
        self.writing.take().context("an earlier write failed")?.wait()
    }
}

impl<W: RecordBatchWriter + Send + 'static> Encoder for Ipc<W> {
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let mut sink = self.wait()?;
        self.writing = Some(self.pool.spawn(move || sink.write(&batch).map(|()| sink)));
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        Ok(self.wait()?.writer.close()?)
    }
}

struct Sink<W> {
    writer: W,
    /// In a file a dictionary may only grow. These are in depth-first order. A stream needs none.
    dictionaries: Option<Vec<Dictionary>>,
}

impl<W: RecordBatchWriter> Sink<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut next_dictionary = 0;
        let prepared = |column: &ArrayRef| {
            let changed = self.prepare(&column.to_data(), &mut next_dictionary)?;
            Ok(changed.map_or_else(|| column.clone(), make_array))
        };
        let columns = batch.columns().iter().map(prepared).collect::<Result<_>>()?;
        Ok(self.writer.write(&batch_of(batch.schema(), columns, batch.num_rows())?)?)
    }

    /// `data` with compact views and the codes of the file's dictionaries, or `None` if it can stay as it is.
    fn prepare(&mut self, data: &ArrayData, next: &mut usize) -> Result<Option<ArrayData>> {
        match (data.data_type(), &mut self.dictionaries) {
            (DataType::Utf8View, _) => Ok(compacted(&StringViewArray::from(data.clone()))),
            (DataType::BinaryView, _) => Ok(compacted(&BinaryViewArray::from(data.clone()))),
            (DataType::Dictionary(..), None) => Ok(None),
            (DataType::Dictionary(code_type, value_type), Some(dictionaries)) => {
                if *next == dictionaries.len() {
                    dictionaries.push(Dictionary::new(value_type)?);
                }
                let (dictionary, array) = (&mut dictionaries[*next], make_array(data.clone()));
                *next += 1;
                let array = array.as_any_dictionary();
                let codes = take(&dictionary.codes_of(array.values())?, array.keys(), None)?;
                let codes = cast_with_options(&codes, code_type, &STRICT).with_context(|| {
                    format!("a dictionary outgrows its {code_type} codes; write a stream (.arrows)")
                })?;
                let values = dictionary.values.to_data();
                let values = self.prepare(&values, next)?.unwrap_or(values);
                let recoded = codes.into_data().into_builder().data_type(data.data_type().clone());
                Ok(Some(recoded.child_data(vec![values]).build()?))
            }
            _ => {
                let (mut children, mut has_changed) = (data.child_data().to_vec(), false);
                for child in &mut children {
                    if let Some(changed) = self.prepare(child, next)? {
                        (*child, has_changed) = (changed, true);
                    }
                }
                Ok(has_changed
                    .then(|| data.clone().into_builder().child_data(children).build())
                    .transpose()?)
            }
        }
    }
}

/// The writer takes the whole of every buffer that a view points into, with the text of rows that did not match.
fn compacted<T: ByteViewType>(views: &GenericByteViewArray<T>) -> Option<ArrayData> {
    (!views.data_buffers().is_empty()).then(|| views.gc().into_data())
}

/// Every value that one dictionary column has had so far.
struct Dictionary {
    values: ArrayRef,
    converter: RowConverter,
    codes: HashMap<Box<[u8]>, u64>,
    /// The last batch's values and their codes: most batches share them.
    last: Option<(ArrayData, UInt64Array)>,
}

impl Dictionary {
    fn new(value_type: &DataType) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(value_type.clone())])?;
        Ok(Self { values: new_empty_array(value_type), converter, codes: HashMap::new(), last: None })
    }

    fn codes_of(&mut self, values: &ArrayRef) -> Result<UInt64Array> {
        if let Some((_, codes)) = self.last.as_ref().filter(|(last, _)| last.ptr_eq(&values.to_data())) {
            return Ok(codes.clone());
        }
        let (rows, mut added) = (self.converter.convert_columns(std::slice::from_ref(values))?, Vec::new());
        let codes = UInt64Array::from_iter_values(rows.iter().enumerate().map(|(at, row)| {
            let next_code = self.codes.len() as u64;
            *self.codes.entry(row.data().into()).or_insert_with(|| {
                added.push(at as u64);
                next_code
            })
        }));
        if !added.is_empty() {
            self.values = concat(&[&self.values, &take(values, &UInt64Array::from(added), None)?])?;
        }
        self.last = Some((values.to_data(), codes.clone()));
        Ok(codes)
    }
}
