//! The tables of a hierarchy, and the keys that their names imply.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::plan::option_values;
use crate::{Error, Result, names};

/// As many as a join takes. Each level adds one or more, so this bounds the depth too.
const MAX_KEY_COLUMNS: usize = 1024;

/// One table of a [`Hierarchy`]: a `[[table]]` of its schema file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableDef {
    /// `A.B` is a child of `A`. Case does not count.
    pub name: String,
    /// Where its rows are. Keyweld's library only passes this on.
    pub file: Option<PathBuf>,
    /// The columns that follow its parent's primary key in its own.
    #[serde(deserialize_with = "option_values::list")]
    pub key: Vec<String>,
    /// For a root: the start of its key that an inner join's `on` must include. Default: all of it.
    #[serde(default, deserialize_with = "option_values::optional_list")]
    pub shard_key: Option<Vec<String>>,
    /// Its name in the result and in expressions. Default: the last part of its name, in lower case.
    pub alias: Option<String>,
    /// An extra `ON` condition in SQL, over its own columns and those of the tables joined before it.
    pub condition: Option<String>,
    /// The columns to return. Default: all.
    #[serde(default, deserialize_with = "option_values::optional_list")]
    pub select: Option<Vec<String>>,
}

impl TableDef {
    /// A table with this name and its own part of the primary key.
    pub fn new(name: impl Into<String>, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name: name.into(), key: key.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// The alias that was given, or else the default.
    pub fn alias(&self) -> String {
        self.alias.clone().unwrap_or_else(|| self.path().pop().unwrap_or_default())
    }

    /// The parts of its name, from the root down.
    pub(super) fn path(&self) -> Vec<String> {
        self.name.to_lowercase().split('.').map(String::from).collect()
    }
}

/// Parent and child tables. It deserialises from `{"table": [...]}`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hierarchy {
    /// In any order. Every ancestor of a table must be here too, even if it is never joined.
    #[serde(rename = "table", alias = "tables")]
    pub tables: Vec<TableDef>,
}

impl Hierarchy {
    /// Reads the text of a schema file.
    pub fn from_toml(text: &str) -> Result<Self> {
        let hierarchy: Self =
            toml::from_str(text).map_err(|error| Error::invalid(error.to_string().trim_end()))?;
        hierarchy.check()?;
        Ok(hierarchy)
    }

    /// Reads a schema file, and makes each table's `file` relative to it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let refuse = |cause: &dyn std::fmt::Display| Error::invalid(format!("{}: {cause}", path.display()));
        let text = std::fs::read_to_string(path).map_err(|error| refuse(&error))?;
        let mut hierarchy = Self::from_toml(&text).map_err(|error| refuse(&error))?;
        for file in hierarchy.tables.iter_mut().filter_map(|table| table.file.as_mut()) {
            *file = path.with_file_name(&*file);
        }
        Ok(hierarchy)
    }

    /// The table of this name.
    pub fn table(&self, name: &str) -> Result<&TableDef> {
        Ok(&self.tables[self.position(name)?])
    }

    /// The table of this name, to change its alias, condition or columns.
    pub fn table_mut(&mut self, name: &str) -> Result<&mut TableDef> {
        self.position(name).map(|position| &mut self.tables[position])
    }

    fn position(&self, name: &str) -> Result<usize> {
        let folded = name.to_lowercase();
        self.tables.iter().position(|table| table.name.to_lowercase() == folded).ok_or_else(|| {
            let hint = names::suggest(name, self.tables.iter().map(|table| table.name.as_str()));
            Error::invalid(format!("the hierarchy has no table {name:?}{hint}"))
        })
    }

    /// The key columns of a table's ancestors from the root down, and then its own.
    pub fn primary_key(&self, name: &str) -> Result<Vec<String>> {
        self.key_of_path(&self.table(name)?.path())
    }

    pub(super) fn key_of_path(&self, path: &[String]) -> Result<Vec<String>> {
        let mut key = Vec::new();
        for depth in 1..=path.len() {
            key.extend_from_slice(&self.table(&path[..depth].join("."))?.key);
        }
        Ok(key)
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse =
            |table: &TableDef, rule: &str| Err(Error::invalid(format!("table {}: {rule}", table.name)));
        let mut positions = HashMap::new();
        for (position, table) in self.tables.iter().enumerate() {
            if positions.insert(table.name.to_lowercase(), position).is_some() {
                return refuse(table, "it is defined twice (case does not count in table names)");
            }
        }
        let mut parents = Vec::new();
        for table in &self.tables {
            let parent = table.name.rsplit_once('.').map(|(parent, _)| parent);
            let position = parent.and_then(|parent| positions.get(&parent.to_lowercase()).copied());
            parents.push(position);
            if table.path().iter().any(String::is_empty) {
                return refuse(table, "a name is one or more words with dots between them");
            }
            if let Some(parent) = parent.filter(|_| position.is_none()) {
                return refuse(
                    table,
                    &format!("its parent {parent} is not defined, so its primary key is not known"),
                );
            }
            if table.key.is_empty() {
                return refuse(table, "its key needs at least one column");
            }
            if table.alias().is_empty() || table.alias().contains('.') {
                return refuse(table, "an alias is a word without dots");
            }
            match &table.shard_key {
                Some(_) if parent.is_some() => return refuse(table, "only a root table has a shard_key"),
                Some(shard) if shard.is_empty() || !table.key.starts_with(shard) => {
                    return refuse(
                        table,
                        &format!("its shard_key {shard:?} is not a prefix of its key {:?}", table.key),
                    );
                }
                _ => {}
            }
        }
        for (position, table) in self.tables.iter().enumerate() {
            let mut key = HashSet::new();
            let line = std::iter::successors(Some(position), |&child| parents[child]);
            for column in line.flat_map(|position| &self.tables[position].key) {
                if !key.insert(column) {
                    let rule = "is twice in its primary key; a child's key lists only its own columns";
                    return refuse(table, &format!("{column:?} {rule}"));
                }
                if key.len() > MAX_KEY_COLUMNS {
                    return refuse(
                        table,
                        &format!("its primary key has more than {MAX_KEY_COLUMNS} columns"),
                    );
                }
            }
        }
        Ok(())
    }
}
