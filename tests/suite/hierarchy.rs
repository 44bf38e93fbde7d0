//! Joins of table hierarchies: the documented examples, the refusals, and keys of mixed types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::*;
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field, Schema};
use keyweld::HierarchyKind::{Inner, Left, Nested};
use keyweld::{
    ErrorKind, Hierarchy, HierarchyKind, HierarchyQuery, Joined, Options, Result, TableDef, UNTYPED,
};

const MANUAL: &str = include_str!("../../docs/hierarchies.md");

struct Store {
    hierarchy: Hierarchy,
    rows: HashMap<&'static str, RecordBatch>,
}

fn batch(keys: &[(&str, &[i64])], (name, values): (&str, &[&str])) -> RecordBatch {
    let keys = keys.iter().map(|(name, keys)| (*name, Arc::new(Int64Array::from(keys.to_vec())) as ArrayRef));
    RecordBatch::try_from_iter(keys.chain([(name, Arc::new(StringArray::from(values.to_vec())) as ArrayRef)]))
        .unwrap()
}

impl Store {
    /// The schema and the rows of the manual.
    fn new() -> Self {
        let schema = MANUAL.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
        let rows = [
            ("A", batch(&[("ida", &[1, 2, 3])], ("a1", &["a1", "a2", "a3"]))),
            ("A.B", batch(&[("ida", &[1, 2]), ("idb", &[1, 2])], ("b1", &["b1", "b2"]))),
            ("A.G", batch(&[("ida", &[1, 2]), ("idg", &[1, 2])], ("g1", &["g1", "g2"]))),
            (
                "A.B.C",
                batch(
                    &[("ida", &[1, 2, 3]), ("idb", &[1, 2, 1]), ("idc", &[1, 2, 3])],
                    ("c1", &["c1", "c2", "c3"]),
                ),
            ),
        ];
        Self { hierarchy: Hierarchy::from_toml(schema).unwrap(), rows: rows.into() }
    }

    fn table(&mut self, name: &str) -> &mut TableDef {
        self.hierarchy.table_mut(name).unwrap()
    }

    fn join(&self, query: &HierarchyQuery) -> Result<Joined> {
        self.hierarchy
            .join(query, &Options::default(), |table| Ok(self.rows[table.name.as_str()].clone().into()))
    }

    /// Each row as the last column of each table that it has, or else the error.
    fn shown(&self, query: &HierarchyQuery) -> String {
        let show = |batch: &RecordBatch, row: usize| {
            let tables = batch.columns().iter().filter(|table| table.is_valid(row));
            let values =
                tables.map(|table| array_value_to_string(table.as_struct().columns().last().unwrap(), row));
            Vec::from_iter(values.map(Result::unwrap)).join("+")
        };
        match self.join(query) {
            Ok(joined) => {
                let batches = joined.map(Result::unwrap);
                Vec::from_iter(
                    batches.flat_map(|batch| (0..batch.num_rows()).map(move |row| show(&batch, row))),
                )
                .join(", ")
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Invalid);
                format!("error: {error}")
            }
        }
    }

    #[track_caller]
    fn refuses(&self, query: &HierarchyQuery, words: &str) {
        let shown = self.shown(query);
        assert!(shown.starts_with("error") && shown.contains(words), "{shown}");
    }

    fn set_first_key(&mut self, table: &'static str, keys: impl Array + 'static) {
        let old = &self.rows[table];
        let untyped = (*keys.data_type() == DataType::Utf8).then(|| (UNTYPED.into(), "true".into()));
        let field =
            Field::new("ida", keys.data_type().clone(), true).with_metadata(untyped.into_iter().collect());
        let fields = [&[Arc::new(field)], &old.schema_ref().fields()[1..]].concat();
        let columns = [&[Arc::new(keys) as ArrayRef], &old.columns()[1..]].concat();
        self.rows.insert(table, RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap());
    }
}

fn query(how: HierarchyKind, tables: &str) -> HierarchyQuery {
    HierarchyQuery::new(how, tables.split(", "))
}

