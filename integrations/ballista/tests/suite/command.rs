//! `keyweld-sql` on one machine.

use crate::support::{example, sql, start_sql};

#[test]
fn the_manual_s_example_prints_what_it_shows() {
    let page = include_str!("../../../../docs/datafusion.md");
    assert_eq!(sql(&[], example(page, "sql")), example(page, "csv"));
}

#[test]
fn results_are_csv_with_a_header() {
    assert_eq!(sql(&[], "select 'a;\"b' as x;; select 1 as y where false -- end"), "x\n\"a;\"\"b\"\ny\n");
}

#[test]
fn a_failed_statement_ends_the_script_with_its_message() {
    let in_filter =
        "select * from range(3) a join range(3) b on a.value = b.value and 1 / (a.value - b.value) > 0";
    for (bad, cause) in
        [("select * from missing", "missing"), ("selec 1", "selec"), (in_filter, "Divide by zero")]
    {
        let output = start_sql(&[], &format!("select 1 as x; {bad}; select 2")).wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b"x\n1\n"[..]));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn stock_and_the_setting_turn_keyweld_off() {
    let explain = "explain select * from range(3) a join range(3) b on a.value = b.value";
    assert!(sql(&[], explain).contains("KeyweldJoinExec"));
    assert!(sql(&["--stock"], explain).contains("HashJoinExec"));
    assert!(sql(&[], &format!("set keyweld.enabled = false; {explain}")).contains("HashJoinExec"));
}

#[test]
fn a_join_that_fails_in_stock_spills() {
    let query = "select count(*) as n, count(b.value) as matched from range(1000000) a
                 left join range(1000000) b on a.value * 1009 = b.value * 1009 and (a.value + b.value) % 4 = 0";
    let stock = start_sql(&["--stock", "--memory-limit", "16MiB"], query).wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&stock.stderr).contains("Resources exhausted"), "{stock:?}");
    assert_eq!(sql(&["--memory-limit", "16MiB"], query), "n,matched\n1000000,500000\n");
}

#[test]
fn not_in_sees_only_the_nulls_that_its_filter_passes() {
    let script = "create table a (k int, v int) as values (1, 1), (2, 9), (null, 0), (3, 1);
                  create table b (k int, v int) as values (null, 5), (3, 0);
                  select v from a where k not in (select k from b where b.v < a.v) order by v";
    assert_eq!(sql(&[], script), "v\n0\n1\n");
}

#[test]
fn the_build_side_s_keys_reach_a_parquet_scan() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("facts.parquet").display().to_string();
    sql(
        &[],
        &format!("copy (select value as k from range(100000)) to '{file}' options (max_row_group_size 1000)"),
    );
    for (keys, test) in [(3, "IN (SET)"), (100, "keyweld_may_match")] {
        let script = format!(
            "set datafusion.execution.parquet.pushdown_filters = true;
             create external table facts stored as parquet location '{file}';
             create table few as select value * 7 + 5000 as k from range({keys});"
        );
        let query = "select count(*) as n from few join facts on few.k = facts.k";
        assert_eq!(sql(&[], &format!("{script} {query}")), format!("n\n{keys}\n"));
        let plan = sql(&[], &format!("{script} explain analyze {query}"));
        assert!(plan.contains("k@0 >= 5000") && plan.contains(test), "{plan}");
        // The range alone would pass seven times as many rows as there are keys.
        let probed = plan.split(" input_rows=").nth(1).unwrap().split(',').next().unwrap();
        assert!(probed.parse::<usize>().unwrap() < 2 * keys, "{plan}");
    }
}

#[test]
fn a_filter_of_float_keys_passes_what_the_join_matches() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("floats.parquet").display().to_string();
    let script = format!(
        "create table floats (id int, f double) as
             values (1, 'NaN'::double), (2, -('NaN'::double)), (3, 0.0), (4, -(0.0::double)), (5, 1.5);
         copy (select * from floats union all select 6, value + 2.0 from range(1000)) to '{file}';
         create external table facts stored as parquet location '{file}';
         create table few as select f from floats where id in (2, 4);
         set datafusion.optimizer.join_reordering = false;
         set datafusion.execution.parquet.pushdown_filters = true;"
    );
    let query = "select id from few join facts on few.f = facts.f order by id";
    assert!(sql(&[], &format!("{script} {query}")).ends_with("id\n2\n3\n4\n"));
    assert!(sql(&[], &format!("{script} explain analyze {query}")).contains("keyweld_may_match"));
}
