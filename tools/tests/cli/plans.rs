//! `--explain` and `--analyze`.

use serde_json::Value;

use crate::folder::Folder;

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
