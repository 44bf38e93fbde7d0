//! JSON Lines.

use crate::folder::{Folder, lines};

const JOIN: &str = "keyweld join l.jsonl r.jsonl --on id";

fn pair(left: &str, right: &str) -> Folder {
    Folder::new(&[("l.jsonl", left), ("r.jsonl", right)])
}

#[test]
fn values_leave_as_they_came() {
    let left = r#"{"id":1,"n":1.10,"big":123456789012345678901234567890,"s":"a\"\n\\é","o":{"x":[1e400, null]},"m":1,"b":true}
{"id":2,"n":-0,"big":1,"s":"","o":[],"m":"1","b":null}
"#;
    let folder = pair(left, "{\"id\":2}\n\n{\"id\":1}");
    assert_eq!(folder.ok(&format!("{JOIN} --output-format jsonl")), left);
    let piped = "cat l.jsonl | keyweld join - r.jsonl --on id --input-format jsonl --select n,o";
    assert_eq!(folder.ok(piped), "n,o\n1.10,\"{\"\"x\"\":[1e400, null]}\"\n-0,[]\n");
}

#[test]
fn a_late_field_is_kept() {
    let left = lines("", 200_000, |row| format!("{{\"id\":{row}}}")) + "{\"late\":0.5,\"id\":-1}\n";
    assert_eq!(pair(&left, "{\"id\":-1}\n{\"id\":5}\n").ok(JOIN), "id,late\n5,\n-1,0.5\n");
}

#[test]
fn numbers_match_by_value() {
    let folder = pair(
        "{\"id\":1.0,\"a\":9.5}\n{\"id\":9007199254740993,\"a\":1}\n{\"id\":2.50,\"a\":11}\n",
        "{\"id\":1,\"b\":10.25}\n{\"id\":9007199254740992,\"b\":2}\n{\"id\":25e-1,\"b\":3.5}\n",
    );
    assert_eq!(folder.ok(JOIN), "id,a,b\n1.0,9.5,10.25\n2.50,11,3.5\n");
    assert_eq!(folder.ok(&format!("{JOIN} --filter 'a < b' --select b,a")), "b,a\n10.25,9.5\n");
    let full = folder.ok(&format!("{JOIN} --how full --select id"));
    assert_eq!(full, "id\n1.0\n9007199254740993\n2.50\n9007199254740992\n");
    folder.write("r.csv", "id\n2.5\n01\n");
    assert_eq!(folder.ok("keyweld join l.jsonl r.csv --on id --select id"), "id\n1.0\n2.50\n");
}

#[test]
fn numbers_reach_parquet_unrounded() {
    let folder =
        pair("{\"id\":1,\"n\":0.1234567890123456789,\"f\":1e-300}\n{\"id\":2,\"n\":7,\"f\":2.5}\n", "");
    folder.ok(&format!("{JOIN} --how left -o o.parquet"));
    assert_eq!(
        folder.ok("keyweld join o.parquet r.jsonl --on id --how anti --output-format jsonl"),
        "{\"id\":1,\"n\":0.1234567890123456789,\"f\":1e-300}\n{\"id\":2,\"n\":7.0000000000000000000,\"f\":2.5}\n"
    );
}

#[test]
fn faults_name_their_line() {
    let right = "{\"id\":1}\n";
    pair("{\"id\":1}\n\n{\"id\":\"1\"}\n", right)
        .fails(JOIN, &["l.jsonl", "text (line 3)", "a number (line 1)"]);
    pair("{\"id\":1}\n{\"id\":2,\n", right).fails(JOIN, &["l.jsonl, line 2", "one JSON object"]);
    pair("[{\"id\":1}]\n", right).fails(JOIN, &["l.jsonl, line 1", "one JSON object"]);
    pair("{\"id\":1,\"id\":2}\n", right).fails(JOIN, &["line 1", "twice"]);
    pair("{\"id\":\"1\"}\n", right).fails(JOIN, &["Utf8", "Int64"]);
}

#[test]
fn deep_nesting_passes_through() {
    let left = format!("{{\"id\":1,\"v\":{}{}}}\n", "[".repeat(200_000), "]".repeat(200_000));
    assert!(pair(&left, "{\"id\":1}").ok(&format!("{JOIN} --output-format jsonl")) == left);
}

#[test]
fn nan_and_the_infinities_are_floats_among_numbers() {
    let folder = pair("{\"id\":0.5}\n{\"id\":\"NaN\"}\n{\"id\":\"-inf\"}\n", "{\"id\":0.50}\n{\"id\":2}\n");
    assert_eq!(
        folder.ok(&format!("{JOIN} --how anti --output-format jsonl")),
        "{\"id\":\"NaN\"}\n{\"id\":\"-inf\"}\n"
    );
    folder.ok(&format!("{JOIN} --how full -o o.parquet"));
    assert_eq!(folder.ok("keyweld join o.parquet l.jsonl --on id"), "id\n0.5\nNaN\n-inf\n");
    folder.ok("keyweld join r.jsonl o.parquet --on id -o o.arrow");
    assert_eq!(folder.ok("keyweld join o.arrow r.jsonl --on id --select ''"), "rows\n2\n");
}
