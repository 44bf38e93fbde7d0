//! Keys, names, expressions and types.

use crate::folder::{Folder, lines};

#[test]
fn every_kind_has_its_rows() {
    let folder = Folder::pair("k,a\n1,p\n2,q\n,r\n", "K,b\n3,x\n1,y\n");
    for (how, rows) in [
        ("inner", "k,a,b/1,p,y/"),
        ("left", "k,a,b/1,p,y/2,q,/,r,/"),
        ("single", "k,a,b/1,p,y/2,q,/,r,/"),
        ("right", "K,a,b/1,p,y/3,,x/"),
        ("full", "k,a,b/1,p,y/2,q,/,r,/3,,x/"),
        ("semi", "k,a/1,p/"),
        ("anti", "k,a/2,q/,r/"),
        ("not-in", "k,a/2,q/"),
        ("right-semi", "K,b/1,y/"),
        ("right-anti", "K,b/3,x/"),
        ("mark", "k,a,mark/1,p,true/2,q,false/,r,/"),
    ] {
        for flags in ["", "--build left", "--trim --ignore-case"] {
            assert_eq!(
                folder.join(&format!("--on k --how {how} {flags}")).replace('\n', "/"),
                rows,
                "{how} {flags}"
            );
        }
    }
    assert_eq!(folder.join("--how cross --select ''"), "rows\n6\n");
}

#[test]
fn trim_and_case_change_only_the_matching() {
    let folder = Folder::pair("k,a\n Ab ,1\nSTRASSE,2\nc,3\n", "k,b\naB,x\nStraße,y\nD ,z\n");
    let loose = "--trim --ignore-case";
    assert_eq!(folder.join("--on k --ignore-case"), "k,a,b\nSTRASSE,2,y\n");
    assert_eq!(
        folder.join(&format!("--on k {loose} --how full --select b,k")),
        "b,k\nx, Ab \ny,STRASSE\n,c\nz,D \n"
    );
    assert_eq!(folder.join(&format!("--on k {loose} --how right --select k")), "k\naB\nStraße\nD \n");
    assert_eq!(
        folder.join(&format!("--left-on k --right-on k {loose} --filter \"right.k = 'aB'\"")),
        "k,a,k_right,b\n Ab ,1,aB,x\n"
    );
    assert_eq!(folder.join(&format!("--on k {loose} --how full --filter \"k = 'D '\" --select b")), "b\nz\n");
}

#[test]
fn names_ignore_case_and_outer_spaces() {
    let folder =
        Folder::pair("ID, Date ,\"Sum, net\",v\n1,2024-01-02,5,a\n1,2023-01-01,6,b\n", "id,v,V\n1,c,d\n");
    let flags = r#"--on Id --filter "CAST(date AS date) > DATE '2024-01-01' AND right.V <> 'it''s'""#;
    let select = r#"--select '"sum, NET",v_right,V'"#;
    assert_eq!(folder.join(&format!("{flags} {select}")), "\"Sum, net\",v_right,V\n5,c,d\n");
    folder.fails(
        "keyweld join l.csv r.csv --on id --select v_rigth",
        &["--select", "did you mean \"v_right\""],
    );
    Folder::pair("Id,ID\n", "id\n").fails("keyweld join l.csv r.csv --on id", &["more than one column"]);
}

#[test]
fn a_column_that_only_an_expression_names_is_read() {
    let folder = Folder::pair("id,user.age,\"a\"\"b\"\n1,30,x\n2,5,x\n", "id\n1\n2\n");
    for filter in ["user.age > 18", "left.user.age > 18", r#""USER.AGE" > 18 AND "a""b" IS NOT NULL"#] {
        assert_eq!(folder.join(&format!("--on id --select id --filter '{filter}'")), "id\n1\n", "{filter}");
    }
}

#[test]
fn text_meets_numbers_exactly() {
    let folder = Folder::pair("id,a\n1,9.5\n2,9\n3,10\n", "id,b\n1,10\n2,10\n3,9\n");
    assert_eq!(folder.join("--on id --filter 'a > 9' --select id"), "id\n1\n3\n");
    folder.fails("keyweld join l.csv r.csv --on id --condition 'a < b'", &["CAST"]);
    assert_eq!(folder.join("--on id --types b=int8 --condition 'a < b' --select id"), "id\n1\n2\n");
    let folder = Folder::pair("id\n2.559\n2.550\n", "id\n2.55\n");
    assert_eq!(folder.join("--on id --types 'right.id=decimal(5,2)'"), "id\n2.550\n");
    folder.fails("keyweld join l.csv r.csv --on id --types 'id=decimal(5,2)'", &["l.csv, line 2", "2.559"]);
}

