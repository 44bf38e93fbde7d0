//! Random hierarchies against nested loops that follow the definitions word for word.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch};
use fastrand::Rng;
use keyweld::{Hierarchy, HierarchyKind, HierarchyQuery, Input, Options, Stress, TableDef};

struct Table {
    /// Its ancestors from the root down, and then itself.
    line: Vec<usize>,
    def: TableDef,
    key: Vec<String>,
    /// The primary key of each row.
    rows: Vec<Vec<Option<i64>>>,
}

/// The row of each table in one row of a result.
type Row = Vec<Option<usize>>;

fn random_tables(random: &mut Rng) -> Vec<Table> {
    let mut tables: Vec<Table> = Vec::new();
    for number in 0..random.usize(2..8) {
        let parent = (number > 0).then(|| &tables[random.usize(number.saturating_sub(3)..number)]);
        let own = Vec::from_iter((0..random.usize(1..3)).map(|part| format!("k{number}_{part}")));
        let name = parent.map_or("T0".into(), |parent| format!("{}.T{number}", parent.def.name));
        let key = [parent.map_or(Vec::new(), |parent| parent.key.clone()), own.clone()].concat();
        // Most rows have a parent; the rest are orphans or have a NULL in their key.
        let rows = (0..random.usize(0..12)).map(|_| {
            let inherited =
                parent.and_then(|parent| random.choice(&parent.rows)).filter(|_| random.u8(..6) > 0);
            let mut row = inherited.cloned().unwrap_or_default();
            row.resize_with(key.len(), || (random.u8(..20) > 0).then(|| random.i64(0..3)));
            row
        });
        let rows = rows.collect();
        let line = [parent.map_or(Vec::new(), |parent| parent.line.clone()), vec![number]].concat();
        tables.push(Table { line, def: TableDef::new(name, own), key, rows });
    }
    tables
}

impl Table {
    fn input(&self) -> Input {
        let column = |values: Vec<Option<i64>>| Arc::new(Int64Array::from(values)) as ArrayRef;
        let keys = self
            .key
            .iter()
            .enumerate()
            .map(|(part, name)| (name.as_str(), column(self.rows.iter().map(|row| row[part]).collect())));
        let numbers = ("row", column((0..self.rows.len() as i64).map(Some).collect()));
        let batch = RecordBatch::try_from_iter_with_nullable(
            keys.chain([numbers]).map(|(name, array)| (name, array, true)),
        )
        .unwrap();
        let half = batch.num_rows() / 2;
        Input::from_batches(
            batch.schema(),
            vec![batch.slice(0, half), batch.slice(half, batch.num_rows() - half)],
        )
    }
}

struct Oracle<'a> {
    tables: &'a [Table],
    listed: &'a [usize],
}

impl Oracle<'_> {
    fn is_above(&self, ancestor: usize, table: usize) -> bool {
        ancestor != table && self.tables[table].line.contains(&ancestor)
    }

    /// `row` with each row of `table` that passes its condition, and agrees with `others` on the key of their
    /// nearest common ancestor.
    fn extended(&self, row: &Row, table: usize, others: &[usize]) -> Vec<Row> {
        let Table { line, def, rows, .. } = &self.tables[table];
        let agrees = |number: usize, other: usize| {
            let ancestor = line.iter().rfind(|ancestor| self.tables[other].line.contains(ancestor)).unwrap();
            let (own, its) = (&rows[number], &self.tables[other].rows[row[other].unwrap()]);
            (0..self.tables[*ancestor].key.len()).all(|part| own[part].is_some() && own[part] == its[part])
        };
        let passes = |number: usize| {
            def.condition.is_none() || !(number + row[self.listed[0]].unwrap()).is_multiple_of(3)
        };
        let matching = (0..rows.len())
            .filter(|&number| others.iter().all(|&other| agrees(number, other)) && passes(number));
        matching.map(|number| [&row[..table], &[Some(number)], &row[table + 1..]].concat()).collect()
    }

    fn children(&self, parent: usize) -> Vec<usize> {
        let nearest = |table: usize| {
            self.tables[table].line.iter().rfind(|&&other| other != table && self.listed.contains(&other))
        };
        self.listed.iter().copied().filter(|&table| nearest(table) == Some(&parent)).collect()
    }

    fn with_descendants(&self, row: Row, parent: usize) -> Vec<Row> {
        let mut rows = Vec::new();
        for child in self.children(parent) {
            rows.extend(
                self.extended(&row, child, &[parent])
                    .into_iter()
                    .flat_map(|row| self.with_descendants(row, child)),
            );
        }
        if rows.is_empty() { vec![row] } else { rows }
    }

    fn top_down(&self, table: usize) -> Vec<usize> {
        [table]
            .into_iter()
            .chain(self.children(table).into_iter().flat_map(|child| self.top_down(child)))
            .collect()
    }

    /// The order of the fields, and the rows.
    fn join(&self, how: HierarchyKind) -> (Vec<usize>, Vec<Row>) {
        let target = self.listed[0];
        let mut rows = self.extended(&vec![None; self.tables.len()], target, &[]);
        if how == HierarchyKind::Inner {
            for (count, &table) in self.listed.iter().enumerate().skip(1) {
                rows = rows.iter().flat_map(|row| self.extended(row, table, &self.listed[..count])).collect();
            }
            return (self.listed.to_vec(), rows);
        }
        let line = Vec::from_iter(
            self.tables[target].line.iter().copied().filter(|table| self.listed.contains(table)),
        );
        for &ancestor in &line[..line.len() - 1] {
            let padded = |row: Row| {
                Some(self.extended(&row, ancestor, &[target]))
                    .filter(|rows| !rows.is_empty())
                    .unwrap_or(vec![row])
            };
            rows = rows.into_iter().flat_map(padded).collect();
        }
        (
            self.top_down(line[0]),
            rows.into_iter().flat_map(|row| self.with_descendants(row, target)).collect(),
        )
    }
}

