//! Any text as a hierarchy's schema file, and as a settings file.

use arrow_array::RecordBatch;
use keyweld::{ErrorKind, Hierarchy, HierarchyKind, HierarchyQuery, JoinKind, Options, Settings, TableDef};

use super::unless;
use crate::support::{count, drain, numbers, on_k, rows, table};

/// Tables of one row, in which every column is 1, give one row in an inner join unless a condition says no.
pub fn schema(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Some(hierarchy) = unless(ErrorKind::Invalid, Hierarchy::from_toml(&text)) else { return false };
    let open = |table: &TableDef| {
        let names = [hierarchy.primary_key(&table.name).unwrap(), vec!["v".into()]].concat();
        Ok(RecordBatch::try_from_iter(names.iter().map(|name| (name, numbers(0..1, |_| 1))))?.into())
    };
    let has_conditions = hierarchy.tables.iter().any(|table| table.condition.is_some());
    let mut names = Vec::from_iter(hierarchy.tables.iter().map(|table| &table.name));
    let options = Options { threads: Some(1), ..Options::default() };
    for how in [HierarchyKind::Nested, HierarchyKind::Left, HierarchyKind::Inner] {
        let query =
            HierarchyQuery { flat: bytes.len().is_multiple_of(2), ..HierarchyQuery::new(how, names.clone()) };
        let joined = unless(ErrorKind::Invalid, hierarchy.join(&query, &options, open));
        match joined.and_then(|mut joined| unless(ErrorKind::Data, count(&mut joined))) {
            Some(rows) if how == HierarchyKind::Inner => assert!(rows == 1 || rows == 0 && has_conditions),
            Some(rows) => assert!((1..names.len()).contains(&rows), "{rows} rows"),
            None => {}
        }
        names.rotate_left(usize::from(!bytes.len().is_multiple_of(3)).min(hierarchy.tables.len()));
    }
    true
}

pub fn settings(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Some(settings) = unless(ErrorKind::Invalid, Settings::from_toml(&text)) else { return false };
    assert_eq!(Settings::from_toml(&settings.to_toml().unwrap()).unwrap(), settings);
    let mut options = Options { ordered: true, spill: false, ..on_k(JoinKind::Left) };
    settings.fill(&mut options);
    let joined = keyweld::join(table("k 1 2 1"), table("k,v 1,x 3,y"), &options);
    let Some(mut joined) = unless(ErrorKind::Invalid, joined) else { return false };
    assert_eq!(rows(&drain(&mut joined).unwrap()), ["1,x", "2,-", "1,x"]);
    true
}
