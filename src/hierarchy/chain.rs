//! Turns the steps of a query into joins.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};

use super::columns::{Columns, TableColumn};
use super::nest::Nest;
use super::shape::{JoinStep, Shape};
use super::union::{Branch, SharedKey, union};
use super::{HierarchyKind, HierarchyQuery};
use crate::names::quoted;
use crate::{Error, Input, JoinKind, Joined, Options, Result, types};

/// A step with its names resolved.
struct BoundStep {
    anchor_key: Vec<TableColumn>,
    /// The key of each table that is added.
    added_keys: Vec<Vec<TableColumn>>,
    /// For each of them, terms of SQL that must all hold.
    conditions: Vec<Vec<String>>,
    /// Every column that the join compares or tests.
    reads: Vec<TableColumn>,
}

pub(super) struct Chain<'a> {
    shape: &'a Shape<'a>,
    query: &'a HierarchyQuery,
    columns: Columns,
    links: Vec<BoundStep>,
    filter: Option<String>,
    /// The flat columns of the result.
    output: Vec<TableColumn>,
}

impl<'a> Chain<'a> {
    pub fn new(shape: &'a Shape, query: &'a HierarchyQuery, columns: Columns) -> Result<Self> {
        let mut chain = Self { shape, query, columns, links: Vec::new(), filter: None, output: Vec::new() };
        let mut joined = vec![0];
        for step in &shape.steps {
            let link = chain.link(step, &joined)?;
            for key in link.added_keys.iter().filter(|_| query.how != HierarchyKind::Inner) {
                chain.columns.members[key[0].table].witness = Some(key[0]);
            }
            chain.links.push(link);
            joined.extend(&step.added);
        }
        if let (Some(sql), Some(last)) = (&query.filter, chain.links.last_mut()) {
            chain.filter = Some(chain.columns.flatten("filter", sql, &joined, &mut last.reads)?);
        }
        let members = || shape.fields.iter().map(|&table| &chain.columns.members[table]);
        chain.output = members().flat_map(|member| member.selected.clone()).collect();
        let witnesses =
            members().filter_map(|member| member.witness.filter(|key| !member.selected.contains(key)));
        chain.output.extend(witnesses.filter(|_| !query.flat));
        Ok(chain)
    }

    fn link(&self, step: &JoinStep, joined: &[usize]) -> Result<BoundStep> {
        let key_of = |table| -> Result<Vec<TableColumn>> {
            step.key.iter().map(|name| self.columns.find(table, name, "key column")).collect()
        };
        let anchor_key = key_of(step.anchor)?;
        let added_keys = step.added.iter().map(|&table| key_of(table)).collect::<Result<Vec<Vec<_>>>>()?;
        let mut reads = [anchor_key.clone(), added_keys.concat()].concat();
        let mut conditions = Vec::new();
        for (&table, key) in step.added.iter().zip(&added_keys) {
            for (&anchor, &added) in anchor_key.iter().zip(key) {
                types::check_comparable(self.columns.flat(anchor), self.columns.flat(added)).map_err(
                    |error| {
                        let [first, second] =
                            [step.anchor, table].map(|table| &self.shape.tables[table].name);
                        Error::invalid(format!("tables {first} and {second}: {error}"))
                    },
                )?;
            }
            // The target has no join of its own, so its condition goes into the first.
            let owners = (joined.len() == 1)
                .then_some(0)
                .into_iter()
                .chain([table])
                .map(|owner| self.shape.tables[owner]);
            let visible = [joined, &[table]].concat();
            let terms = owners.filter_map(|owner| {
                let option = format!("the condition of {}", owner.name);
                Some(self.columns.flatten(&option, owner.condition.as_ref()?, &visible, &mut reads))
            });
            conditions.push(terms.collect::<Result<_>>()?);
        }
        Ok(BoundStep { anchor_key, added_keys, conditions, reads })
    }

    /// The columns of the tables that `is_from` picks which link `first` or anything after it needs.
    fn needed(&self, first: usize, is_from: impl Fn(usize) -> bool) -> Vec<TableColumn> {
        let all = self.links[first..].iter().flat_map(|link| &link.reads).chain(&self.output);
        Vec::from_iter(all.copied().filter(|column| is_from(column.table)).collect::<BTreeSet<_>>())
    }