fn random_list(random: &mut Rng, tables: &[Table], how: HierarchyKind) -> Vec<usize> {
    let oracle = Oracle { tables, listed: &[] };
    let leaf = random.usize(..tables.len());
    let target = random.choice(&tables[leaf].line).copied().unwrap();
    let is_allowed = |&table: &usize| match how {
        HierarchyKind::Inner => true,
        HierarchyKind::Left => tables[leaf].line.contains(&table),
        HierarchyKind::Nested => oracle.is_above(table, target) || oracle.is_above(target, table),
    };
    let mut others = Vec::from_iter(
        (0..tables.len()).filter(is_allowed).filter(|&table| table != target && random.u8(..4) > 0),
    );
    if how != HierarchyKind::Left {
        random.shuffle(&mut others);
    }
    others.truncate(if how == HierarchyKind::Inner { 3 } else { usize::MAX });
    [vec![target], others].concat()
}

#[test]
fn random_hierarchies_agree_with_nested_loops() {
    let (mut compared, mut spilled) = (0, 0);
    for seed in 0..500 {
        let random = &mut Rng::with_seed(seed);
        let mut tables = random_tables(random);
        let how = [HierarchyKind::Inner, HierarchyKind::Left, HierarchyKind::Nested, HierarchyKind::Nested]
            [random.usize(..4)];
        let listed = random_list(random, &tables, how);
        let [target, .., last] = listed[..] else { continue };
        for &table in listed[1..].iter().filter(|_| random.u8(..4) == 0) {
            tables[table].def.condition = Some(format!("(t{table}.row + t{target}.row) % 3 <> 0"));
        }
        let query = HierarchyQuery {
            ordered: random.u8(..4) > 0,
            filter: (random.u8(..4) == 0).then(|| format!("t{last}.row IS DISTINCT FROM 1")),
            ..HierarchyQuery::new(how, listed.iter().map(|&table| &tables[table].def.name))
        };
        let stress = Stress {
            table_rows: random.bool().then_some(3),
            morsel_rows: random.bool().then_some(2),
            ..Stress::default()
        };
        let options = Options {
            threads: Some(random.usize(1..4)),
            batch_rows: random.bool().then_some(3),
            stress,
            ..Options::default()
        };

        let (fields, mut expected) = Oracle { tables: &tables, listed: &listed }.join(how);
        expected.retain(|row| query.filter.is_none() || row[last] != Some(1));
        let hierarchy = Hierarchy { tables: tables.iter().map(|table| table.def.clone()).collect() };
        let open =
            |def: &TableDef| Ok(tables.iter().find(|table| table.def.name == def.name).unwrap().input());
        let mut joined = hierarchy.join(&query, &options, open).unwrap();
        let mut got: Vec<Row> = Vec::new();
        while let Some(batch) = joined.next_batch().unwrap() {
            let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
            assert!(names.eq(fields.iter().map(|table| format!("t{table}"))), "seed {seed}");
            got.extend((0..batch.num_rows()).map(|row| {
                let objects = (0..tables.len()).map(|table| {
                    batch.column_by_name(&format!("t{table}")).filter(|object| object.is_valid(row))
                });
                objects
                    .map(|object| {
                        Some(object?.as_struct()["row"].as_primitive::<Int64Type>().value(row) as usize)
                    })
                    .collect()
            }));
        }
        if !query.ordered {
            got.sort();
            expected.sort();
        }
        assert_eq!(got, expected, "seed {seed}");
        compared += got.len();
        spilled += usize::from(joined.stats().spilled_bytes > 0);
    }
    assert!(compared > 2000 && spilled > 50, "{compared} rows, {spilled} spilled joins");
}
