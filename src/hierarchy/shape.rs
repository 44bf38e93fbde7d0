//! The rules of each kind of join, and the chain of joins that follows from them.
//!
//! The chain is left-deep: the target's rows stream through it, and each step adds tables to them.

use super::{Hierarchy, HierarchyKind, HierarchyQuery, TableDef};
use crate::{Error, Result};

/// Each join of a chain calls the one before it, and takes a share of the memory limit.
const MAX_TABLES: usize = 64;

/// One join. Tables are numbered as the query lists them, so the target is 0.
pub(super) struct JoinStep {
    /// The table, already joined, whose columns the keys are compared with.
    pub anchor: usize,
    pub key: Vec<String>,
    /// The table that is added, or the siblings whose union is.
    pub added: Vec<usize>,
}

pub(super) struct Shape<'a> {
    pub tables: Vec<&'a TableDef>,
    pub steps: Vec<JoinStep>,
    /// The order of the tables in the result.
    pub fields: Vec<usize>,
}

struct ShapePlanner<'a> {
    hierarchy: &'a Hierarchy,
    tables: Vec<&'a TableDef>,
    paths: Vec<Vec<String>>,
}

impl<'a> Shape<'a> {
    pub fn of(hierarchy: &'a Hierarchy, query: &HierarchyQuery) -> Result<Self> {
        hierarchy.check()?;
        if !(2..=MAX_TABLES).contains(&query.tables.len()) {
            let (given, most) = (query.tables.len(), MAX_TABLES - 1);
            return Err(Error::invalid(format!(
                "a join takes a target and 1 to {most} other tables, not {given} in all"
            )));
        }
        let tables = query.tables.iter().map(|name| hierarchy.table(name)).collect::<Result<Vec<_>>>()?;
        let planner =
            ShapePlanner { hierarchy, paths: tables.iter().map(|table| table.path()).collect(), tables };
        planner.check_tables()?;
        let (steps, fields) = match query.how {
            HierarchyKind::Inner => (planner.inner(&query.on)?, (0..planner.tables.len()).collect()),
            how => {
                planner.check_outer(how, &query.on)?;
                planner.outer()?
            }
        };
        Ok(Self { tables: planner.tables, steps, fields })
    }
}

impl ShapePlanner<'_> {
    fn others(&self) -> std::ops::Range<usize> {
        1..self.tables.len()
    }

    fn name(&self, table: usize) -> &str {
        &self.tables[table].name
    }

    /// The depth of the nearest common ancestor, which may be one of the two.
    fn shared_depth(&self, a: usize, b: usize) -> usize {
        self.paths[a].iter().zip(&self.paths[b]).take_while(|(a, b)| a == b).count()
    }

    fn is_above(&self, ancestor: usize, table: usize) -> bool {
        ancestor != table && self.paths[table].starts_with(&self.paths[ancestor])
    }

    fn step(&self, anchor: usize, added: Vec<usize>) -> Result<JoinStep> {
        let key = self.hierarchy.key_of_path(&self.paths[anchor][..self.shared_depth(anchor, added[0])])?;
        Ok(JoinStep { anchor, key, added })
    }

    fn check_tables(&self) -> Result<()> {
        for (earlier, table) in
            self.others().flat_map(|table| (0..table).map(move |earlier| (earlier, table)))
        {
            let (first, second, alias) = (self.name(earlier), self.name(table), self.tables[table].alias());
            let fault = if self.paths[earlier] == self.paths[table] {
                format!("{second} is listed twice, and two tables cannot share the alias {alias:?}")
            } else if self.shared_depth(earlier, table) == 0 {
                format!(
                    "{second} is not in the hierarchy of {first}: the tables of a join must have the same root"
                )
            } else if self.tables[earlier].alias() == alias {
                format!("{first} and {second} both have the alias {alias:?}; give one of them another")
            } else {
                continue;
            };
            return Err(Error::invalid(fault));
        }
        Ok(())
    }

    /// A table that agrees with its nearest relative among the earlier ones agrees with them all.
    fn inner(&self, on: &[String]) -> Result<Vec<JoinStep>> {
        if on.is_empty() {
            let nearest = |table| (0..table).rev().max_by_key(|&earlier| self.shared_depth(earlier, table));
            return self.others().map(|table| self.step(nearest(table).unwrap_or(0), vec![table])).collect();
        }
        let root = self.hierarchy.table(&self.paths[0][0])?;
        let is_missing =
            |column: &&String| !on.iter().any(|given| given.to_lowercase() == column.to_lowercase());
        if let Some(column) = root.shard_key.as_ref().unwrap_or(&root.key).iter().find(is_missing) {
            let tables = Vec::from_iter((0..self.tables.len()).map(|table| self.name(table))).join(", ");
            return Err(Error::invalid(format!(
                "the join keys of {tables} must include the shard key of {}, but {column:?} is not among {on:?}",
                root.name
            )));
        }
        Ok(self.others().map(|table| JoinStep { anchor: 0, key: on.to_vec(), added: vec![table] }).collect())
    }

    fn check_outer(&self, how: HierarchyKind, on: &[String]) -> Result<()> {
        let target = self.name(0);
        let refuse = |fault: String| Err(Error::invalid(fault));
        if !on.is_empty() {
            return refuse(format!(
                "a {how} join of {target} takes its keys from the hierarchy; `on` is for inner joins"
            ));
        }
        if self.tables[0].condition.is_some() {
            return refuse(format!(
                "a {how} join keeps every row of its target {target}, so that takes no condition; use a filter"
            ));
        }
        for table in self.others() {
            let name = self.name(table);
            if !self.is_above(0, table) && !self.is_above(table, 0) {
                return refuse(format!(
                    "{name} is neither an ancestor nor a descendant of the target {target}, as every table of a {how} join must be"
                ));
            }
            if how == HierarchyKind::Left && table > 1 && !self.is_above(table - 1, table) {
                return refuse(format!(
                    "{name} is not a descendant of {}: a left join follows one line of tables, listed top-down after \
                     the target; a nested join takes siblings",
                    self.name(table - 1)
                ));
            }
        }
        Ok(())
    }

    /// Ancestors match on the target's own columns, so a missing parent does not hide a grandparent.
    fn outer(&self) -> Result<(Vec<JoinStep>, Vec<usize>)> {
        let mut fields: Vec<usize> = self.others().filter(|&table| self.is_above(table, 0)).collect();
        fields.sort_by_key(|&table| self.paths[table].len());
        let mut steps = fields.iter().map(|&table| self.step(0, vec![table])).collect::<Result<_>>()?;
        self.descend(0, &mut steps, &mut fields)?;
        Ok((steps, fields))
    }

    /// One left join with the union of `parent`'s children gives each of its rows all their rows in turn, or one
    /// padded row. Rows of other branches have no key of `parent`, and pass through unchanged.
    fn descend(&self, parent: usize, steps: &mut Vec<JoinStep>, fields: &mut Vec<usize>) -> Result<()> {
        fields.push(parent);
        let below = || self.others().filter(|&table| self.is_above(parent, table));
        let children: Vec<usize> =
            below().filter(|&table| !below().any(|other| self.is_above(other, table))).collect();
        if !children.is_empty() {
            steps.push(self.step(parent, children.clone())?);
        }
        children.into_iter().try_for_each(|child| self.descend(child, steps, fields))
    }
}
