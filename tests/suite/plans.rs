//! Plans, and their metrics against joins whose true values are known.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use keyweld::{
    Hierarchy, HierarchyKind, HierarchyQuery, Input, JoinKind, Joined, Options, Plan, Side, TableCache,
    TableDef, join,
};
use serde_json::{Value, json};

/// Keys `k`, too far apart for a direct array, and the row number `v`.
fn table(keys: impl IntoIterator<Item = i64>) -> RecordBatch {
    let keys = Int64Array::from_iter_values(keys.into_iter().map(|key| key * 1_000_003));
    let numbers = Int64Array::from_iter_values(0..keys.len() as i64);
    RecordBatch::try_from_iter([("k", Arc::new(keys) as ArrayRef), ("v", Arc::new(numbers))]).unwrap()
}

fn analyzed(mut joined: Joined) -> Plan {
    while joined.next_batch().unwrap().is_some() {}
    joined.analyze()
}

fn operators(plan: &Plan) -> String {
    let children = Vec::from_iter(plan.children.iter().map(operators)).join(", ");
    if children.is_empty() { plan.operator.clone() } else { format!("{}({children})", plan.operator) }
}

#[test]
fn the_manual_shows_a_real_plan_and_nothing_is_read_for_it() {
    let unread = |name: &str| {
        let batches = std::iter::repeat_with(|| panic!("an input was read"));
        Input::new(RecordBatchIterator::new(batches, table([]).schema())).with_name(name)
    };
    let options = Options {
        how: JoinKind::Left,
        ordered: true,
        condition: Some("left.v < right.v".into()),
        threads: Some(4),
        ..Options::on(["k"])
    };
    let plan =
        join(unread("orders.csv"), unread("customers.csv").with_rows(1000), &options).unwrap().explain();
    assert!(include_str!("../../docs/plans.md").contains(&format!("```text\n{plan}```")), "{plan}");
    let json: Value = serde_json::from_str(&plan.to_json()).unwrap();
    assert_eq!(
        (&json["operator"], &json["children"][1]["parent_frag"]),
        (&json!("LEFT_ORDERED_HASH_JOIN"), &json!(2))
    );
}

#[test]
fn the_manual_names_every_operator() {
    for (how, ordered) in JoinKind::ALL.into_iter().flat_map(|how| [(how, false), (how, true)]) {
        let options = Options { how, ordered, ..Options::on((how != JoinKind::Cross).then_some("k")) };
        let plan = join(table([1]), table([1]), &options).unwrap().explain();
        let row =
            include_str!("../../docs/plans.md").lines().find(|row| row.starts_with(&format!("| `{how}` |")));
        assert_eq!(row.unwrap().split('`').nth(if ordered { 5 } else { 3 }), Some(plan.operator.as_str()));
    }
}

#[test]
fn tokens_follow_the_options() {
    let options = Options {
        threads: Some(1),
        spill: false,
        nulls_equal: vec![false, true],
        filter: Some("k > 0 -- \u{1b}[2J".into()),
        ..Options::on(["k", "v"])
    };
    let plan = join(table([1]), table([1]), &options).unwrap().explain();
    let expected = json!({
        "fragment_id": 0, "parent_frag": "(none)", "fragment_type": "master", "join_type": "inner", "join_method": "hash",
        "hash_join_predicate": "left.k = right.k AND left.v IS NOT DISTINCT FROM right.v",
        "selection_predicates": "k > 0 -- \u{1b}[2J", "build_side": "the smaller", "overflow": "never",
    });
    assert!(!plan.to_string().contains('\u{1b}'));
    assert_eq!(Value::Object(plan.tokens), expected);
}

#[test]
fn chains_and_hierarchies_are_nested_plans() {
    let first = join(table(0..10), table(5..20), &Options::on(["k"])).unwrap();
    let plan =
        analyzed(join(first, table(0..7), &Options { how: JoinKind::Anti, ..Options::on(["k"]) }).unwrap());
    assert_eq!(operators(&plan), "HYBRID_HASH_ANTI_SEMI_JOIN(HYBRID_HASH_JOIN(SCAN, SCAN), SCAN)");
    assert_eq!([&plan, &plan.children[0]].map(|join| join.figures.as_ref().unwrap().output_rows), [3, 5]);

    let tables = [("A", "k"), ("A.B", "v"), ("A.G", "v"), ("A.B.C", "w")];
    let hierarchy = Hierarchy { tables: tables.map(|(name, key)| TableDef::new(name, [key])).into() };
    let query = HierarchyQuery::new(HierarchyKind::Nested, tables.map(|table| table.0));
    let joined = hierarchy.join(&query, &Options::default(), |_| Ok(table(0..4).into())).unwrap();
    let explainer = joined.explainer();
    let plan = analyzed(joined);
    let ordered = "LEFT_ORDERED_HASH_JOIN";
    assert_eq!(
        operators(&plan),
        format!("HIERARCHY({ordered}({ordered}(SCAN, UNION_ALL(SCAN, SCAN)), SCAN))")
    );
    let stats = explainer.stats();
    assert_eq!((stats.left_rows, stats.right_rows, stats.output_rows), (4, 12, 8));
}

#[test]
fn a_reused_table_shows_its_comparison_values() {
    let cache = TableCache::new(Options::on(["k"]));
    let probe = |day: &str| {
        let built = cache.get(&[("day".into(), day.into())], || Ok(table(0..5).into())).unwrap();
        analyzed(built.probe(table(3..9), &Options::default()).unwrap())
    };
    let plans = ["monday", "monday", "friday"].map(probe);
    assert_eq!(operators(&plans[1]), "HYBRID_HASH_JOIN(SCAN, REUSABLE_TABLE(SCAN))");
    assert_eq!(plans[2].tokens["reuse_comparison_values"], json!({"day": "friday"}));
    let counts =
        plans.map(|plan| plan.figures.map(|stats| (stats.table_builds, stats.table_reuses)).unwrap());
    assert_eq!(counts, [(1, 0), (1, 1), (2, 1)]);
}

