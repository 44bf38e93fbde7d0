//! `keyweld hierarchy`.

use crate::folder::Folder;

fn tables() -> Folder {
    let table = |name: &str, file: &str, key: &str| {
        format!("[[table]]\nname = {name:?}\nfile = {file:?}\nkey = [{key:?}]\n")
    };
    let schema = [table("A", "a.jsonl", "ida"), table("A.B", "b.jsonl", "idb"), table("A.G", "g.csv", "idg")];
    Folder::new(&[
        ("s.toml", &schema.concat()),
        ("a.jsonl", "{\"ida\":1,\"a1\":1.50}\n{\"ida\":2,\"a1\":10}\n{\"ida\":3,\"a1\":null}\n"),
        ("b.jsonl", "{\"ida\":2,\"idb\":2,\"b1\":\"b2\"}\n{\"ida\":1,\"idb\":1,\"b1\":\"b1\"}\n"),
        ("g.csv", "IDA;idg;g1\n1;1;g1\n"),
    ])
}

#[test]
fn each_alias_is_an_object_or_null() {
    let expected = r#"{"a":{"ida":1,"a1":1.50},"b":{"ida":1,"idb":1,"b1":"b1"},"g":null}
{"a":{"ida":1,"a1":1.50},"b":null,"g":{"ida":"1","idg":"1","g1":"g1"}}
{"a":{"ida":2,"a1":10},"b":{"ida":2,"idb":2,"b1":"b2"},"g":null}
{"a":{"ida":3,"a1":null},"b":null,"g":null}
"#;
    assert_eq!(tables().ok("keyweld hierarchy s.toml A A.B a.g"), expected);
}

#[test]
fn csv_has_flat_names() {
    let flags =
        "--how inner --alias A.B=x --select x=B1 --select a=a1 --filter 'a.A1 > 2' --output-format csv";
    assert_eq!(tables().ok(&format!("keyweld hierarchy s.toml A A.B {flags}")), "a.a1,x.b1\n10,b2\n");
}

#[test]
fn json_numbers_compare_by_value_and_leave_as_written() {
    let folder = tables();
    folder.write("b.jsonl", "{\"ida\":1,\"idb\":1,\"b1\":1.5}\n{\"ida\":2,\"idb\":2,\"b1\":9.0}\n");
    for (filter, row) in [("a1 = b1", "1.50,1.5"), ("a.a1 <> b.b1", "10,9.0"), ("a1 > b1", "10,9.0")] {
        let flags = format!("--select a=a1 --select b=b1 --filter '{filter}' --output-format csv");
        assert_eq!(
            folder.ok(&format!("keyweld hierarchy s.toml A A.B {flags}")),
            format!("a.a1,b.b1\n{row}\n")
        );
    }
}

#[test]
fn typed_outputs_hold_the_same_rows() {
    let folder = tables();
    for format in ["parquet", "arrow"] {
        folder.ok(&format!("keyweld hierarchy s.toml A A.G --select a=a1 --select g=g1 -o o.{format}"));
        let rows = folder
            .ok(&format!("keyweld join o.{format} g.csv --how cross --select a,g --output-format jsonl"));
        assert!(
            rows.starts_with(
                "{\"a\":{\"a1\":1.500000000000000000},\"g\":{\"g1\":\"g1\"}}\n{\"a\":{\"a1\":10.000000000000000000},\"g\":null}\n"
            ),
            "{rows}"
        );
    }
}

#[test]
fn refusals_name_the_tables_and_the_line() {
    let folder = tables();
    folder.fails("keyweld hierarchy s.toml A A.B A.G --how left", &["A.G", "A.B"]);
    folder.fails("keyweld hierarchy s.toml A A.X", &["A.X"]);
    folder.write("g.csv", "idg\n1\n");
    folder.fails("keyweld hierarchy s.toml A A.G", &["A.G", "g.csv has no column \"ida\""]);
    folder.write("g.csv", "ida,idg\n1,1\none,2\n");
    folder.fails("keyweld hierarchy s.toml A A.G", &["g.csv, line 3", "one"]);
}