#[test]
fn every_cell_of_the_manuals_table_holds() {
    let rows = MANUAL.lines().skip_while(|line| !line.starts_with("| Tables |")).skip(2);
    let rows = Vec::from_iter(rows.take_while(|line| line.starts_with('|')));
    assert_eq!(rows.len(), 4);
    for row in rows {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        for (how, &expected) in [Inner, Left, Nested].into_iter().zip(&cells[2..5]) {
            let shown = Store::new().shown(&query(how, cells[1]));
            let holds =
                if expected.starts_with("error") { shown.starts_with(expected) } else { shown == expected };
            assert!(holds, "{how} of {}: {shown}", cells[1]);
        }
    }
}

#[test]
fn the_result_has_a_struct_for_each_alias_or_flat_names() {
    let mut store = Store::new();
    let batch = store.join(&query(Left, "a, a.b")).unwrap().last().unwrap().unwrap();
    let last = |alias: &str| array_value_to_string(&batch[alias], batch.num_rows() - 1).unwrap();
    assert_eq!([last("a"), last("b")], ["{ida: 3, a1: a3}", ""]);
    store.table("A.B").alias = Some("kid".into());
    store.table("A.B").select = Some(vec!["b1".into()]);
    assert_eq!(store.shown(&query(Left, "A, A.B")), "a1+b1, a2+b2, a3");
    let flat = store.join(&HierarchyQuery { flat: true, ..query(Left, "A.B, A") }).unwrap().schema();
    assert_eq!(Vec::from_iter(flat.fields().iter().map(|field| field.name())), ["a.ida", "a.a1", "kid.b1"]);
    store.table("A.B").select = Some(Vec::new());
    let batches = store.join(&query(Left, "A, A.B")).unwrap();
    assert_eq!(batches.map(|batch| batch.unwrap()["kid"].null_count()).sum::<usize>(), 1);
}

#[test]
fn conditions_pad_and_filters_remove() {
    let mut store = Store::new();
    store.table("A.B").condition = Some("b1 <> 'b1' AND\n A.\"a1\" LIKE 'a%' -- not the first".into());
    store.table("A.G").condition = Some("g.idg > a.ida".into());
    let nested = query(Nested, "A, A.G, A.B.C, A.B");
    assert_eq!(store.shown(&nested), "a1, a2+b2+c2, a3");
    assert_eq!(
        store.shown(&HierarchyQuery { filter: Some("c.c1 IS NULL".into()), ..nested.clone() }),
        "a1, a3"
    );
    store
        .refuses(&HierarchyQuery { filter: Some("ida = 1".into()), ..nested.clone() }, "any of a.ida, g.ida");
    store.table("A.G").condition = Some("1 = 1 AND c.idc = 1".into());
    store.refuses(&nested, "the condition of A.G, at position 11 (`c.idc = 1`): \"c\" is not among");
}

#[test]
fn on_replaces_the_keys_of_an_inner_join() {
    let mut store = Store::new();
    store.rows.insert("A.B", batch(&[("ida", &[3]), ("idb", &[9])], ("b1", &["b9"])));
    let on = |key: &str, how| HierarchyQuery { on: vec![key.into()], ..query(how, "A.B, A.B.C") };
    assert_eq!(store.shown(&query(Inner, "A.B, A.B.C")), "");
    assert_eq!(store.shown(&on("ida", Inner)), "b9+c3");
    store.refuses(&on("idb", Inner), "keys of A.B, A.B.C must include the shard key of A, but \"ida\"");
    store.refuses(&on("ida", Left), "`on` is for inner joins");
}

#[test]
fn siblings_may_have_keys_of_different_types() {
    let mut store = Store::new();
    let nested = query(Nested, "A, A.B, A.G");
    store.set_first_key("A.B", Float32Array::from(vec![1.5, 2.0]));
    store.set_first_key("A.G", StringArray::from(vec!["01", "2"]));
    assert_eq!(store.shown(&nested), "a1+g1, a2+b2, a2+g2, a3");
    store.set_first_key("A", StringArray::from(vec!["1", "2", "3"]));
    assert_eq!(store.shown(&nested), "a1, a2+b2, a2+g2, a3");
    store.set_first_key("A.B", StringArray::from(vec!["3", "x"]));
    assert_eq!(store.shown(&nested), "a1, a2+g2, a3+b1");
    store.set_first_key("A.G", NullArray::new(2));
    assert_eq!(store.shown(&nested), "a1, a2, a3+b1");
}

