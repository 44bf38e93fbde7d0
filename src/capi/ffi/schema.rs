//! Schemas, in and out.

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use arrow_schema::ffi::Flags;
use arrow_schema::{DataType, Schema, SchemaRef};

use super::ArrowSchema;
use super::metadata::{self, MetadataMap};
use crate::types::{MAX_NESTING_LEVELS, child_types};
use crate::{Error, Result};

/// The columns that a host's schema describes. The host keeps the schema.
pub(crate) fn import_schema(schema: &ArrowSchema) -> Result<SchemaRef> {
    let refuse = |cause: String| Error::invalid(format!("bad Arrow schema: {cause}"));
    if schema.release.is_none() {
        return Err(refuse("it was already released".into()));
    }
    let schema = &checked_copy(schema, 0).map_err(refuse)?;
    if schema.format() != "+s" {
        return Err(refuse(format!(
            "an input is a struct of columns, but its format is {:?}",
            schema.format()
        )));
    }
    let schema = Schema::try_from(schema).map_err(|cause| refuse(cause.to_string()))?;
    for field in schema.fields() {
        check_type(field.data_type())
            .map_err(|cause| refuse(format!("column {:?}: {cause}", field.name())))?;
    }
    Ok(Arc::new(schema))
}

/// A copy without what makes arrow-rs's parser panic, fail or drop metadata.
fn checked_copy(schema: &ArrowSchema, level: usize) -> Result<ArrowSchema, String> {
    if level > MAX_NESTING_LEVELS {
        return Err(format!("types nest more than {MAX_NESTING_LEVELS} levels deep"));
    }
    // SAFETY: the interface has both be NULL or end in NUL, and they are used while `schema` is borrowed.
    let (name, format) = unsafe { (text(schema.name)?.unwrap_or_default(), text(schema.format)?) };
    let format = format.ok_or_else(|| format!("field {name:?} has no format"))?;
    let expected = match format.split(':').next() {
        Some("+s" | "+ud" | "+us") => schema.n_children.max(0),
        Some("+r") => 2,
        _ => format.starts_with('+').into(),
    };
    if schema.n_children != expected {
        return Err(format!("field {name:?} of format {format:?} has {} children", schema.n_children));
    }
    let children = (0..schema.n_children as usize).map(|index| {
        // SAFETY: the interface has `children` hold `n_children` pointers to schemas.
        let child = unsafe { pointee(schema.children, index) };
        checked_copy(child.ok_or_else(|| format!("field {name:?} has a NULL child"))?, level + 1)
    });
    let children = children.collect::<Result<_, _>>()?;
    let dictionary = schema.dictionary().map(|values| checked_copy(values, level + 1)).transpose()?;
    let of_dictionary = dictionary.as_ref().and_then(|values| values.metadata().ok()).unwrap_or_default();
    let entries =
        metadata::import(schema, of_dictionary).map_err(|cause| format!("field {name:?}: {cause}"))?;
    ArrowSchema::try_new(format, children, dictionary)
        .and_then(|copy| copy.with_name(name)?.with_metadata(entries))
        .and_then(|copy| copy.with_flags(Flags::from_bits_truncate(schema.flags)))
        .map_err(|cause| cause.to_string())
}

/// Item `index` of a list of pointers, unless the list or the item is NULL.
///
/// # Safety
/// `list` is NULL or has that item, which is NULL or valid for `'a`.
pub(super) unsafe fn pointee<'a, T>(list: *mut *mut T, index: usize) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { if list.is_null() { None } else { list.add(index).read().as_ref() } }
}

/// # Safety
/// `pointer` is NULL, or text that ends in NUL and lives for `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> Result<Option<&'a str>, String> {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.map(|text| text.to_str().map_err(|_| format!("{text:?} is not UTF-8"))).transpose()
}

/// Rules out types that parse, but that no array can have.
fn check_type(data_type: &DataType) -> Result<(), String> {
    let sound = match data_type {
        DataType::FixedSizeBinary(size) | DataType::FixedSizeList(_, size) => *size >= 0,
        DataType::Dictionary(codes, _) => codes.is_dictionary_key_type(),
        DataType::RunEndEncoded(ends, _) => ends.data_type().is_run_ends_type(),
        DataType::Map(entries, _) => matches!(entries.data_type(), DataType::Struct(pair) if pair.len() == 2),
        _ => true,
    };
    if !sound {
        return Err(format!("{data_type} is not an Arrow type"));
    }
    child_types(data_type).into_iter().try_for_each(check_type)
}

/// `schema` for a host, which must release it.
pub fn export_schema(schema: &Schema) -> Result<ArrowSchema> {
    let mut exported = ArrowSchema::try_from(schema)?;
    restore(&mut exported, &DataType::Struct(schema.fields().clone()), MetadataMap::new())?;
    Ok(exported)
}

/// arrow-rs drops the flag of a map with sorted keys, and says that no dictionary holds a NULL.
fn restore(schema: &mut ArrowSchema, data_type: &DataType, added: MetadataMap) -> Result<()> {
    let of_dictionary = metadata::restore(schema, added)?;
    if matches!(data_type, DataType::Map(_, true)) {
        schema.flags |= Flags::MAP_KEYS_SORTED.bits();
    }
    // SAFETY: arrow-rs made `schema`, so it owns its dictionary.
    if let (Some(values), DataType::Dictionary(_, of)) = (unsafe { schema.dictionary.as_mut() }, data_type) {
        values.flags |= Flags::NULLABLE.bits();
        return restore(values, of, of_dictionary);
    }
    child_types(data_type).into_iter().enumerate().try_for_each(|(index, of)| {
        assert!((index as i64) < schema.n_children);
        // SAFETY: arrow-rs made `schema`, so it owns `n_children` children, and none is NULL.
        restore(unsafe { &mut **schema.children.add(index) }, of, MetadataMap::new())
    })
}
