//! Seeded queries with projections, windows, sorts and limits above joins, and the Parquet tables for them.
//! The tests of the cluster use this file too.

use std::ops::Range;
use std::path::Path;

use fastrand::Rng;

const LIMITS: &[&str] = &["", "", "limit 7", "limit 500 offset 20", "offset 30"];
/// DataFusion drops the sort of a subquery that has only an offset, with or without a join.
const SUBQUERY_LIMITS: &[&str] = &["limit 7", "limit 500 offset 20"];

/// `count` seeds, or as many as `KEYWELD_TEST_SEEDS` says.
pub fn seeds(count: u64) -> Range<u64> {
    0..std::env::var("KEYWELD_TEST_SEEDS").map_or(count, |count| count.parse().unwrap())
}

/// Statements that write the tables `a` and `b`, each as one file in the order of `id` and as several files.
/// Only `id` is unique and never NULL.
pub fn write_tables(folder: &Path, rows: usize) -> String {
    let tables = [("a", rows, 7919), ("b", rows * 3 / 2, 104_729)].map(|(name, count, prime)| {
        let column = |salt: usize, below: usize| {
            let mixed = format!("(value * value + {salt}) % 1000003 * {prime} % 999983");
            format!("case when {mixed} % 23 > 0 then {mixed} % {below} end")
        };
        let (k, s, v) = (column(1, rows), column(50_000, rows), column(700_000, 10));
        let select =
            format!("select value id, {k} k, 'a long text key ' || {s} s, {v} v from range({count})");
        let path = folder.join(name).display().to_string();
        let part =
            |part: usize| format!("copy ({select} where value % 3 = {part}) to '{path}/{part}.parquet';");
        format!("copy ({select} order by id) to '{path}.parquet'; {}", [0, 1, 2].map(part).concat())
    });
    tables.concat()
}

/// Statements that declare those files. With `shows_order` the planner knows which of them are sorted, and
/// drops sorts for that. Without it every sort is really done, which gives the answers to compare with.
pub fn declare_tables(folder: &Path, rows: usize, shows_order: bool) -> String {
    let (order, top) = if shows_order { ("with order (id)", "view") } else { ("", "table") };
    let tables = ["a", "b"].map(|name| {
        let path = folder.join(name).display().to_string();
        format!(
            "create external table {name} stored as parquet location '{path}/';
             create external table {name}_sorted stored as parquet {order} location '{path}.parquet';
             create {top} {name}_top as select * from {name} order by v, id limit {};",
            rows * 3 / 4
        )
    });
    tables.concat()
}

/// A query whose sort DataFusion's own planner wrongly drops: both tables are sorted, but the probe side has ties.
pub struct TieQuery {
    pub write_tables: String,
    pub declare_tables: String,
    pub sql: &'static str,
    pub rows: Vec<String>,
}

impl TieQuery {
    pub fn new(folder: &Path) -> Self {
        let folder = folder.display();
        Self {
            write_tables: format!(
                "copy (select value k, value x from range(5)) to '{folder}/build.parquet';
                 copy (select 4 - value % 5 k, value / 5 y from range(20)) to '{folder}/probe.parquet';"
            ),
            declare_tables: format!(
                "create external table build stored as parquet with order (x) location '{folder}/build.parquet';
                 create external table probe stored as parquet with order (y) location '{folder}/probe.parquet';
                 set datafusion.optimizer.join_reordering = false;
                 set datafusion.execution.target_partitions = 1;"
            ),
            sql: "select y, x from build join probe on build.k = probe.k order by y, x",
            rows: (0..20).map(|row| format!("{},{}", row / 5, row % 5)).collect(),
        }
    }
}

pub struct RandomQuery {
    /// `SET` statements, which must not change the answer.
    pub settings: String,
    pub sql: String,
    /// Whether SQL fixes the order of the rows.
    is_ordered: bool,
}

impl RandomQuery {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let threshold = pick(rng, &["0", "1000000000"]);
        let settings = format!(
            "set datafusion.optimizer.hash_join_single_partition_threshold = {threshold};
             set datafusion.optimizer.hash_join_single_partition_threshold_rows = {threshold};
             set datafusion.execution.target_partitions = {};
             set datafusion.execution.batch_size = {};
             set datafusion.optimizer.repartition_file_min_size = {};",
            pick(rng, &["1", "3", "4"]),
            // The planner gives more partitions only to inputs that are larger than these.
            pick(rng, &["400", "8192"]),
            pick(rng, &["1", "10000000"])
        );
        let (from, sides) = join(rng);
        if rng.u8(..5) == 0 {
            // The sort key is not returned, but it determines the columns that are.
            let (side, limit) = (pick(rng, sides), pick(rng, LIMITS));
            let keys = pick(rng, &["#.id", "#.v, #.id"]).replace('#', side);
            let sql = format!("select {side}.s, {side}.k from {from} order by {keys} {limit}");
            return Self { settings, sql, is_ordered: true };
        }
        let columns =
            sides.iter().flat_map(|side| ["id", "k", "s", "v"].map(|name| format!("{side}.{name}")));
        let mut relation = Relation::select(&subset(rng, columns.collect()), &from);
        for _ in 0..rng.u8(..3) {
            relation = relation.wrap(rng);
        }
        // Ballista plans every stage again but the last, so an aggregate on top has all the rest planned twice.
        if rng.u8(..3) == 0 {
            let checksum = format!("sum(ascii(md5(concat_ws(',', {}))))", relation.columns().join(", "));
            relation = Relation::select(&["count(*)".into(), checksum], &format!("({})", relation.sql));
        }
        let is_ordered = rng.bool();
        let sql = if is_ordered { relation.sorted(rng, LIMITS) } else { relation.sql };
        Self { settings, sql, is_ordered }
    }

    /// The rows in a form that is equal for all right answers.
    pub fn normalized<T: Ord>(&self, mut rows: Vec<T>) -> Vec<T> {
        if !self.is_ordered {
            rows.sort();
        }
        rows
    }
}

