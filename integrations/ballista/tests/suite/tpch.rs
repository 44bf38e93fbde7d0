//! TPC-H at a small scale.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{sorted, sql};

/// The statements that declare the tables. The first use generates them.
pub static TABLES: LazyLock<String> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tpch");
    if folder.exists() {
        std::fs::remove_dir_all(&folder).unwrap();
    }
    let generated = Command::new("tpchgen-cli")
        .args(["parquet", "-s", "0.02", "--parts", "2", "--output-dir"])
        .arg(&folder)
        .output();
    assert!(generated.expect("tpchgen-cli must be on PATH").status.success());
    ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
        .map(|name| {
            format!("create external table {name} stored as parquet location '{}/{name}/';", folder.display())
        })
        .concat()
});

/// A script that runs query `number` after `prefix`.
pub fn script(prefix: &str, number: usize) -> String {
    let query = include_str!("../tpch.sql").split("\n\n").nth(number - 1).unwrap();
    format!("{} {prefix} {query}", *TABLES)
}

/// Compares with DataFusion's own answer. Rows that tie may come in any order.
pub fn check_answer(number: usize, found: &str) {
    let expected = sql(&["--stock"], &script("", number));
    assert_eq!(sorted(found.lines()), sorted(expected.lines()), "query {number}");
}

#[test]
fn every_query_has_the_stock_plan_and_answer() {
    for number in 1..=22 {
        check_answer(number, &sql(&[], &script("", number)));
        let plan = sql(&[], &script("explain", number));
        assert!(!plan.contains("HashJoinExec"), "{plan}");
        let stock = sql(&["--stock"], &script("explain", number));
        assert_eq!(plan.replace("KeyweldJoinExec", "HashJoinExec"), stock, "query {number}");
        assert_eq!(plan.contains("KeyweldJoinExec"), ![1, 6].contains(&number), "{plan}");
    }
}
