//! Reads back the Arrow IPC stream of one batch.
//!
//! Arrow's stream readers also join delta dictionaries, which no spill has, and so link a megabyte of kernels.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_data::UnsafeFlag;
use arrow_ipc::convert::fb_to_schema;
use arrow_ipc::reader::RecordBatchDecoder;
use arrow_ipc::root_as_message;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::{Error, ErrorKind, Result, array};

/// Before each message: a marker, and the length of the message without its body.
const PREFIX_BYTES: usize = 8;

/// The first batch of `stream`.
///
/// # Safety
/// `StreamWriter` wrote it, from valid arrays.
pub(super) unsafe fn read_batch(mut stream: Buffer) -> Result<RecordBatch> {
    let damaged = || Error::new(ErrorKind::Spill, "a spilled block does not hold the batch that was written");
    let (mut schema, mut dictionaries) = (SchemaRef::new(Schema::empty()), HashMap::new());
    let mut skip_validation = UnsafeFlag::new();
    // SAFETY: the caller's promise.
    unsafe { skip_validation.set(true) };
    loop {
        let body_start = PREFIX_BYTES + u32::from_le_bytes(array::read(&stream, 4)) as usize;
        let message = root_as_message(&stream[PREFIX_BYTES..body_start]).map_err(|_| damaged())?;
        let body = stream.slice_with_length(body_start, message.bodyLength() as usize);
        let read = |batch, schema| {
            RecordBatchDecoder::try_new(&body, batch, schema, &dictionaries, &message.version())?
                .with_skip_validation(skip_validation.clone())
                .read_record_batch()
        };
        if let Some(batch) = message.header_as_record_batch() {
            return Ok(read(batch, schema)?);
        } else if let Some(dictionary) = message.header_as_dictionary_batch() {
            #[expect(deprecated, reason = "nothing else gives the type of a dictionary's values")]
            let field = schema.fields_with_dict_id(dictionary.id()).first().map(|field| field.data_type());
            let Some(DataType::Dictionary(_, values)) = field else { return Err(damaged()) };
            let column = Schema::new(vec![Field::new("", values.as_ref().clone(), true)]);
            let values = read(dictionary.data().ok_or_else(damaged)?, Arc::new(column))?;
            dictionaries.insert(dictionary.id(), values.column(0).clone());
        } else {
            schema = Arc::new(fb_to_schema(message.header_as_schema().ok_or_else(damaged)?));
        }
        stream = stream.slice(body_start + body.len());
    }
}

#[cfg(test)]
mod tests {
    use arrow_ipc::writer::StreamWriter;

    use super::*;
    use crate::array::samples::{self, rows};

    #[test]
    fn every_type_is_read_back() {
        let mut rng = fastrand::Rng::with_seed(5);
        let generated: Vec<_> = samples::types().iter().map(|of| samples::array(of, 21, &mut rng)).collect();
        for column in generated.into_iter().chain(samples::integration_columns().concat()) {
            let column = array::compact(&column).unwrap();
            let batch = RecordBatch::try_from_iter([("a", column.clone()), ("b", column.clone())]).unwrap();
            // IPC has no dictionary of a dictionary.
            let Ok(mut writer) = StreamWriter::try_new(Vec::new(), batch.schema_ref()) else { continue };
            writer.write(&batch).unwrap();
            // SAFETY: it was just written.
            let read = unsafe { read_batch(Buffer::from_slice_ref(writer.into_inner().unwrap())) }.unwrap();
            assert!(read.columns().iter().all(|read| rows(read) == rows(&column)), "{}", column.data_type());
        }
    }
}
