//! One flat column of one row group as compressed pages.

use anyhow::{Result, ensure};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::values::{self, ChunkValues, PlainValue};
use super::{Codec, categories, hybrid};

const PAGE_BYTES: usize = 256 << 10;

pub fn encode(
    arrays: &[ArrayRef],
    column: ColumnDescPtr,
    codec: Codec,
) -> Result<(Bytes, ColumnCloseResult)> {
    let mut present = Vec::new();
    if column.max_def_level() > 0 {
        for array in arrays {
            match array.logical_nulls() {
                Some(nulls) => present.extend(nulls.iter().map(u16::from)),
                None => present.resize(present.len() + array.len(), 1),
            }
        }
    }
    let chunk = FlatChunk { rows: arrays.iter().map(|array| array.len()).sum(), present, column, codec };
    match chunk.column.physical_type() {
        _ if matches!(arrays[0].data_type(), DataType::Dictionary(..)) => {
            chunk.encode(&categories::values(arrays, &categories::dictionaries(arrays)?)?)
        }
        Type::BYTE_ARRAY => chunk.encode(&values::texts(&values::as_views(arrays)?)),
        _ => chunk.encode(&values::integers(arrays)),
    }
}

struct FlatChunk {
    column: ColumnDescPtr,
    codec: Codec,
    rows: usize,
    /// For each row 1, or 0 for NULL. Empty if the column cannot hold NULL.
    present: Vec<u16>,
}

impl FlatChunk {
    fn encode<T: PlainValue>(&self, values: &ChunkValues<T>) -> Result<(Bytes, ColumnCloseResult)> {
        let stored = self.column.physical_type();
        let mut pages = PageBuffer::new(self.codec);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        let (count, data_start) = match values {
            ChunkValues::Plain(values) => {
                self.add_data(&mut pages, Encoding::PLAIN, T::plain_bytes(values), |range, body| {
                    T::add_plain(&values[range], stored, body);
                })?;
                (values.len(), 0)
            }
            ChunkValues::Coded(dictionary) | ChunkValues::Ordered(dictionary) => {
                let (entries, codes) = (&dictionary.entries, &dictionary.codes);
                T::add_plain(entries, stored, &mut pages.body);
                let (num_values, encoding) = (entries.len() as u32, Encoding::PLAIN);
                pages.add(|buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false })?;
                let data_start = pages.sink.bytes_written();
                let width = (entries.len() - 1).max(1).ilog2() as usize + 1;
                self.add_data(
                    &mut pages,
                    Encoding::RLE_DICTIONARY,
                    codes.len() * width / 8,
                    |range, body| {
                        body.push(width as u8);
                        hybrid::encode(&codes[range], width, body);
                    },
                )?;
                encodings.push(Encoding::RLE_DICTIONARY);
                (codes.len(), data_start)
            }
        };
        ensure!(
            count == self.rows || !self.present.is_empty(),
            "column {:?} may not hold NULL",
            self.column.name()
        );
        let bytes = Bytes::from(pages.sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(self.codec.into())
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(pages.uncompressed_bytes as i64)
            .set_dictionary_page_offset((data_start > 0).then_some(0))
            .set_data_page_offset(data_start as i64)
            .set_statistics(values.statistics(stored, (self.rows - count) as u64))
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, self.rows as u64);
        let (bloom_filter, column_index, offset_index) = (None, None, None);
        Ok((
            bytes,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter,
                column_index,
                offset_index,
            },
        ))
    }

    /// `add_values` encodes a range of the values that are not NULL, which take `bytes` in all.
    fn add_data(
        &self,
        pages: &mut PageBuffer,
        encoding: Encoding,
        bytes: usize,
        add_values: impl Fn(std::ops::Range<usize>, &mut Vec<u8>),
    ) -> Result<()> {
        let page_rows = self.rows.div_ceil(bytes / PAGE_BYTES + 1);
        let mut next_value = 0;
        for first in (0..self.rows).step_by(page_rows) {
            let rows = page_rows.min(self.rows - first);
            let mut values = rows;
            if let Some(present) = self.present.get(first..first + rows) {
                values = present.iter().map(|&present| usize::from(present)).sum();
                pages.body.extend([0; 4]);
                hybrid::encode(present, 1, &mut pages.body);
                let length = pages.body.len() as u32 - 4;
                pages.body[..4].copy_from_slice(&length.to_le_bytes());
            }
            add_values(next_value..next_value + values, &mut pages.body);
            next_value += values;
            pages.add(|buf| Page::DataPage {
                buf,
                num_values: rows as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?;
        }
        Ok(())
    }
}

struct PageBuffer {
    sink: TrackedWrite<Vec<u8>>,
    /// The next page, before compression.
    body: Vec<u8>,
    codec: Codec,
    snappy: snap::raw::Encoder,
    uncompressed_bytes: usize,
}

impl PageBuffer {
    fn new(codec: Codec) -> Self {
        let (sink, snappy) = (TrackedWrite::new(Vec::new()), snap::raw::Encoder::new());
        Self { sink, body: Vec::new(), codec, snappy, uncompressed_bytes: 0 }
    }

    fn add(&mut self, page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let compressed = match self.codec {
            Codec::Snappy => self.snappy.compress_vec(&self.body)?,
            Codec::Zstd => zstd::bulk::compress(&self.body, 1)?,
            Codec::None => self.body.clone(),
        };
        let page = CompressedPage::new(page(compressed.into()), self.body.len());
        self.uncompressed_bytes +=
            SerializedPageWriter::new(&mut self.sink).write_page(page)?.uncompressed_size;
        self.body.clear();
        Ok(())
    }
}
