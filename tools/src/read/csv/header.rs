//! Finds the header, and with it the separator.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};

use super::scan::{Dialect, MAX_COLUMNS, unquote};
use crate::names;
use crate::read::chunks::Chunks;
use crate::read::text::not_utf8;

const MAX_ROWS: usize = 20;
const MAX_HEAD_BYTES: usize = 16 << 20;

/// One of the first rows that are not blank, as read with one separator.
#[derive(Clone)]
pub struct HeadRow {
    pub dialect: Dialect,
    fields: Vec<String>,
    /// The fields as column names.
    pub names: Vec<String>,
    /// How many blank rows are above it.
    pub blank_rows: u64,
    /// The bytes up to the next row.
    pub end: usize,
    line: u64,
    is_utf8: bool,
    /// Whether a quote encloses no whole field, as when the wrong separator cuts one up.
    has_stray_quotes: bool,
    /// The first field that has text after its closing quote.
    broken_field: Option<usize>,
    /// Whether a space follows each separator, and there is one.
    is_spaced: bool,
}

impl HeadRow {
    fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.trim().is_empty()).count()
    }

    fn keys_held(&self, keys: &[String]) -> usize {
        keys.iter().filter(|key| !names::matches(&self.names, key).is_empty()).count()
    }
}

/// The header of the file `name`. Of `separators`, an earlier one wins where two fit equally.
pub fn find(chunks: &mut Chunks, name: &str, keys: &[String], separators: &[u8]) -> Result<HeadRow> {
    let mut size = 64 << 10;
    loop {
        let (bytes, ended) = chunks.peek(size)?;
        refuse_binary(bytes, name)?;
        let newline = newline_of(bytes, ended, separators);
        let head = if ended { &[bytes, &[newline]].concat() } else { bytes };
        let dialects = separators.iter().flat_map(|&separator| {
            let may_be_spaced = separator != b' ' && memchr::memmem::find(head, &[separator, b' ']).is_some();
            let spacings = may_be_spaced.then_some(true).into_iter().chain([false]);
            spacings.map(move |skips_space| Dialect { separator, newline, skips_space })
        });
        let candidates: Vec<Vec<HeadRow>> = dialects.map(|dialect| first_rows(head, dialect)).collect();
        let is_header =
            |row: &HeadRow| (row.is_spaced || !row.dialect.skips_space) && row.keys_held(keys) == keys.len();
        let found = candidates
            .iter()
            .filter_map(|rows| rows.iter().position(is_header).map(|at| (&rows[at], &rows[..at])));
        let rank = |row: &HeadRow| (row.line, row.has_stray_quotes, Reverse(row.fields.len()));
        if let Some((header, above)) = found.min_by_key(|(row, _)| rank(row)) {
            check(header, above, name)?;
            return Ok(HeadRow { end: header.end.min(bytes.len()), ..header.clone() });
        }
        let is_last_try = size >= MAX_HEAD_BYTES;
        ensure!(
            ended || !is_last_try || candidates.iter().any(|rows| !rows.is_empty()),
            "{name} has no header: its first row is longer than the limit of 16 MiB; is a quote never closed?"
        );
        if ended || is_last_try || candidates.iter().all(|rows| rows.len() == MAX_ROWS) {
            return Err(no_header(&candidates, name, keys, head));
        }
        size *= 4;
    }
}

fn refuse_binary(bytes: &[u8], name: &str) -> Result<()> {
    let what = match bytes {
        [b'P', b'A', b'R', b'1', 0x15, ..] => "a Parquet file",
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => "an Arrow file",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "compressed",
        [_, 0, _, 0, ..] | [0, _, 0, _, ..] => {
            bail!("{name} is not UTF-8; name its encoding, as in --encoding utf-16le")
        }
        _ => return Ok(()),
    };
    bail!("{name} is {what}; name its format with --left-format or --right-format, or by its extension")
}

/// The first line end outside quotes decides.
fn newline_of(bytes: &[u8], ended: bool, separators: &[u8]) -> u8 {
    let (mut is_quoted, mut may_open, mut after_separator) = (false, true, false);
    let ends_line = |byte: &u8| {
        let toggles = *byte == b'"' && (is_quoted || may_open);
        is_quoted ^= toggles;
        may_open = toggles || separators.contains(byte) || (after_separator && *byte == b' ');
        after_separator = separators.contains(byte);
        !is_quoted && matches!(byte, b'\r' | b'\n')
    };
    let first_end = bytes.iter().position(ends_line).unwrap_or(bytes.len());
    let after_returns = bytes[first_end..].iter().find(|&&byte| byte != b'\r');
    let is_return = after_returns.map_or(ended && first_end < bytes.len(), |&byte| byte != b'\n');
    if is_return { b'\r' } else { b'\n' }
}

