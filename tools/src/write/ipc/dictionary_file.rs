//! An Arrow file with dictionary columns.
//!
//! A file has one dictionary for each column, while each batch may bring its own. The library can only append
//! deltas, which Polars refuses. So batches are written with codes into a merged dictionary, and the dictionaries
//! follow the last batch, as the format allows: readers find them through the footer.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array, new_empty_array};
use arrow_cast::cast_with_options;
use arrow_ipc::convert::IpcSchemaEncoder;
use arrow_ipc::writer::{
    DictionaryTracker, EncodedData, IpcDataGenerator, IpcWriteContext, IpcWriteOptions, write_message,
};
use arrow_ipc::{Block, Footer, FooterArgs, MetadataVersion};
use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef};
use arrow_select::take::take;

use super::BatchSink;
use crate::nested::{convert_leaves, leaves, map_leaves, with_type};
use crate::read::{STRICT, batch_of};
use crate::write::destination::Writer;
use crate::write::merged::MergedDictionary;

const MAGIC: &[u8] = b"ARROW1";
/// The library's default, to which it pads each message.
const ALIGNMENT: usize = 64;
const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

pub fn has_dictionary(schema: &Schema) -> bool {
    schema.fields().iter().flat_map(leaves).any(|leaf| matches!(leaf.data_type(), DataType::Dictionary(..)))
}

pub struct DictionaryFile {
    file: BufWriter<Writer>,
    position: usize,
    schema: SchemaRef,
    /// `schema` with integers in place of dictionaries. A batch of either has the same bytes in a file.
    codes_schema: SchemaRef,
    /// In the order of the schema's leaves.
    dictionaries: Vec<MergedDictionary>,
    /// Knows the numbers by which the schema refers to its dictionaries.
    tracker: DictionaryTracker,
    context: IpcWriteContext,
    batches: Vec<Block>,
}

impl DictionaryFile {
    pub fn new(file: Writer, schema: SchemaRef) -> Result<Self> {
        let mut dictionaries = Vec::new();
        let mut as_codes = |leaf: &FieldRef| match leaf.data_type() {
            DataType::Dictionary(codes, values) => {
                dictionaries.push(MergedDictionary::new(values));
                with_type(leaf, DataType::clone(codes))
            }
            _ => leaf.clone(),
        };
        let codes: Fields = schema.fields().iter().map(|field| map_leaves(field, &mut as_codes)).collect();
        let (mut file, mut tracker) = (BufWriter::new(file), DictionaryTracker::new(true));
        file.write_all(&[MAGIC, &[0; ALIGNMENT - MAGIC.len()]].concat())?;
        let options = IpcWriteOptions::default();
        let header =
            IpcDataGenerator {}.schema_to_bytes_with_dictionary_tracker(&schema, &mut tracker, &options);
        let mut file = Self {
            file,
            position: ALIGNMENT,
            schema,
            codes_schema: Arc::new(Schema::new(codes)),
            dictionaries: dictionaries.into_iter().collect::<Result<_>>()?,
            tracker,
            context: IpcWriteContext::default(),
            batches: Vec::new(),
        };
        file.append(header)?;
        Ok(file)
    }

    fn append(&mut self, message: EncodedData) -> Result<Block> {
        let (header, body) = write_message(&mut self.file, message, &IpcWriteOptions::default())?;
        let block = Block::new(self.position as i64, header.try_into()?, body as i64);
        self.position += header + body;
        Ok(block)
    }

    /// The messages of the dictionaries of `batch`, and its own.
    fn encode(&mut self, batch: &RecordBatch) -> Result<(Vec<EncodedData>, EncodedData)> {
        Ok(IpcDataGenerator {}.encode(
            batch,
            &mut self.tracker,
            &IpcWriteOptions::default(),
            &mut self.context,
        )?)
    }

    /// A batch without rows that has the merged dictionaries.
    fn dictionaries_as_batch(&mut self) -> Result<RecordBatch> {
        let mut dictionaries = self.dictionaries.drain(..);
        let mut attach = |codes: &ArrayRef, to: &DataType| {
            let values = dictionaries.next().expect("each dictionary leaf has one").into_values()?;
            let empty = codes.to_data().into_builder().data_type(to.clone());
            Ok(make_array(empty.child_data(vec![values.to_data()]).build()?))
        };
        let column = |(codes, field): (&FieldRef, &FieldRef)| {
            convert_leaves(&new_empty_array(codes.data_type()), field.data_type(), &mut attach)
        };
        let columns = self.codes_schema.fields().iter().zip(self.schema.fields()).map(column);
        batch_of(self.schema.clone(), columns.collect::<Result<_>>()?, 0)
    }
}

impl BatchSink for DictionaryFile {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut dictionaries = self.dictionaries.iter_mut();
        let mut recode = |array: &ArrayRef, to: &DataType| {
            // Other leaves come here only if their type is not that of the schema.
            let Some(array) = array.as_any_dictionary_opt() else { return Ok(array.clone()) };
            let dictionary = dictionaries.next().expect("each dictionary leaf has one");
            let codes = take(&dictionary.codes_of(array.values())?, array.keys(), None)?;
            cast_with_options(&codes, to, &STRICT)
                .with_context(|| format!("its dictionary outgrows its {to} codes; write a stream (.arrows)"))
        };
        let column = |(array, field): (&ArrayRef, &FieldRef)| {
            convert_leaves(array, field.data_type(), &mut recode)
                .with_context(|| format!("column {:?}", field.name()))
        };
        let columns = batch.columns().iter().zip(self.codes_schema.fields()).map(column);
        let codes = batch_of(self.codes_schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())?;
        let (_, message) = self.encode(&codes)?;
        let block = self.append(message)?;
        self.batches.push(block);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let last = self.dictionaries_as_batch()?;
        let (messages, _) = self.encode(&last)?;
        let blocks = messages.into_iter().map(|message| self.append(message)).collect::<Result<Vec<_>>>()?;
        let (mut builder, mut tracker) =
            (flatbuffers::FlatBufferBuilder::new(), DictionaryTracker::new(true));
        let mut encoder = IpcSchemaEncoder::new().with_dictionary_tracker(&mut tracker);
        let footer = FooterArgs {
            version: MetadataVersion::V5,
            schema: Some(encoder.schema_to_fb_offset(&mut builder, &self.schema)),
            dictionaries: Some(builder.create_vector(&blocks)),
            recordBatches: Some(builder.create_vector(&self.batches)),
            custom_metadata: None,
        };
        let footer = Footer::create(&mut builder, &footer);
        builder.finish(footer, None);
        let footer = builder.finished_data();
        for part in [&END_OF_STREAM, footer, &i32::try_from(footer.len())?.to_le_bytes(), MAGIC] {
            self.file.write_all(part)?;
        }
        Ok(self.file.flush()?)
    }
}
