//! CSV as people and their programs save it.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_ipc::writer::StreamWriter;

use crate::folder::{Folder, lines};

const JOIN: &str = "keyweld join l.csv r.csv --on id";

#[test]
fn values_stay_text() {
    assert_eq!(
        Folder::pair("id,v\n042,0900\n42,b\n", "id,w\n042,x\n").join("--on id"),
        "id,v,w\n042,0900,x\n"
    );
}

#[test]
fn a_late_key_need_not_be_a_number() {
    let left = lines("id", 100_000, |row| row.to_string()) + "A9\n";
    assert_eq!(Folder::pair(&left, "id,w\nA9,x\n7,y\n").join("--on id"), "id,w\n7,y\nA9,x\n");
}

#[test]
fn an_empty_field_is_null_and_empty_quotes_are_text() {
    let folder = Folder::pair("id,v\n,a\n,b\n1,\n\"\",\"\"\n", "id,w\n,x\n1,y\n\"\",z\n");
    assert_eq!(folder.join("--on id"), "id,v,w\n1,,y\n\"\",\"\",z\n");
    assert_eq!(folder.join("--on id --nulls-equal --select v,w"), "v,w\na,x\nb,x\n,y\n\"\",z\n");
}

#[test]
fn saved_forms_give_the_clean_result() {
    let utf16: Vec<u8> =
        "\u{feff}id\tv\r\n1\tå\r\n2\tb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [&[u8]; 15] = [
        "\u{feff}\"id\",\"v\"\r\n\"1\",\"å\"\r\n\"2\",\"b\"\r\n".as_bytes(),
        "id;v\n1;å\n2;b".as_bytes(),
        "id\tv\n1\tå\n2\tb\n".as_bytes(),
        "id|v\n1|å\n2|b\n".as_bytes(),
        "id,v\r1,å\r2,b\r".as_bytes(),
        "\n\nid,v\n\n1,å\n,\n \n2,b\n\n\n".as_bytes(),
        "Sales report,\n,\nid,v\n1,å\n2,b\n".as_bytes(),
        "sep=;\r\nid;v\r\n1;å\r\n;\r\n2;b\r\n".as_bytes(),
        " ID ,v\n1,å\n2,b\n".as_bytes(),
        "id,v\r\r\n1,å\r\r\n\r\r\n2,\"b\"\r\r\n".as_bytes(),
        "v,id\r\r\nå,1\r\r\nb,2\r\r\n".as_bytes(),
        "v,id\rå,1\rb,2\n".as_bytes(),
        "v, id\nå, 1\n, \nb, 2\n".as_bytes(),
        "Report\n\"v\"; \"id\"\r\n\"å\"; \"1\"\r\nb;2\r\n".as_bytes(),
        &utf16,
    ];
    let folder = Folder::pair("id\n1\n2\n", "");
    for form in forms {
        folder.write("r.csv", form);
        assert_eq!(folder.join("--on id"), "id,v\n1,å\n2,b\n", "{:?}", String::from_utf8_lossy(form));
    }
}

#[test]
fn rows_above_the_header_are_reported_or_refused() {
    let run = Folder::pair("Report\nid,v\n1,a\n", "id\n1\n").run(JOIN);
    assert!(run.err.contains("l.csv, line 1: skipped") && run.err.contains("Report"), "{}", run.err);
    Folder::pair("key,value\nid,v\n1,a\n", "id\n1\n").fails(JOIN, &["l.csv, line 1", "header on line 2"]);
}

#[test]
fn a_blank_row_of_one_column_is_null() {
    assert_eq!(Folder::pair("id\r\n1\r\n\r\n2\r\n", "id\n2\n").join("--on id --how anti"), "id\n1\n\n");
}

#[test]
fn blank_rows_are_counted() {
    let folder = Folder::pair("\nid,v\n1,a\n,\n\n2,b\n", "id\n1\n\n");
    assert_eq!(folder.run(JOIN).err, "note: l.csv: skipped 3 blank rows, in which every field is empty\n");
    let folder = Folder::pair("id,a,b\n1,,\n2,x,y\n", "id\n1\n2\n");
    let run = folder.run(&format!("{JOIN} --select a,b | keyweld join - r.csv --how cross --select ''"));
    assert!(run.out == "rows\n2\n" && run.err.contains("standard input: skipped 1 blank row"), "{}", run.err);
}