    pub fn run(&self, inputs: Vec<Input>, resources: &Options) -> Result<Joined> {
        let mut inputs: Vec<Option<Input>> = inputs.into_iter().map(Some).collect();
        let mut take = |table: usize| inputs[table].take().expect("each table is in one step");
        let mut rows = self.flattened(0, take(0));
        let mut joined = vec![0];
        for (number, (step, link)) in self.shape.steps.iter().zip(&self.links).enumerate() {
            let is_last = number + 1 == self.links.len();
            joined.extend(&step.added);
            let kept = if is_last {
                self.output.clone()
            } else {
                self.needed(number + 1, |table| joined.contains(&table))
            };
            let mut options = Options {
                how: if self.query.how == HierarchyKind::Inner { JoinKind::Inner } else { JoinKind::Left },
                left_on: self.columns.flat_names(&link.anchor_key),
                filter: self.filter.clone().filter(|_| is_last),
                select: Some(self.columns.flat_names(&kept)),
                ordered: self.query.ordered,
                ..resources.clone()
            };
            let added = match step.added[..] {
                [table] => {
                    options.right_on = self.columns.flat_names(&link.added_keys[0]);
                    options.condition = joined_by("AND", link.conditions[0].clone());
                    self.flattened(table, take(table))
                }
                _ => self.siblings(
                    step,
                    link,
                    step.added.iter().map(|&table| take(table)).collect(),
                    &mut options,
                )?,
            };
            let result = crate::join(rows, added, &options)?;
            if is_last {
                return self.finish(result);
            }
            rows = result.into();
        }
        unreachable!("a query has a step")
    }

    fn finish(&self, flat: Joined) -> Result<Joined> {
        if self.query.flat {
            return Ok(flat);
        }
        let nest =
            Nest::new(&self.columns, &self.shape.fields, &arrow_array::RecordBatchReader::schema(&flat));
        Ok(flat.reshaped(nest.schema.clone(), Box::new(move |batch| nest.apply(batch))))
    }

    /// The columns of `table` that are needed, under their flat names.
    fn flattened(&self, table: usize, input: Input) -> Input {
        let kept = self.needed(0, |from| from == table);
        let schema = Arc::new(Schema::new(Vec::from_iter(
            kept.iter().map(|&column| self.columns.flat(column).clone()),
        )));
        input.map(schema.clone(), move |batch| {
            let arrays = kept.iter().map(|column| batch.column(column.index).clone());
            Ok(RecordBatch::try_new(schema.clone(), arrays.collect())?)
        })
    }

    /// The union of a step's tables. Sets the right keys and the condition of the join with it.
    fn siblings(
        &self,
        step: &JoinStep,
        link: &BoundStep,
        inputs: Vec<Input>,
        options: &mut Options,
    ) -> Result<Input> {
        let aliases =
            Vec::from_iter(step.added.iter().map(|&table| self.columns.members[table].alias.as_str()));
        let sql = |column: TableColumn| quoted(self.columns.flat(column).name());
        let mut conditions = link.conditions.clone();
        let mut keys = Vec::new();
        for (place, (name, &parent)) in step.key.iter().zip(&link.anchor_key).enumerate() {
            let siblings: Vec<&Field> =
                link.added_keys.iter().map(|key| &**self.columns.flat(key[place])).collect();
            let shared = SharedKey::new(
                format!("({}).{name}", aliases.join("|")),
                self.columns.flat(parent),
                &siblings,
            )?;
            // Beside a typed sibling untyped keys are read as values, yet two of them must be the same text.
            if types::is_untyped(self.columns.flat(parent)) && !types::is_untyped(&shared.field) {
                for (terms, key) in conditions.iter_mut().zip(&link.added_keys) {
                    let is_text = types::is_untyped(self.columns.flat(key[place]));
                    terms.extend(is_text.then(|| format!("{} = {}", sql(parent), sql(key[place]))));
                }
            }
            keys.push(shared);
        }
        options.right_on = keys.iter().map(|key| key.field.name().clone()).collect();
        if conditions.iter().any(|terms| !terms.is_empty()) {
            let branches = conditions.into_iter().zip(&link.added_keys).filter_map(|(terms, key)| {
                joined_by("AND", [vec![format!("{} IS NOT NULL", sql(key[0]))], terms].concat())
            });
            options.condition = joined_by("OR", branches.collect());
        }
        let branches = inputs.into_iter().zip(&link.added_keys).map(|(input, key)| Branch {
            input,
            key: key.clone(),
            kept: self.needed(0, |from| from == key[0].table),
        });
        Ok(union(&self.columns, keys, branches.collect()))
    }
}

fn joined_by(operator: &str, mut terms: Vec<String>) -> Option<String> {
    if terms.len() <= 1 { terms.pop() } else { Some(format!("({})", terms.join(&format!(") {operator} (")))) }
}
