//! Queries on a cluster, which splits each plan into stages and plans those again.

use tempfile::TempDir;

use crate::random_sql::{RandomQuery, TieQuery, declare_tables, seeds, write_tables};
use crate::support::{Node, sql, start_sql};

fn random_queries_agree(seeds: impl IntoIterator<Item = u64>) {
    let ((_cluster, url), folder) = (Node::listen("local", &[]), TempDir::new().unwrap());
    let rows = 700;
    sql(&[], &write_tables(folder.path(), rows));
    let [plain, with_order] =
        [false, true].map(|shows_order| declare_tables(folder.path(), rows, shows_order));
    let mut failures = Vec::new();
    for seed in seeds {
        let query = RandomQuery::new(seed + rows as u64 * 1000);
        let client =
            start_sql(&["--scheduler", &url], &format!("{with_order} {} {}", query.settings, query.sql));
        let expected = sql(&["--stock"], &format!("{plain} {}", query.sql));
        let output = client.wait_with_output().unwrap();
        let (found, error) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        if query.normalized(found.lines().collect()) != query.normalized(expected.lines().collect()) {
            failures.push(format!("seed {seed}: {} {}\n{error}", query.settings, query.sql));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn sorts_windows_and_limits_above_joins_agree() {
    random_queries_agree(seeds(30));
}

/// These have outer joins over fewer files than partitions, limits in subqueries, an offset alone, and windows above shuffles.
#[test]
fn queries_whose_stages_lose_an_order_or_a_partitioning_agree() {
    random_queries_agree([193, 226, 246, 291, 309, 357, 411, 418, 495, 602, 609, 654]);
}

#[test]
fn a_window_above_a_join_with_a_projection_is_sorted_by_its_own_keys() {
    let ((_cluster, url), folder) = (Node::listen("local", &[]), TempDir::new().unwrap());
    let folder = folder.path().display();
    let tables = format!(
        "copy (select value % 50000 id, (value * 7919) % 100003 n from range(100000)) to '{folder}/s.parquet';
         copy (select value % 50000 k, value a, -value c from range(300000)) to '{folder}/b.parquet'"
    );
    sql(&[], &tables);
    let script = format!(
        "create external table s stored as parquet location '{folder}/s.parquet';
         create external table b stored as parquet location '{folder}/b.parquet';
         set datafusion.optimizer.hash_join_single_partition_threshold = 0;
         set datafusion.optimizer.hash_join_single_partition_threshold_rows = 0;
         select sum(r * n) x, sum(a) y, max(c) z
         from (select *, rank() over (partition by k order by n) r from (select a, c, k, n from s join b on id = k))"
    );
    assert_eq!(sql(&["--scheduler", &url], &script), "x,y,z\n162461191752,89999700000,0\n");
}

#[test]
fn float_keys_match_as_on_one_machine() {
    let ((_cluster, url), folder) = (Node::listen("local", &[]), TempDir::new().unwrap());
    let file = folder.path().join("floats.parquet").display().to_string();
    let floats = "(1, 'NaN'::double), (2, -('NaN'::double)), (3, 0.0), (4, -(0.0::double))";
    sql(&[], &format!("copy (select * from (values {floats}) t(id, f)) to '{file}'"));
    for (adaptive, how) in [(false, "inner"), (false, "full"), (true, "inner")] {
        let script = format!(
            "create external table t stored as parquet location '{file}';
             set ballista.planner.adaptive.enabled = {adaptive};
             select a.id * 10 + b.id as pair from t a {how} join t b on a.f = b.f order by pair"
        );
        assert_eq!(sql(&["--scheduler", &url], &script), "pair\n11\n22\n33\n34\n43\n44\n");
    }
}

#[test]
fn a_join_that_spills_on_an_executor_keeps_an_order_that_the_plan_no_longer_shows() {
    const ROWS: usize = 120_000;
    let memory = format!("{}MiB", 3 * std::thread::available_parallelism().unwrap().get());
    let (_cluster, url) = Node::listen("local", &["--memory-limit", &memory]);
    let folder = TempDir::new().unwrap();
    let folder = folder.path().display();
    let tables = format!(
        "copy (select value * 7919 % {ROWS} * 1009 k, value id from range({ROWS})) to '{folder}/p.parquet';
         copy (select value * 1009 k from range({ROWS})) to '{folder}/b.parquet'"
    );
    sql(&[], &tables);
    let declare = format!(
        "create external table p stored as parquet with order (id) location '{folder}/p.parquet';
         create external table b stored as parquet location '{folder}/b.parquet';
         set datafusion.optimizer.join_reordering = false;
         set datafusion.execution.target_partitions = 1;"
    );
    let query = "select p.k from b right semi join p on b.k = p.k order by id";
    let found = sql(&["--scheduler", &url], &format!("{declare} {query}"));
    assert!(found.lines().skip(1).eq((0..ROWS).map(|id| (id * 7919 % ROWS * 1009).to_string())));
    let plan = sql(&["--scheduler", &url], &format!("{declare} explain analyze {query}"));
    let join = plan.lines().find(|line| line.contains("KeyweldJoinExec")).unwrap();
    assert!(
        !plan.contains("SortExec") && join.contains("spill_count") && !join.contains("spill_count=0"),
        "{plan}"
    );
}

#[test]
fn rows_that_tie_on_the_probe_side_are_sorted_by_the_build_side_s_keys() {
    let ((_cluster, url), folder) = (Node::listen("local", &[]), TempDir::new().unwrap());
    let query = TieQuery::new(folder.path());
    sql(&[], &query.write_tables);
    let found = sql(&["--scheduler", &url], &(query.declare_tables + query.sql));
    assert_eq!(Vec::from_iter(found.lines().skip(1)), query.rows);
}

#[test]
fn not_in_runs_as_one_task_at_any_size() {
    let ((_cluster, url), folder) = (Node::listen("local", &[]), TempDir::new().unwrap());
    sql(&[], &write_tables(folder.path(), 700));
    let tables = declare_tables(folder.path(), 700, true);
    for subquery in ["select k from b where k is not null", "select k from b where k > 0 or id % 3 = 2"] {
        let query = format!("select v, count(*) from a where k not in ({subquery}) group by v order by v");
        // Ballista refuses DataFusion's own join above this size.
        let script = format!("{tables} set ballista.optimizer.broadcast_join_threshold_bytes = 1; {query}");
        assert_eq!(sql(&["--scheduler", &url], &script), sql(&["--stock"], &format!("{tables} {query}")));
    }
}