#[test]
fn one_space_is_dropped_only_if_the_header_has_it_after_every_separator() {
    let folder = Folder::pair("id, a, b\n 1,  x, \"y, z\"\n2, , \"\"\n", "id,c, d\n2, x, y\n");
    assert_eq!(folder.join("--on id --how left"), "id,a,b,c, d\n 1, x,\"y, z\",,\n2,,\"\", x, y\n");
    folder.join("--on id --select id,d -o o.csv");
    assert_eq!(folder.ok("keyweld join o.csv l.csv --on id --how semi"), "id,\" d\"\n2, y\n");
}

#[test]
fn every_column_gets_a_name_of_its_own() {
    for (header, names) in [
        ("id,x,x,x", "id,x,x_2,x_3"),
        ("id;x;;", "id,x,column3,column4"),
        ("x,x,x_2,id", "x,x_3,x_2,id"),
        (",id,column1,id", "column1_2,id,column1,id_2"),
    ] {
        assert_eq!(Folder::pair(header, "id\n").join("--on id"), format!("{names}\n"));
    }
    let folder = Folder::pair(",x,x\n0,1,2\n", "id\n0\n");
    assert_eq!(
        folder.join("--left-on column1 --right-on id --select x,x_2,x --output-format jsonl"),
        "{\"x\":\"1\",\"x_2\":\"2\",\"x_3\":\"1\"}\n"
    );
    let column = |name, value| (name, Arc::new(StringArray::from(vec![value])) as ArrayRef);
    let batch =
        RecordBatch::try_from_iter([column("id", "0"), column("x", "a"), column("x", "b"), column("", "c")])
            .unwrap();
    let mut file = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    file.write(&batch).unwrap();
    folder.write("l.arrows", file.into_inner().unwrap());
    assert_eq!(
        folder.ok("keyweld join l.arrows r.csv --on id --filter \"x_2 = 'b'\""),
        "id,x,x_2,column4\n0,a,b,c\n"
    );
}

#[test]
fn a_byte_order_mark_wins_over_a_named_encoding() {
    let folder = Folder::pair("\u{feff}id,v\nKöln,a\n", "");
    folder.write("r.csv", b"id\nK\xf6ln\n");
    assert_eq!(folder.join("--on id --encoding windows-1252"), "id,v\nKöln,a\n");
    folder.write("l.csv", Vec::from_iter("\u{feff}id\nKöln".encode_utf16().flat_map(u16::to_be_bytes)));
    assert_eq!(folder.join("--on id --encoding windows-1252"), "id\nKöln\n");
}

#[test]
fn decoding_never_replaces_a_byte() {
    let folder = Folder::pair("", "id\n日\n");
    let good = [&b"id\n"[..], &b"\x93\xfa\n".repeat(100_000)].concat();
    folder.write("l.csv", &good);
    assert_eq!(folder.join("--on id --left-encoding shift_jis --select ''"), "rows\n100000\n");
    for bad in [&b"A\xfd\nA\xfe\n"[..], b"\x93"] {
        folder.write("l.csv", [&good, bad].concat());
        folder.fails(
            &format!("{JOIN} --left-encoding shift_jis"),
            &["l.csv, line 100002", "not valid Shift_JIS"],
        );
    }
    folder.write("l.csv", b"\xff\xfei\0d\0\r\0\0\xd8a\0\r\0");
    folder.fails(JOIN, &["l.csv, line 2", "not valid UTF-16LE"]);
}

