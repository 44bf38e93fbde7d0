//! Carries the metadata that arrow-rs has no place for: bytes that are not UTF-8, and that of a dictionary's
//! values. Inside Keyweld such an entry is text under a marked key, and it leaves as it came.

use std::collections::HashMap;

use super::ArrowSchema;
use crate::Result;

/// Marks an entry whose key and value have one character for each byte.
const AS_LATIN1: &str = "keyweld.latin1:";
/// Marks an entry that belongs to the field's dictionary.
const OF_DICTIONARY: &str = "keyweld.dictionary:";

pub(super) type MetadataMap = HashMap<String, String>;

fn is_marked(key: &str) -> bool {
    key.starts_with(AS_LATIN1) || key.starts_with(OF_DICTIONARY)
}

/// The metadata of a host's `schema`, together with the entries that its dictionary has.
pub(super) fn import(schema: &ArrowSchema, of_dictionary: MetadataMap) -> Result<MetadataMap, String> {
    let mut entries: MetadataMap =
        of_dictionary.into_iter().map(|(key, value)| (format!("{OF_DICTIONARY}{key}"), value)).collect();
    if schema.metadata.is_null() {
        return Ok(entries);
    }
    let mut reader = MetadataReader(schema.metadata.cast());
    // SAFETY: the interface has metadata be a count, and then a length and bytes for each key and value.
    unsafe {
        for _ in 0..reader.count()? {
            let (key, value) = (reader.item()?, reader.item()?);
            let latin1 = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
            match (str::from_utf8(key), str::from_utf8(value)) {
                (Ok(key), Ok(value)) if !is_marked(key) => entries.insert(key.into(), value.into()),
                _ => entries.insert(format!("{AS_LATIN1}{}", latin1(key)), latin1(value)),
            };
        }
    }
    Ok(entries)
}

/// A cursor. The caller of each method promises that what it reads comes next, and outlives the result.
struct MetadataReader(*const u8);

impl MetadataReader {
    unsafe fn bytes<'a>(&mut self, count: usize) -> &'a [u8] {
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(self.0, count) };
        self.0 = self.0.wrapping_add(count);
        bytes
    }

    unsafe fn count(&mut self) -> Result<usize, String> {
        // SAFETY: the caller's promise.
        let count: i32 = bytemuck::pod_read_unaligned(unsafe { self.bytes(size_of::<i32>()) });
        usize::try_from(count).map_err(|_| format!("its metadata has the length {count}"))
    }

    unsafe fn item<'a>(&mut self) -> Result<&'a [u8], String> {
        // SAFETY: the caller's promise.
        unsafe { self.count().map(|count| self.bytes(count)) }
    }
}

/// Undoes `import` on a schema that arrow-rs made, which gets the `added` entries too.
/// Returns those that belong to its dictionary.
pub(super) fn restore(schema: &mut ArrowSchema, added: MetadataMap) -> Result<MetadataMap> {
    let mut entries = schema.metadata()?;
    if added.is_empty() && !entries.keys().any(|key| is_marked(key)) {
        return Ok(MetadataMap::new());
    }
    entries.extend(added);
    let of_dictionary = entries.extract_if(|key, _| key.starts_with(OF_DICTIONARY));
    let of_dictionary =
        of_dictionary.map(|(key, value)| (key[OF_DICTIONARY.len()..].into(), value)).collect();
    let mut bytes = (entries.len() as i32).to_ne_bytes().to_vec();
    for (key, value) in &entries {
        let items: [Vec<u8>; 2] = match key.strip_prefix(AS_LATIN1) {
            Some(key) => [key, value].map(|text| text.chars().map(|letter| letter as u8).collect()),
            None => [key, value].map(|text| text.as_bytes().into()),
        };
        for item in items {
            bytes.extend((item.len() as i32).to_ne_bytes().into_iter().chain(item));
        }
    }
    replace(schema, bytes);
    Ok(of_dictionary)
}

/// The private data of a schema whose metadata was replaced: the original, and the new metadata.
type PatchedSchema = (ArrowSchema, Vec<u8>);

fn replace(schema: &mut ArrowSchema, metadata: Vec<u8>) {
    unsafe extern "C" fn release(schema: *mut ArrowSchema) {
        // SAFETY: a release callback gets a live schema, and this one's private data is the box below.
        unsafe {
            drop(Box::from_raw((*schema).private_data.cast::<PatchedSchema>()));
            (*schema).release = None;
        }
    }
    let original = std::mem::replace(schema, ArrowSchema::empty());
    *schema = ArrowSchema { metadata: metadata.as_ptr().cast(), release: None, ..original };
    schema.private_data = Box::into_raw(Box::<PatchedSchema>::new((original, metadata))).cast();
    schema.release = Some(release);
}
