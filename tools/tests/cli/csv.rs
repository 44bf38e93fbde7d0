//! CSV as people and their programs save it.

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
    let forms: [&[u8]; 10] = [
        "\u{feff}\"id\",\"v\"\r\n\"1\",\"å\"\r\n\"2\",\"b\"\r\n".as_bytes(),
        "id;v\n1;å\n2;b".as_bytes(),
        "id\tv\n1\tå\n2\tb\n".as_bytes(),
        "id|v\n1|å\n2|b\n".as_bytes(),
        "id,v\r1,å\r2,b\r".as_bytes(),
        "\n\nid,v\n\n1,å\n,\n \n2,b\n\n\n".as_bytes(),
        "Sales report,\n,\nid,v\n1,å\n2,b\n".as_bytes(),
        "sep=;\r\nid;v\r\n1;å\r\n;\r\n2;b\r\n".as_bytes(),
        " ID ,v\n1,å\n2,b\n".as_bytes(),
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
fn a_column_may_have_no_name() {
    assert_eq!(Folder::pair(",id\n0,1\n", "id,w\n1,x\n").join("--on id"), ",id,w\n0,1,x\n");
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
        ("1,\"a\"b\n", "closing quote"),
        ("1,\"a\n2,b\n", "never closed"),
    ] {
        let folder = Folder::pair(&(head.clone() + tail), "id\n1\n");
        folder.fails(&format!("{JOIN} --memory-limit 16MiB"), &["l.csv, line 80002", cause]);
    }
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