#[test]
fn broken_structure_is_an_error_whatever_is_wanted() {
    let merged = "id,name,qty\n1,\"Big,5\n2,\"Bob\" Smith,6\n";
    for (text, line) in [
        (merged, "line 2"),
        ("id,name,qty\r\n1,a,\"5\"\r\n2,\"b\"\rc,6\r\n", "line 3"),
        ("id, name, qty\n1, \"a\" , 5\n", "line 2"),
        ("id,qty,\"name\n1,5,\"Bob\" Smith\n", "line 1"),
    ] {
        let folder = Folder::pair(text, "id\n1\n");
        for flags in ["--select id,qty", "--select ''", "--how right-semi", "--analyze"] {
            folder.fails(&format!("{JOIN} {flags}"), &["l.csv", line, "closing quote"]);
        }
    }
    Folder::pair("id,v\n\r1,a\n\r", "id\n1\n").fails(JOIN, &["l.csv, line 2", "line end"]);
    // A join with an empty side has no need of the other.
    let folder = Folder::pair(&(lines("id,v", 100_000, |_| "1,a".into()) + "1,\"a\"b\n"), "id\n");
    for how in ["inner", "left", "right", "semi", "anti", "right-semi", "right-anti", "not-in"] {
        for files in ["l.csv r.csv", "r.csv l.csv"] {
            let line =
                format!("keyweld join {files} --on id --how {how} --select id --memory-limit 16MiB -o o.csv");
            folder.fails(&line, &["l.csv, line 100002"]);
        }
    }
    assert!(!folder.path("o.csv").exists());
}

#[test]
fn other_encodings_must_be_named() {
    let folder = Folder::pair("", "id\n1\n");
    folder.write("l.csv", b"id,v\n2,a\n1,K\xf6ln\n");
    folder.fails(JOIN, &["l.csv, line 3", "--encoding"]);
    assert_eq!(folder.join("--on id --left-encoding latin-1"), "id,v\n1,Köln\n");
    assert_eq!(folder.join("--on id --select id"), "id\n1\n", "a column that nothing needs is not decoded");
}

#[test]
fn faults_name_their_line() {
    let head = lines("id,v", 40_000, |row| format!("{row},\"two\nlines\""));
    for (tail, cause) in [
        ("1,a,b\n", "3 fields"),
        ("1\n", "1 field,"),
        (&",".repeat(200_000), "more than 100000 fields"),
        ("1,\"a\"b\n", "closing quote"),
        ("1,\"a\n2,b\n", "never closed"),
    ] {
        let folder = Folder::pair(&(head.clone() + tail), "id\n1\n");
        folder.fails(&format!("{JOIN} --memory-limit 16MiB"), &["l.csv, line 80002", cause]);
    }
    Folder::pair(&format!("id{}\n", ",".repeat(200_000)), "id\n").fails(JOIN, &["limit of 100000 columns"]);
    Folder::pair("", "id\n").fails(JOIN, &["l.csv", "empty"]);
    Folder::pair("Title\nidd;v\n", "id\n")
        .fails(JOIN, &["l.csv has no column \"id\"", "did you mean \"idd\""]);
    Folder::new(&[]).fails(JOIN, &["cannot open l.csv"]);
}

#[test]
fn a_row_may_be_longer_than_a_chunk() {
    let left = format!("id,v\n1,\"{}\"\n", "a,\n".repeat(1 << 20));
    assert!(Folder::pair(&left, "id\n1\n").join("--on id") == left);
}

/// Random fields, spelled in any allowed way, come back as the plain rule for quoting spells them.
#[test]
fn random_fields_pass_through() {
    const PIECES: [&str; 10] =
        ["a", "é", "\"", ",", "\n", "\r\n", ";", " ", "\t", "0123456789012345678901234567"];
    let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    for (seed, separator, line_end) in [(1, ",", "\n"), (2, ";", "\r\n"), (3, "\t", "\n")] {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut input, mut expected) = (["id", "a", "b", "c"].join(separator), "id,a,b,c".to_owned());
        for row in 0..20_000 {
            input += &format!("{line_end}{row}");
            expected += &format!("\n{row}");
            for _ in 0..3 {
                input += separator;
                expected += ",";
                if random.u8(..10) == 0 {
                    continue;
                }
                let text: String =
                    (0..random.usize(..7)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
                let must = text.is_empty()
                    || text.starts_with('"')
                    || text.contains(separator)
                    || text.contains('\n');
                input += &if must || random.bool() { quoted(&text) } else { text.clone() };
                expected +=
                    &if text.is_empty() || text.contains([',', '"', '\n']) { quoted(&text) } else { text };
            }
        }
        let folder = Folder::pair(&input, "id\n0\n");
        for flags in ["", "--threads 1", "--memory-limit 16MiB"] {
            let found = folder.join(&format!("--on id --how left {flags}"));
            assert!(found == expected.clone() + "\n", "seed {seed} {flags}");
        }
    }
}