#[test]
fn amounts_and_dates_are_not_silently_compared_as_text() {
    let folder = Folder::pair("id,amt,d\n1,3,01.05.2024\n2,10.50,15.06.2024\n", "id,amt\n1,4\n2,10.5\n");
    let join = "keyweld join l.csv r.csv --on id";
    let differs = "--select id --filter 'left.amt <> right.amt'";
    folder.fails(&format!("{join} {differs}"), &["l.csv, line 3", "CAST(left.amt AS DECIMAL)", "--types"]);
    assert_eq!(folder.join(&format!("--on id {differs} --types 'amt=decimal(9,2)'")), "id\n1\n");
    assert_eq!(folder.join(&format!("--on id {differs} --types amt=text")), "id\n1\n2\n");
    let later = "--select id --filter \"d >= '02.06.2024'\"";
    folder.fails(&format!("{join} {later}"), &["CAST(d AS DATE)", "--types"]);
    assert_eq!(folder.join(&format!("--on id {later} --types d=text")), "id\n2\n");
    folder.fails(&format!("{join} --filter \"d >= '2024-06-01'\""), &["l.csv, line 2", "01.05.2024"]);
}

#[test]
fn a_value_that_does_not_parse_has_its_file_and_line() {
    let left = lines("id,v", 150_000, |row| format!("{},{row}", if row == 140_000 { "n/a" } else { "1" }));
    let folder = Folder::pair(&left, "id\n1\n");
    for flags in ["--types right.id=int64", "--types id=int64", "--how left --filter 'id > 0'"] {
        folder.fails(
            &format!("keyweld join l.csv r.csv --on id {flags}"),
            &["l.csv, line 140002", "\"id\"", "n/a"],
        );
        let piped = format!("cat l.csv | keyweld join - r.csv --on id {flags}");
        folder.fails(&piped, &["standard input, line 140002", "n/a"]);
    }
    let dates = Folder::pair("id\n2024-01-01 10:00:00\n", "id\n2024-01-01\n");
    dates.fails("keyweld join l.csv r.csv --on id --types id=date", &["l.csv, line 2", "10:00:00"]);
}

#[test]
fn no_match_shows_a_key_of_each_file() {
    let folder = Folder::pair("id,v\n,a\n007,b\n", "id\n7\n");
    for how in ["inner", "left", "anti"] {
        let run = folder.run(&format!("keyweld join l.csv r.csv --on id --how {how}"));
        assert!(run.err.contains("l.csv is `007`") && run.err.contains("r.csv is `7`"), "{}", run.err);
    }
    assert_eq!(folder.run("keyweld join l.csv r.csv --on id --types id=int64 --filter \"v = 'z'\"").err, "");
}

#[test]
fn left_order_holds_when_either_file_is_larger_and_when_it_spills() {
    let (few, many) = (3_000, 300_000);
    let small = lines("k", few, |row| (row * 7919 % few).to_string());
    let large = lines("k,n,pad", many, |row| format!("{},{row},{row:060}", row % few));
    let folder = Folder::pair(&small, &large);
    let expected = lines("n", many, |row| (row / 100 * 7919 % few + row % 100 * few).to_string());
    assert!(folder.join("--on k --select n") == expected);
    for build in ["left", "right"] {
        folder.join(&format!("--on k --memory-limit 16MiB --build {build} -o o.csv"));
        assert!(folder.ok("cut -d, -f2 o.csv") == expected, "{build}");
    }
    assert!(folder.ok("keyweld join r.csv l.csv --on k") == large);
    folder
        .fails("keyweld join l.csv r.csv --on k --build right --memory-limit 16MiB --no-spill", &["memory"]);
}

#[test]
fn bad_usage_exits_with_two() {
    let folder = Folder::pair("id\n", "id\n");
    for flags in [
        "l.csv r.csv",
        "- - --on id",
        "l.csv r.csv --left-on id",
        "l.csv r.csv --left-on id,id --right-on id",
        "l.csv r.csv --on id --how outer",
        "l.csv r.csv --on id --how cross",
        "l.csv r.csv --on id --json",
        "l.csv r.csv --on id --types id=number",
        "l.csv r.csv --on id --memory-limit much",
    ] {
        let run = folder.run(&format!("keyweld join {flags}"));
        assert_eq!((run.status, run.out.as_str()), (Some(2), ""), "{flags}: {}", run.err);
    }
}
