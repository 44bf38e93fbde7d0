//! The flags of `keyweld hierarchy`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use keyweld::{Hierarchy, HierarchyKind, HierarchyQuery};

use super::groups::{ReadArgs, ResourceArgs, WriteArgs};
use super::values::{self, List, items, one_of};

pub const EXAMPLES: &str = "\
A schema file lists the tables. A table named A.B is a child of A, and its key follows its parent's:
  [[table]]
  name = \"customer\"
  file = \"customers.csv\"
  key = [\"customer_id\"]
  [[table]]
  name = \"customer.purchase\"
  file = \"orders.csv\"
  key = [\"order_id\"]

Examples:
  Every customer, with each of their purchases or with null:
    keyweld hierarchy shop.toml customer customer.purchase
  Only large purchases and a few columns, as CSV:
    keyweld hierarchy shop.toml customer customer.purchase --how inner --filter 'purchase.amount > 100' --select customer=name --select purchase=item,amount -o large.csv";

#[derive(Args)]
pub struct HierarchyArgs {
    /// The TOML file that lists the tables, their files and their keys
    schema: PathBuf,
    /// The table whose rows and order lead
    target: String,
    /// The tables to join to it
    #[arg(value_name = "OTHER")]
    others: Vec<String>,
    /// nested: ancestors and descendants, with sibling branches as a union. left: one line of descent.
    /// inner: any tables under one root, and only rows that match
    #[arg(long, value_name = "KIND", default_value = "nested")]
    #[arg(value_parser = one_of::<HierarchyKind>(["nested", "left", "inner"]))]
    how: HierarchyKind,
    /// For --how inner: the columns to join on, in place of the implied keys. They must include the shard key
    #[arg(long, value_name = "COLUMNS", value_parser = values::names)]
    on: Vec<List<String>>,
    /// SQL that a row of this table must also pass to match
    #[arg(long, value_name = "TABLE=SQL", value_parser = for_table)]
    condition: Vec<(String, String)>,
    /// SQL that a joined row must pass to be written, with names such as alias.column
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// The columns to write of this table
    #[arg(long, value_name = "TABLE=COLUMNS", value_parser = for_table)]
    select: Vec<(String, String)>,
    /// This table's name in the output and in SQL [default: the last part of its name]
    #[arg(long, value_name = "TABLE=ALIAS", value_parser = for_table)]
    alias: Vec<(String, String)>,
    #[command(flatten)]
    pub reading: ReadArgs,
    #[command(flatten)]
    pub writing: WriteArgs,
    /// Write rows in any order, and not in the target's
    #[arg(long)]
    unordered: bool,
    #[command(flatten)]
    pub resources: ResourceArgs,
}

fn for_table(text: &str) -> Result<(String, String)> {
    let (table, value) = text.split_once('=').context("start with the table's name or alias, and =")?;
    Ok((table.trim().into(), value.into()))
}

impl HierarchyArgs {
    /// The schema, with what the flags say about its tables.
    pub fn hierarchy(&self) -> Result<Hierarchy> {
        let mut hierarchy = Hierarchy::load(&self.schema)?;
        for (table, alias) in &self.alias {
            hierarchy.table_mut(&self.name_of(table, &hierarchy))?.alias = Some(alias.clone());
        }
        for (table, sql) in &self.condition {
            hierarchy.table_mut(&self.name_of(table, &hierarchy))?.condition = Some(sql.clone());
        }
        for (table, columns) in &self.select {
            hierarchy.table_mut(&self.name_of(table, &hierarchy))?.select =
                Some(items(&[values::names(columns)?]));
        }
        Ok(hierarchy)
    }

    pub fn query(&self, flat: bool) -> HierarchyQuery {
        let (on, filter, ordered) = (items(&self.on), self.filter.clone(), !self.unordered);
        HierarchyQuery { on, filter, ordered, flat, ..HierarchyQuery::new(self.how, self.tables()) }
    }

    fn tables(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.target).chain(&self.others)
    }

    /// The name of the table that a flag means by its name or its alias.
    fn name_of(&self, typed: &String, hierarchy: &Hierarchy) -> String {
        let has_alias = |name: &&String| hierarchy.table(name).is_ok_and(|table| table.alias() == *typed);
        self.tables().find(has_alias).unwrap_or(typed).clone()
    }
}