fn first_rows(bytes: &[u8], dialect: Dialect) -> Vec<HeadRow> {
    let index = dialect.index(bytes);
    let (mut line, mut blank_rows) = (1, 0);
    let rows = index.rows.windows(2).filter_map(|row| {
        let starts = &index.starts[row[0] as usize..=row[1] as usize];
        let end = starts[starts.len() - 1] as usize;
        let text = &bytes[starts[0] as usize..end];
        let written = Vec::from_iter(dialect.fields(bytes, starts));
        let values = Vec::from_iter(written.iter().map(|field| unquoted(field)));
        let unquoted_fields =
            || written.iter().zip(&values).map(|(field, value)| if value.is_none() { *field } else { &[] });
        let lossy = |(field, value): (&&[u8], &Option<Vec<u8>>)| {
            String::from_utf8_lossy(value.as_deref().unwrap_or(field)).into()
        };
        let fields: Vec<String> = written.iter().zip(&values).map(lossy).collect();
        let after_separators = &starts[1..starts.len() - 1];
        let row = HeadRow {
            dialect,
            names: names::unique(&fields),
            fields,
            blank_rows,
            end,
            line,
            is_utf8: str::from_utf8(text).is_ok(),
            has_stray_quotes: unquoted_fields().any(|field| field.contains(&b'"')),
            broken_field: unquoted_fields().position(|field| field.starts_with(b"\"")),
            is_spaced: !after_separators.is_empty()
                && after_separators.iter().all(|&at| bytes[at as usize] == b' '),
        };
        line += memchr::memchr_iter(dialect.newline, text).count() as u64;
        blank_rows += u64::from(row.filled() == 0);
        (row.filled() > 0).then_some(row)
    });
    rows.take(MAX_ROWS).collect()
}

/// `None` unless quotes enclose the field.
fn unquoted(field: &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    field.starts_with(b"\"").then(|| unquote(field, |part| value.extend_from_slice(part)))??;
    Some(value)
}

fn check(header: &HeadRow, above: &[HeadRow], name: &str) -> Result<()> {
    if !header.is_utf8 {
        return Err(not_utf8(name, header.line));
    }
    if let Some(at) = header.broken_field {
        return Err(broken_quote(&format!("{name}, line {}", header.line), &header.fields[at]));
    }
    ensure!(header.fields.len() <= MAX_COLUMNS, "{name} has more than the limit of {MAX_COLUMNS} columns");
    if let Some(row) = above.iter().find(|row| row.filled() >= header.filled()) {
        bail!(
            "{name}, line {}: this row has as many filled fields as the header on line {}, so it may be \
             data or the real header; remove it, or name keys that it holds: {}",
            row.line,
            header.line,
            shown(row)
        );
    }
    for row in above {
        crate::report::note(&format!("{name}, line {}: skipped above the header: {}", row.line, shown(row)));
    }
    Ok(())
}

pub fn broken_quote(location: &str, field: &str) -> anyhow::Error {
    let field = crate::report::excerpt(field);
    anyhow::anyhow!(
        "{location}: text follows the closing quote in {field}; a quote inside quotes is written twice"
    )
}

fn shown(row: &HeadRow) -> String {
    crate::report::excerpt(&row.fields.join(&char::from(row.dialect.separator).to_string()))
}

/// Names the key that the likeliest header lacks.
fn no_header(candidates: &[Vec<HeadRow>], name: &str, keys: &[String], head: &[u8]) -> anyhow::Error {
    let rows = candidates.iter().flatten();
    match rows.min_by_key(|row| (Reverse((row.keys_held(keys), row.filled())), row.line)) {
        None if head.contains(&b'"') => anyhow::anyhow!("{name} has no header: a quote is never closed"),
        None => anyhow::anyhow!("{name} has no header: it is empty"),
        Some(row) if !row.is_utf8 => not_utf8(name, row.line),
        Some(_) if head.starts_with(b"{\"") => {
            anyhow::anyhow!(
                "{name} was read as CSV; for JSON Lines give --left-format or --right-format jsonl"
            )
        }
        Some(row) => {
            let missing = keys.iter().find_map(|key| names::find(&row.names, key, name).err());
            missing.expect("no row holds every key")
        }
    }
}
