//! Finds the header, and with it the separator.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};

use super::scan::{Dialect, unquote};
use crate::names;
use crate::read::chunks::Chunks;
use crate::read::text::not_utf8;

const MOST_ROWS: usize = 20;
const MOST_HEAD_BYTES: usize = 16 << 20;
const MOST_COLUMNS: usize = 100_000;

/// One of the first rows that are not blank, as read with one separator.
#[derive(Clone)]
pub struct Row {
    pub dialect: Dialect,
    pub fields: Vec<String>,
    /// The bytes up to the next row.
    pub end: usize,
    line: u64,
    is_utf8: bool,
    /// Whether a quote encloses no whole field, as when the wrong separator cuts one up.
    has_stray_quotes: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.trim().is_empty()).count()
    }

    fn keys_held(&self, keys: &[String]) -> usize {
        keys.iter().filter(|key| !names::matches(&self.fields, key).is_empty()).count()
    }
}

/// The header of the file `name`. Of `separators`, an earlier one wins where two fit equally.
pub fn find(chunks: &mut Chunks, name: &str, keys: &[String], separators: &[u8]) -> Result<Row> {
    let mut size = 64 << 10;
    loop {
        let (bytes, ended) = chunks.peek(size)?;
        refuse_binary(bytes, name)?;
        let newline = newline_of(bytes, ended, separators);
        let head = if ended { &[bytes, &[newline]].concat() } else { bytes };
        let readings: Vec<Vec<Row>> =
            separators.iter().map(|&separator| first_rows(head, Dialect { separator, newline })).collect();
        let found = readings.iter().filter_map(|rows| {
            rows.iter().position(|row| row.keys_held(keys) == keys.len()).map(|at| (&rows[at], &rows[..at]))
        });
        let rank = |row: &Row| (row.line, row.has_stray_quotes, Reverse(row.fields.len()));
        if let Some((header, above)) = found.min_by_key(|(row, _)| rank(row)) {
            check(header, above, name)?;
            return Ok(Row { end: header.end.min(bytes.len()), ..header.clone() });
        }
        let is_last_try = size >= MOST_HEAD_BYTES;
        ensure!(
            ended || !is_last_try || readings.iter().any(|rows| !rows.is_empty()),
            "{name} has no header: its first row is longer than the limit of 16 MiB; is a quote never closed?"
        );
        if ended || is_last_try || readings.iter().all(|rows| rows.len() == MOST_ROWS) {
            return Err(no_header(&readings, name, keys, head));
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
    let (mut is_quoted, mut may_open) = (false, true);
    let ends_line = |byte: &u8| {
        let toggles = *byte == b'"' && (is_quoted || may_open);
        is_quoted ^= toggles;
        may_open = toggles || separators.contains(byte);
        !is_quoted && matches!(byte, b'\r' | b'\n')
    };
    let first_end = bytes.iter().position(ends_line).unwrap_or(bytes.len());
    let after_returns = bytes[first_end..].iter().find(|&&byte| byte != b'\r');
    let is_return = after_returns.map_or(ended && first_end < bytes.len(), |&byte| byte != b'\n');
    if is_return { b'\r' } else { b'\n' }
}

fn first_rows(bytes: &[u8], dialect: Dialect) -> Vec<Row> {
    let index = dialect.index(bytes);
    let mut line = 1;
    let rows = index.rows.windows(2).map(|row| {
        let starts = &index.starts[row[0] as usize..=row[1] as usize];
        let end = starts[starts.len() - 1] as usize;
        let text = &bytes[starts[0] as usize..end];
        let fields = starts.windows(2).take(MOST_COLUMNS + 1);
        let values = fields.map(|field| value_of(&bytes[field[0] as usize..field[1] as usize - 1]));
        let (fields, strays): (_, Vec<bool>) = values.unzip();
        let (is_utf8, has_stray_quotes) = (str::from_utf8(text).is_ok(), strays.contains(&true));
        let row = Row { dialect, fields, end, line, is_utf8, has_stray_quotes };
        line += memchr::memchr_iter(dialect.newline, text).count() as u64;
        row
    });
    rows.filter(|row| row.filled() > 0).take(MOST_ROWS).collect()
}

/// Its text, and whether it has a stray quote.
fn value_of(field: &[u8]) -> (String, bool) {
    let field = field.strip_suffix(b"\r").unwrap_or(field);
    let mut value = Vec::new();
    let is_quoted = field.starts_with(b"\"") && unquote(field, &mut value).is_some();
    (
        String::from_utf8_lossy(if is_quoted { &value } else { field }).into(),
        !is_quoted && field.contains(&b'"'),
    )
}

fn check(header: &Row, above: &[Row], name: &str) -> Result<()> {
    if !header.is_utf8 {
        return Err(not_utf8(name, header.line));
    }
    ensure!(header.fields.len() <= MOST_COLUMNS, "{name} has more than the limit of {MOST_COLUMNS} columns");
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

fn shown(row: &Row) -> String {
    crate::report::excerpt(&row.fields.join(&char::from(row.dialect.separator).to_string()))
}

/// Names the key that the likeliest header lacks.
fn no_header(readings: &[Vec<Row>], name: &str, keys: &[String], head: &[u8]) -> anyhow::Error {
    let rows = readings.iter().flatten();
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
            let missing = keys.iter().find_map(|key| names::find(&row.fields, key, name).err());
            missing.expect("no row holds every key")
        }
    }
}