#[test]
fn figures_are_the_true_values() {
    // 1,000 keys twice each, of which key 7 has 30 more rows. Half of the 4,000 probe rows find a key.
    let (left, right) = (table((0..2000).chain(0..2000)), table((0..1000).chain(0..1000).chain([7; 30])));
    let options = Options { build: Some(Side::Right), threads: Some(2), ..Options::on(["k"]) };
    let plan = analyzed(join(left, right, &options).unwrap());
    let stats = plan.figures.as_ref().unwrap();
    assert_eq!((stats.left_rows, stats.right_rows, stats.output_rows), (4000, 2030, 4060));
    assert_eq!((stats.distinct_keys, stats.duplicate_rows, stats.most_rows_per_key), (1000, 1030, 32));
    assert_eq!(
        (stats.lookups, stats.lookups_found, stats.spilled_bytes, stats.spill_rounds),
        (4000, 2000, 0, 0)
    );
    assert!(stats.filter_rejected + stats.tag_rejected <= 2000 && stats.peak_memory_bytes >= 2030 * 8);
    assert!(plan.to_string().contains("lookups: 4000, 50.0% found") && plan.advice.is_empty(), "{plan}");
}

#[test]
fn skew_and_long_chains_show_as_such() {
    let mut options = Options { build: Some(Side::Right), partitions: Some(4), ..Options::on(["k"]) };
    let stats =
        analyzed(join(table(0..1), table((0..40).chain([0; 40_000])), &options).unwrap()).figures.unwrap();
    assert!(stats.partitions == 4 && stats.partition_skew > 3.99, "{stats:?}");
    options.stress.constant_hash = true;
    let stats = analyzed(join(table(0..1), table(0..300), &options).unwrap()).figures.unwrap();
    assert!((300 / 8..=300).contains(&stats.longest_chain), "{stats:?}");
}

#[test]
fn advice_names_the_cause() {
    let right_built = Options { build: Some(Side::Right), ..Options::on(["k"]) };
    let advice = |left, right, options: &Options| {
        analyzed(join(table(left), table(right), options).unwrap()).advice.join("\n")
    };
    assert!(
        advice(0..10, 0..200_000, &right_built).contains("(200000 rows against 10); set `build` to left")
    );

    let skewed = table((0..50_000).chain([-1; 20_000]));
    let plan = analyzed(join(table(0..70_000), skewed, &right_built).unwrap());
    assert!(plan.advice.concat().contains("one hot key has 20000 of the 70000 right rows"), "{plan}");

    let limited = |mebibytes: u64| Options {
        memory_limit: Some(mebibytes << 20),
        threads: Some(2),
        ..right_built.clone()
    };
    let line = analyzed(join(table(0..600_000), table(0..600_000), &limited(32)).unwrap()).to_string();
    let enough =
        line.split_once("`memory_limit` of ").expect(&line).1.split_once("MiB").unwrap().0.parse().unwrap();
    let plan = analyzed(join(table(0..600_000), table(0..600_000), &limited(enough)).unwrap());
    assert_eq!(plan.figures.unwrap().spilled_bytes, 0, "{line}");

    let mut joined =
        join(table(0..10), table(0..10), &Options { batch_rows: Some(5), ..right_built }).unwrap();
    while joined.next_batch().unwrap().is_some() {
        std::thread::sleep(Duration::from_millis(200));
    }
    assert!(joined.analyze().advice.concat().contains("the reader of the result"), "{}", joined.analyze());
}

#[test]
fn the_longest_chain_needs_little_stack() {
    let semi = Options { how: JoinKind::Semi, ..Options::on(["k"]) };
    let chain = move |tables| {
        let first = join(table(0..9), table(0..5), &semi)?;
        (2..tables).try_fold(first, |chain, count| match count % 2 {
            0 => join(chain, table(0..5), &semi),
            _ => join(table(0..7), chain, &semi),
        })
    };
    let check = move || {
        assert!(chain(1025).err().unwrap().to_string().contains("at most 1024 tables"));
        let mut cancelled = chain(1024).unwrap();
        cancelled.control().cancel();
        assert_eq!(cancelled.next_batch().unwrap_err().kind(), keyweld::ErrorKind::Cancelled);
        let plan = analyzed(chain(1024).unwrap());
        assert_eq!(plan.figures.as_ref().unwrap().output_rows, 5);
        assert_eq!(plan.to_string().matches("HASH_SEMI_JOIN").count(), 1023);
        let json: Value = serde_json::from_str(&plan.to_json()).unwrap();
        assert_eq!(json["subplans"].as_array().unwrap().len(), 1023 / 16);
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn cancelling_a_chain_reaches_the_join_that_is_at_work() {
    let never = Options { condition: Some("left.v < -right.v".into()), ..Options::on(["k"]) };
    let (started, has_started) = std::sync::mpsc::channel();
    let hot = || Input::from(table(vec![1; 1_000_000]));
    let first = join(hot().with_hook(move || started.send(()).or(Ok(()))), hot(), &never).unwrap();
    let control = first.control();
    let mut chain = join(first, table([1]), &Options::on(["k"])).unwrap();
    let last = chain.control();
    std::thread::spawn(move || {
        has_started.iter().find(|()| control.stats().phase == keyweld::Phase::Probe);
        last.cancel();
    });
    assert_eq!(chain.next_batch().unwrap_err().kind(), keyweld::ErrorKind::Cancelled);
}