pub fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// At least one of the items, in any order.
fn subset(rng: &mut Rng, mut items: Vec<String>) -> Vec<String> {
    rng.shuffle(&mut items);
    items.truncate(rng.usize(1..=items.len()));
    items
}

/// A `FROM` clause, and the aliases whose columns it has.
fn join(rng: &mut Rng) -> (String, &'static [&'static str]) {
    let [a, b] = ["a", "b"].map(|name| format!("{name}{} {name}", pick(rng, &["", "", "_sorted", "_top"])));
    let keys =
        pick(rng, &["a.k = b.k", "a.id = b.k", "a.s = b.s", "a.k = b.id and a.v = b.v", "a.k + 1 = b.id"]);
    let on = format!("{keys} {}", pick(rng, &["", "", "and a.v <= b.v"]));
    let (outer, inner, alias): (_, _, &[&str]) = if rng.bool() { (&a, &b, &["a"]) } else { (&b, &a, &["b"]) };
    let (not, side) = (pick(rng, &["", "not"]), alias[0]);
    match rng.u8(..10) {
        0..6 => {
            let how = pick(rng, &["inner", "inner", "left", "right", "full"]);
            (format!("{outer} {how} join {inner} on {on}"), &["a", "b"])
        }
        6 | 7 => (format!("{outer} where {not} exists (select 1 from {inner} where {on})"), alias),
        8 => {
            (format!("{outer} where {side}.v = 1 or {not} exists (select 1 from {inner} where {on})"), alias)
        }
        _ => {
            let filter =
                pick(rng, &["where k is not null", "where k is not null", "where k > 5 or id % 3 = 1"]);
            (format!("{outer} where {side}.k not in (select k from {inner} {filter})"), alias)
        }
    }
}

/// A query whose columns are named `c0`, `c1` and so on.
struct Relation {
    sql: String,
    width: usize,
}

impl Relation {
    fn select(columns: &[String], from: &str) -> Self {
        let named: Vec<String> =
            columns.iter().enumerate().map(|(index, column)| format!("{column} as c{index}")).collect();
        Self { sql: format!("select {} from {from}", named.join(", ")), width: columns.len() }
    }

    fn columns(&self) -> Vec<String> {
        (0..self.width).map(|index| format!("c{index}")).collect()
    }

    /// Sorted by every column, so that only equal rows tie.
    fn sorted(&self, rng: &mut Rng, limits: &[&str]) -> String {
        let mut keys = self.columns();
        rng.shuffle(&mut keys);
        keys.iter_mut().for_each(|key| key.push_str(pick(rng, &["", "", "", " desc"])));
        format!("select * from ({}) order by {} {}", self.sql, keys.join(", "), pick(rng, limits))
    }

    /// One more operator on top.
    fn wrap(self, rng: &mut Rng) -> Self {
        let (mut columns, from) = (self.columns(), format!("({}) t", self.sql));
        let [x, y] = [(); 2].map(|()| format!("c{}", rng.usize(..self.width)));
        match rng.u8(..8) {
            0..3 => {
                let function = pick(rng, &["rank()", "dense_rank()", "count(*)"]);
                let partition = if rng.u8(..4) > 0 { format!("partition by {x}") } else { String::new() };
                columns.push(format!("{function} over ({partition} order by {y})"));
                Self::select(&columns, &from)
            }
            3 => Self { sql: self.sorted(rng, SUBQUERY_LIMITS), width: self.width },
            4 => {
                let group = format!("{from} group by {x}");
                Self::select(&[x, "count(*)".into(), format!("min({y})")], &group)
            }
            5 => {
                columns.push("c.v".into());
                let how = pick(rng, &["inner", "left"]);
                let from = format!("{from} {how} join a c on cast({x} as text) = cast(c.id as text)");
                Self::select(&subset(rng, columns), &from)
            }
            6 => Self {
                sql: format!("select * from {from} union all select * from {from}"),
                width: self.width,
            },
            _ => Self::select(&subset(rng, columns), &from),
        }
    }
}
