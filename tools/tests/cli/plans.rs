//! `--explain` and `--analyze`.

use serde_json::Value;

use crate::folder::{Folder, lines};

const JOIN: &str = "keyweld join orders.csv customers.csv --on customer_id";

fn find<'a>(json: &'a Value, name: &str) -> Option<&'a Value> {
    let inside = json.as_object().into_iter().flat_map(|object| object.values());
    json.get(name)
        .or_else(|| inside.chain(json.as_array().into_iter().flatten()).find_map(|inner| find(inner, name)))
}

#[test]
fn explain_writes_no_rows() {
    let folder = Folder::with_samples();
    let plan = folder.ok(&format!("{JOIN} --explain --unordered -o o.csv"));
    assert!(plan.contains("HYBRID_HASH_JOIN") && plan.contains("customers.csv"), "{plan}");
    assert!(!folder.path("o.csv").exists());
    let plan = folder.ok("keyweld hierarchy shop.toml customer customer.purchase --explain --json");
    assert!(find(&serde_json::from_str(&plan).unwrap(), "join_type").is_some(), "{plan}");
}

#[test]
fn analyze_runs_and_writes_only_to_a_file() {
    let folder = Folder::with_samples();
    for output in ["", "-o o.csv"] {
        let plan = serde_json::from_str(&folder.ok(&format!("{JOIN} --analyze --json {output}"))).unwrap();
        assert_eq!(find(&plan, "output_rows"), Some(&4.into()), "{plan}");
    }
    assert_eq!(folder.read("o.csv"), folder.ok(JOIN));
}

#[test]
fn the_advised_limit_includes_the_share_of_the_files() {
    let rows = lines("id,v", 200_000, |row| format!("{row},{row:0100}"));
    let plan = Folder::pair(&rows, &rows).join("--on id --unordered --memory-limit 24MiB --analyze --json");
    let plan = serde_json::from_str(&plan).unwrap();
    let advice = find(&plan, "advice").unwrap().to_string();
    let advised = advice.split_once("`memory_limit` of ").unwrap().1.split_once("MiB").unwrap().0;
    let rerun =
        Folder::pair("id\n", "id\n").join(&format!("--on id --memory-limit {advised}MiB --analyze --json"));
    let for_join = find(&serde_json::from_str(&rerun).unwrap(), "memory_limit").unwrap().as_u64().unwrap();
    assert!(for_join >= find(&plan, "needed_memory_bytes").unwrap().as_u64().unwrap(), "{advice}");
}