#[test]
fn refusals_name_the_tables_and_the_rule() {
    let mut store = Store::new();
    store.hierarchy.tables.extend([TableDef::new("Z", ["z"]), TableDef::new("A.G.B", ["x"])]);
    store.refuses(&query(Inner, "A, Z"), "Z is not in the hierarchy of A");
    store.refuses(&query(Inner, "A, A.X"), "no table \"A.X\"");
    store.refuses(&query(Inner, "A.B, A.G.B"), "A.B and A.G.B both have the alias \"b\"");
    store.refuses(&query(Left, "A, A.B.C, A.B"), "A.B is not a descendant of A.B.C");
    store.refuses(&query(Nested, "A"), "other tables");
    store.set_first_key("A.G", BooleanArray::from(vec![true, false]));
    store.refuses(&query(Nested, "A, A.B, A.G"), "tables A and A.G: the left key \"a.ida\" (Int64)");
    store.rows.insert("A.B.C", batch(&[("ida", &[1])], ("c1", &["c1"])));
    store.refuses(&query(Left, "A.B, A.B.C"), "table A.B.C has no key column \"idb\"");
    for (rest, words) in [
        ("shard_key = ['y']", "not a prefix"),
        ("[[table]]\nname = 'A.B.C'\nkey = 'c'", "its parent A.B is not defined"),
        ("[[table]]\nname = 'a'\nkey = 'c'", "defined twice"),
        ("[[table]]\nname = 'A.B'\nkey = ['x', 'b']", "only its own columns"),
        ("keys = 1", "unknown field `keys`"),
    ] {
        let error =
            Hierarchy::from_toml(&format!("[[table]]\nname = 'A'\nkey = ['x', 'y']\n{rest}")).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn one_memory_limit_holds_for_the_whole_chain() {
    const ROWS: usize = 150_000;
    let mut store = Store::new();
    let ids = Vec::from_iter(0..ROWS as i64);
    let texts = Vec::from_iter(ids.iter().map(|id| format!("{id:060}")));
    let texts = Vec::from_iter(texts.iter().map(String::as_str));
    for rows in store.rows.values_mut() {
        *rows = batch(&[("ida", &ids), ("idb", &ids)], ("text", &texts));
    }
    let options = Options { memory_limit: Some(16 << 20), ..Options::default() };
    let open = |table: &TableDef| Ok(store.rows[table.name.as_str()].clone().into());
    let mut joined = store.hierarchy.join(&query(Nested, "A.B, A, A.B.C"), &options, open).unwrap();
    let mut seen = 0;
    while let Some(batch) = joined.next_batch().unwrap() {
        for table in batch.columns() {
            let got = table.as_struct()["text"].as_string::<i32>();
            assert!(got.iter().eq(texts[seen..seen + batch.num_rows()].iter().copied().map(Some)));
        }
        seen += batch.num_rows();
    }
    let stats = joined.stats();
    assert_eq!((seen, stats.memory_limit), (ROWS, 16 << 20));
    assert!(stats.spilled_bytes > 0 && stats.peak_memory_bytes <= 16 << 20, "{stats:?}");
}

#[test]
fn nulls_without_a_mask_can_be_nested() {
    let mut store = Store::new();
    let names = Arc::new(StringArray::from(vec![None, Some("x")]));
    let coded = DictionaryArray::new(Int8Array::from(vec![1, 0, 1]), names);
    let columns = [("ida", store.rows["A"]["ida"].clone(), false), ("a1", Arc::new(coded), false)];
    store.rows.insert("A", RecordBatch::try_from_iter_with_nullable(columns).unwrap());
    assert_eq!(store.shown(&query(Left, "A, A.B")), "x+b1, +b2, x");
}
