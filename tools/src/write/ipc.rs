//! Arrow IPC, as a file or as a stream.

use std::collections::HashMap;
use std::io::BufWriter;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchWriter, UInt64Array, make_array, new_empty_array,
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
use crate::read::{STRICT, batch_of};

pub(super) fn file(file: Writer, schema: SchemaRef) -> Result<Box<dyn Encoder>> {
    let options = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    let writer = FileWriter::try_new_with_options(BufWriter::new(file), &schema, options)?;
    Ok(Box::new(Ipc { writer, dictionaries: Some(Vec::new()) }))
}

pub(super) fn stream(file: Writer, schema: SchemaRef) -> Result<Box<dyn Encoder>> {
    Ok(Box::new(Ipc { writer: StreamWriter::try_new_buffered(file, &schema)?, dictionaries: None }))
}

struct Ipc<W> {
    writer: W,
    /// In a file a dictionary may only grow. These are in depth-first order. A stream needs none.
    dictionaries: Option<Vec<Dictionary>>,
}

impl<W: RecordBatchWriter> Encoder for Ipc<W> {
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let mut next_dictionary = 0;
        let mut prepare = |column: &ArrayRef| -> Result<ArrayRef> {
            Ok(match (column.data_type(), &mut self.dictionaries) {
                // The writer would copy the whole of every buffer that a view points into.
                (DataType::Utf8View, _) => Arc::new(column.as_string_view().gc()),
                (DataType::BinaryView, _) => Arc::new(column.as_binary_view().gc()),
                (_, Some(dictionaries)) => {
                    match recode(&column.to_data(), dictionaries, &mut next_dictionary)? {
                        Some(recoded) => make_array(recoded),
                        None => column.clone(),
                    }
                }
                (_, None) => column.clone(),
            })
        };
        let columns = batch.columns().iter().map(&mut prepare).collect::<Result<_>>()?;
        Ok(self.writer.write(&batch_of(batch.schema(), columns, batch.num_rows())?)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.writer.close()?)
    }
}

/// `data` with the codes of the file's dictionaries, or `None` if it holds no dictionary.
fn recode(
    data: &ArrayData,
    dictionaries: &mut Vec<Dictionary>,
    next: &mut usize,
) -> Result<Option<ArrayData>> {
    if let DataType::Dictionary(code_type, value_type) = data.data_type() {
        let at = *next;
        *next += 1;
        if at == dictionaries.len() {
            dictionaries.push(Dictionary::new(value_type)?);
        }
        let array = make_array(data.clone());
        let array = array.as_any_dictionary();
        let codes = take(&dictionaries[at].codes_of(array.values())?, array.keys(), None)?;
        let codes = cast_with_options(&codes, code_type, &STRICT).with_context(|| {
            format!("a dictionary outgrows its {code_type} codes; write a stream (.arrows)")
        })?;
        let values = dictionaries[at].values.to_data();
        let values = recode(&values, dictionaries, next)?.unwrap_or(values);
        let recoded = codes.into_data().into_builder().data_type(data.data_type().clone());
        return Ok(Some(recoded.child_data(vec![values]).build()?));
    }
    let (mut children, before) = (Vec::new(), *next);
    for child in data.child_data() {
        children.push(recode(child, dictionaries, next)?.unwrap_or_else(|| child.clone()));
    }
    Ok((*next > before).then(|| data.clone().into_builder().child_data(children).build()).transpose()?)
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
