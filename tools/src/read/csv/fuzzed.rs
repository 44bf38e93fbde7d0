//! Checks that hold for any bytes. `fuzz/` searches for bytes that break them, and a test gives them seeded ones.

use std::io::Write;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{Array, StringArray};
use keyweld::Options;

use crate::format::FileLayout;
use crate::names;
use crate::read::ReadOptions;
use crate::read::input::InputFile;
use crate::resources::IoResources;

/// The header and then the rows.
type TextRows = Vec<Vec<Option<String>>>;

fn read(text: &[u8], keys: &[String]) -> Result<TextRows> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(text)?;
    let mut smallest = Options { threads: Some(1), memory_limit: Some(8 << 20), ..Options::default() };
    let resources = IoResources::take_from(&mut smallest)?;
    let source = super::open(
        InputFile::open(file.path())?,
        FileLayout::Csv.into(),
        keys,
        &ReadOptions::default(),
        &resources,
    )?;
    let mut table = vec![Vec::from_iter(source.fields.iter().map(|field| Some(field.name().clone())))];
    // Run here, and not by the pool, which would turn a panic into an error.
    for job in source.decoder.jobs((0..source.fields.len()).collect(), &resources)?.next {
        for batch in (job?.run)()?.0 {
            let columns = Vec::from_iter(batch.columns().iter().map(|column| column.as_string::<i32>()));
            let cell = |column: &StringArray, row| column.is_valid(row).then(|| column.value(row).into());
            table.extend(
                (0..batch.num_rows()).map(|row| columns.iter().map(|column| cell(column, row)).collect()),
            );
        }
    }
    Ok(table)
}

/// Makes a table with `width` columns, of which one is `k`.
fn table_of(bytes: &[u8], width: usize) -> TextRows {
    const PIECES: [&str; 13] =
        ["", "k", "a", "é", " ", ",", ";", "\t", "|", "\"", "\r", "\n", "a longer stretch of text"];
    let cell = |bytes: &[u8]| bytes.iter().map(|&byte| PIECES[usize::from(byte) % PIECES.len()]).collect();
    let cells = bytes.split(|&byte| byte >= 176).map(|bytes| (!bytes.is_empty()).then(|| cell(bytes)));
    let cells: Vec<Option<String>> = cells.chain(vec![None; width - 1]).collect();
    let mut table: TextRows = cells.chunks_exact(width).map(Vec::from).collect();
    table[0].iter_mut().for_each(|name| _ = name.get_or_insert_default());
    table[0][bytes.len() % width] = Some("k".into());
    table
}

fn line_of(row: &[Option<String>], separator: &str) -> String {
    let field = |cell: &Option<String>| match cell {
        Some(text)
            if text.is_empty()
                || text.starts_with(' ')
                || text.contains([',', ';', '\t', '|', '"', '\r', '\n']) =>
        {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        plain => plain.clone().unwrap_or_default(),
    };
    Vec::from_iter(row.iter().map(field)).join(separator)
}

/// As a file, the bytes cause no panic. As a table, they are read back from any dialect as they were written.
pub fn csv(bytes: &[u8]) {
    let key = ["k".to_owned()];
    let _ = (read(bytes, &key), read(bytes, &[]));

    let Some((&[dialect, extras], bytes)) = bytes.split_first_chunk() else { return };
    let [dialect, has] = [usize::from(dialect), usize::from(extras)];
    let (separator, newline) =
        ([",", ";", "\t", "|"][dialect % 4], ["\n", "\r\n", "\r", "\r\r\n"][dialect / 4 % 4]);
    let (width, keys) = (1 + dialect / 16 % 4, &key[..has & 1]);
    let mut table = table_of(bytes, width);
    let separator = [separator, if has & 2 != 0 { " " } else { "" }].concat();
    let lines = Vec::from_iter(table.iter().map(|row| line_of(row, &separator)));
    let filled = table[0].iter().flatten().filter(|name| !name.trim().is_empty()).count();
    let title = if has >= 250 && filled > 1 && !keys.is_empty() {
        ["Report", newline, newline].concat()
    } else {
        String::new()
    };
    let mark = if has & 4 != 0 { "\u{feff}" } else { "" };
    let end = if has & 8 != 0 || lines[lines.len() - 1].is_empty() { newline } else { "" };
    let text = [mark, &title, &lines.join(newline), end].concat();
    let names = names::unique(&Vec::from_iter(table[0].iter().flatten()));
    table[0] = names.into_iter().map(Some).collect();
    table.retain(|row| width == 1 || row.iter().any(Option::is_some));
    assert_eq!(read(text.as_bytes(), keys).map_err(|error| error.to_string()), Ok(table), "{text:?}");
}

#[test]
fn any_table_is_read_back_and_no_file_causes_a_panic() {
    for mut rng in (0..3000).map(fastrand::Rng::with_seed) {
        let length = rng.usize(..120);
        csv(&Vec::from_iter(std::iter::repeat_with(|| rng.u8(..)).take(length)));
    }
}

#[test]
fn a_header_past_its_limit_is_refused() {
    let error = read(&vec![b'k'; 17 << 20], &[]).unwrap_err();
    assert!(error.to_string().contains("longer than the limit of 16 MiB"), "{error}");
}
