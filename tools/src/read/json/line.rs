//! Splits each line into its members, and leaves their values as they are written.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result, anyhow};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::flat;
use crate::read::chunks::Chunk;
use crate::read::text::not_utf8;
use crate::report::excerpt;

type Member<'a> = (Cow<'a, str>, &'a str);

pub struct JsonLine<'a, 'm> {
    pub number: u64,
    /// The position of its first byte in the chunk.
    pub start: usize,
    pub members: &'m [Member<'a>],
}

/// Calls `visit` for each line that is not blank, and adds the file and the line to its errors.
pub fn for_each<'a>(
    chunk: &'a Chunk,
    file: &str,
    mut visit: impl FnMut(JsonLine<'a, '_>) -> Result<()>,
) -> Result<()> {
    let text = simdutf8::compat::from_utf8(&chunk.bytes)
        .map_err(|error| not_utf8(file, chunk.line_at(error.valid_up_to())))?;
    let (mut members, mut start) = (Vec::new(), 0);
    for (number, end) in (chunk.line_at(0)..).zip(memchr::memchr_iter(b'\n', &chunk.bytes)) {
        let line = &text[start..end];
        if !line.trim_ascii().is_empty() {
            split(line, &mut members)
                .and_then(|()| visit(JsonLine { number, start, members: &members }))
                .with_context(|| format!("{file}, line {number}"))?;
        }
        start = end + 1;
    }
    Ok(())
}

fn split<'a>(line: &'a str, members: &mut Vec<Member<'a>>) -> Result<()> {
    members.clear();
    if flat::split(line, |name, value| members.push((name.into(), value))).is_some() {
        return Ok(());
    }
    members.clear();
    let mut parser = serde_json::Deserializer::from_str(line);
    parser.deserialize_map(MemberVisitor(members)).and_then(|()| parser.end()).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        anyhow!("each line must be one JSON object ({cause}): {}", excerpt(line))
    })
}

/// The text that a JSON string stands for.
pub fn string_value(json: &str) -> Result<Cow<'_, str>, serde_json::Error> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        _ => serde_json::from_str::<String>(json).map(Cow::Owned),
    }
}

#[derive(serde::Deserialize)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);

struct MemberVisitor<'a, 'm>(&'m mut Vec<Member<'a>>);

impl<'a> Visitor<'a> for MemberVisitor<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some((MemberName(name), value)) = map.next_entry::<MemberName<'a>, &'a RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(())
    }
}

/// Field names in the order in which they first appear.
#[derive(Default)]
pub struct FieldNames {
    pub all: Vec<String>,
    places: HashMap<String, usize>,
}

impl FieldNames {
    /// Most lines list their fields in the same order, so `expected` spares the hash.
    pub fn find(&self, name: &str, expected: usize) -> Option<usize> {
        match self.all.get(expected) {
            Some(known) if known == name => Some(expected),
            _ => self.places.get(name).copied(),
        }
    }

    pub fn add(&mut self, name: &str) {
        self.places.insert(name.into(), self.all.len());
        self.all.push(name.into());
    }
}
