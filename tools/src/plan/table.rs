//! One file's columns, as a join will see them.

use anyhow::{Result, bail, ensure};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::names;
use crate::read::{Column, Scan, Source, is_text};
use crate::resources::IoResources;

/// One entry of `--types`.
#[derive(Clone)]
pub struct ColumnType {
    /// A column's name, with or without its table's name and a dot before it.
    pub column: String,
    pub data_type: DataType,
}

pub struct InputTable {
    /// `left`, `right`, or the alias in a hierarchy.
    pub alias: String,
    pub source: Source,
    /// The file's columns in their order, and then any that were added.
    pub columns: Vec<Column>,
}

impl InputTable {
    pub fn new(alias: &str, source: Source) -> Self {
        Self { alias: alias.into(), columns: source.columns(), source }
    }

    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.field.name().as_str()).collect()
    }

    pub fn find(&self, typed: &str) -> Result<usize> {
        names::find(&self.names(), typed, &self.source.name)
    }

    pub fn schema(&self) -> SchemaRef {
        Schema::new(self.columns.iter().map(|column| column.field.clone()).collect::<Vec<Field>>()).into()
    }

    pub fn scan(&self, resources: &IoResources) -> Scan {
        Scan::new(&self.source, &self.columns, resources)
    }

    /// Reads JSON numbers as numbers, for an output that has types.
    pub fn type_numbers(&mut self) {
        self.columns.iter_mut().for_each(Column::store_json_numbers);
    }

    /// The file and the line of a value that a join has refused.
    pub fn location_of(&self, column: &str, value: &str) -> String {
        match self.find(column).ok().and_then(|at| self.columns[at].from) {
            Some(from) => self.source.location_of(from, value),
            None => self.source.name.clone(),
        }
    }

    fn matching_columns(&self, typed: &str) -> Vec<usize> {
        let own = typed.strip_prefix(&self.alias).and_then(|rest| rest.strip_prefix('.'));
        let whole = names::matches(&self.names(), typed);
        own.filter(|_| whole.is_empty()).map_or(whole, |own| names::matches(&self.names(), own))
    }
}

/// A name that SQL takes as it is.
pub fn sql_name(table: Option<&str>, column: &str) -> String {
    let is_word =
        |name: &str| name.starts_with(char::is_alphabetic) && name.chars().all(char::is_alphanumeric);
    match table {
        Some(table) if is_word(table) => format!("{table}.{}", keyweld::quoted(column)),
        Some(table) => format!("{}.{}", keyweld::quoted(table), keyweld::quoted(column)),
        None => keyweld::quoted(column),
    }
}

/// The table that the first of several parts of a name in SQL means, if any, and the column's name.
pub fn split_name<'a>(parts: &[&'a str], is_table: impl Fn(&str) -> bool) -> (Option<&'a str>, String) {
    match parts {
        [table, column @ ..] if !column.is_empty() && is_table(table) => (Some(table), column.join(".")),
        _ => (None, parts.join(".")),
    }
}

/// Gives each type to the text and integer columns of that name, in every table that has one.
pub fn apply_types(tables: &mut [InputTable], types: &[ColumnType]) -> Result<()> {
    for ColumnType { column: typed, data_type } in types {
        let (mut is_known, mut is_applied) = (false, false);
        for table in &mut *tables {
            for at in table.matching_columns(typed) {
                let (stored, column) = (&table.source.fields[at], &mut table.columns[at]);
                is_known = true;
                // Integers, such as those of JSON Lines, are converted through text.
                if is_text(stored.data_type())
                    || stored.data_type().is_integer()
                    || stored.data_type().is_null()
                    || stored.data_type().is_binary() && *data_type == DataType::Utf8
                {
                    column.set_type(data_type.clone());
                }
                is_applied |= column.field.data_type() == data_type;
            }
        }
        if !is_known {
            let all: Vec<&str> = tables.iter().flat_map(InputTable::names).collect();
            bail!("--types: no file has a column {typed:?}{}", names::suggest(&all, typed));
        }
        ensure!(is_applied, "--types: {typed:?} already has another type in its file");
    }
    Ok(())
}
