//! The resident size of the command under a memory limit.
#![cfg(target_os = "linux")]

use std::io::Read;
use std::process::Stdio;

use crate::folder::{Folder, lines};

const MIB: usize = 1 << 20;

/// The bytes of output, and the peak resident size. The pipe holds the command back until that has been read.
fn measure(folder: &Folder, line: &str) -> (usize, usize) {
    let mut child = folder.command(&format!("exec {line}")).stdout(Stdio::piped()).spawn().unwrap();
    let (mut pipe, mut buffer) = (child.stdout.take().unwrap(), vec![0; MIB]);
    let (mut output, mut peak) = (0, 0);
    while let read @ 1.. = pipe.read(&mut buffer).unwrap() {
        output += read;
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
        peak = peak.max(1024 * kib.unwrap_or(0));
    }
    assert!(child.wait().unwrap().success() && peak > 0, "{line}");
    (output, peak)
}

#[test]
fn only_one_long_csv_row_stands_beside_the_limit() {
    const ROW_BYTES: usize = 20_000_000;
    let right = lines("id", 30_000, |row| row.to_string());
    for long in ["x".repeat(ROW_BYTES), format!("\"{}\"", "some \"\"text\"\",\n".repeat(ROW_BYTES / 15))] {
        let file = |long_rows: usize| {
            let text = |row| if (100..100 + long_rows).contains(&row) { &long } else { "short" };
            lines("id,v", 30_000, |row| format!("{row},{}", text(row)))
        };
        for (files, left) in
            [("l.csv r.csv", file(4)), ("r.csv l.csv", file(1)), ("<(cat l.csv) r.csv", file(1))]
        {
            let folder = Folder::pair(&left, &right);
            let line = format!("keyweld join {files} --on id --build right --memory-limit 64MiB");
            let (output, peak) = measure(&folder, &line);
            assert_eq!(output, left.len());
            assert!(peak <= (64 * 5 / 4 + 16) * MIB + ROW_BYTES, "{files}: {} MiB", peak / MIB);
        }
    }
}

#[test]
fn json_lines_of_many_fields_stay_within_the_limit() {
    const FIELDS: usize = 9_999;
    let line = |id: usize, fields: std::ops::Range<usize>| {
        let member = |at: usize| {
            if at.is_multiple_of(2) { format!(",\"f{at}\":\"s{id}\"") } else { format!(",\"f{at}\":{id}") }
        };
        format!("{{\"id\":{id}{}}}", fields.map(member).collect::<String>())
    };
    let folder = Folder::new(&[
        ("dense.jsonl", &lines("", 40, |id| line(id, 0..FIELDS))),
        ("sparse.jsonl", &lines("", 1_111, |id| line(id, 9 * id..9 * id + 9))),
        ("ids.csv", &lines("id", 40, |id| id.to_string())),
    ]);
    for files in [
        "dense.jsonl ids.csv",
        "dense.jsonl ids.csv --output-format parquet",
        "sparse.jsonl ids.csv",
        "ids.csv dense.jsonl --build right",
        "dense.jsonl dense.jsonl",
    ] {
        let (output, peak) = measure(&folder, &format!("keyweld join {files} --on id --memory-limit 64MiB"));
        assert!(output > 40 * FIELDS, "{files}");
        assert!(peak <= (64 * 5 / 4 + 16) * MIB, "{files}: {} MiB", peak / MIB);
    }
}
