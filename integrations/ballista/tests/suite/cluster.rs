//! Real scheduler and executor processes on the loopback address.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{Node, as_in_the_manual, port, sql, start_sql, text, wait_until};
use crate::tpch::{TABLES, check_answer, script};

fn has_files(folder: &Path) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| entry.path().is_file() || has_files(&entry.path()))
}

#[test]
fn a_local_cluster_answers_tpch_and_leaves_nothing_behind() {
    let folder = TempDir::new().unwrap();
    let (cluster, url) = Node::listen("local", &["--work-dir", text(folder.path())]);
    let on_its_port = |word: &'static str| if word == "df://127.0.0.1:50050" { url.as_str() } else { word };
    let flags: Vec<&str> = as_in_the_manual("keyweld-sql").into_iter().map(on_its_port).collect();
    assert!(flags.contains(&url.as_str()));
    for number in 1..=22 {
        check_answer(
            number,
            &sql(&flags, &script("set datafusion.execution.target_partitions = 3;", number)),
        );
    }
    let plan = sql(&flags, &script("explain analyze", 3));
    assert!(plan.contains("KeyweldJoinExec") && !plan.contains("HashJoinExec"), "{plan}");

    // Only Keyweld counts distinct keys, so that metric shows whose join an executor ran.
    let adaptive = "set ballista.planner.adaptive.enabled = true;";
    check_answer(13, &sql(&flags, &script(adaptive, 13)));
    assert!(sql(&flags, &script(&format!("{adaptive} explain analyze"), 13)).contains("distinct_keys"));
    let stock = sql(&["--scheduler", &url, "--stock"], &script("explain analyze", 3));
    assert!(stock.contains("HashJoinExec") && !stock.contains("distinct_keys"), "{stock}");

    // Customer 3 has no orders, but as a NULL it is not known to have none.
    let count = "select count(*) from customer where";
    let not_in = format!("{count} nullif(c_custkey, 3) not in (select o_custkey from orders)");
    let by_hand = format!("{count} c_custkey <> 3 and c_custkey not in (select o_custkey from orders)");
    assert_eq!(sql(&flags, &(TABLES.clone() + &not_in)), sql(&["--stock"], &(TABLES.clone() + &by_hand)));

    let work = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    assert_eq!(work.metadata().unwrap().mode() & 0o077, 0, "others can read the shuffled rows");
    drop(cluster);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_query_outlives_a_killed_executor_or_fails_clearly() {
    let (_scheduler, url) = Node::listen("scheduler", &["--executor-timeout", "10"]);
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    let executor = |folder: &TempDir| {
        Node::start("executor", &["--scheduler-port", port(&url), "--work-dir", text(folder.path())])
    };
    // The victim starts alone, so it is sure to hold some of the query's rows.
    let mut victim = executor(&folders[0]);
    let mut client = start_sql(&["--scheduler", &url], &script("", 21));
    wait_until("the executor writes", || has_files(folders[0].path()));
    victim.0.kill().unwrap();
    let _survivor = executor(&folders[1]);

    wait_until("the query ends", || client.try_wait().unwrap().is_some());
    let output = client.wait_with_output().unwrap();
    if output.status.success() {
        check_answer(21, &String::from_utf8(output.stdout).unwrap());
    } else {
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("failed"), "{output:?}");
    }
    check_answer(3, &sql(&["--scheduler", &url], &script("", 3)));
}

#[test]
fn an_executor_ends_when_its_scheduler_has_gone() {
    let (scheduler, url) = Node::listen("scheduler", &[]);
    let folder = TempDir::new().unwrap();
    let mut executor =
        Node::start("executor", &["--scheduler-port", port(&url), "--work-dir", text(folder.path())]);
    assert_eq!(sql(&["--scheduler", &url], "select 1 as x"), "x\n1\n");
    drop(scheduler);
    wait_until("the executor ends", || executor.0.try_wait().unwrap().is_some());
    assert_eq!(executor.0.wait().unwrap().code(), Some(1));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
