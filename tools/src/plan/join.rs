//! The plan of one join of two files.
//!
//! Some columns are compared in one form and written in another: keys under `--trim` or `--ignore-case`,
//! and JSON numbers. The join sees the compared form under the column's name, and carries the
//! *original* as a hidden column, which takes its place in the output.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use arrow_array::RecordBatchReader;
use arrow_schema::{DataType, Schema};
use keyweld::{Input, JoinKind, Options, Side};

use super::output::OutputColumns;
use super::table::{ColumnType, InputTable, apply_types, split_name, sql_name};
use crate::names;
use crate::read::{Conversion, Source, is_json_text, is_text};

const LEFT: usize = 0;
const RIGHT: usize = 1;
/// Metadata by which an output column is traced to its input, in the trial plan.
const ORIGIN: &str = "keyweld.origin";

/// The index of a table, and of one of its columns.
type InputColumn = (usize, usize);

/// What the user asked for beyond the library's options.
pub struct PlanOptions<'a> {
    pub keys: Conversion,
    pub types: &'a [ColumnType],
    pub typed_output: bool,
}

pub struct FileJoin {
    /// Left and right.
    pub tables: [InputTable; 2],
    pub options: Options,
    /// The left and the right column of each key.
    pub keys: Vec<[usize; 2]>,
    /// Each column that has an original, with the index of the hidden column that carries it.
    originals: Vec<(InputColumn, usize)>,
    /// For each output column, the originals that are written in its place.
    replaced: Vec<Vec<String>>,
}

/// An output column, and the input columns that its values come from.
struct ResultColumn {
    name: String,
    from: Vec<InputColumn>,
}

impl FileJoin {
    pub fn new([left, right]: [Source; 2], options: Options, plan_options: &PlanOptions) -> Result<Self> {
        let mut tables = [InputTable::new("left", left), InputTable::new("right", right)];
        apply_types(&mut tables, plan_options.types)?;
        if plan_options.typed_output {
            tables.iter_mut().for_each(InputTable::type_numbers);
        }
        let mut plan =
            Self { tables, options, keys: Vec::new(), originals: Vec::new(), replaced: Vec::new() };
        plan.find_keys()?;
        for [left, right] in plan.keys.clone() {
            plan.prepare_key([(LEFT, left), (RIGHT, right)], plan_options.keys);
        }
        let all = plan.all_outputs()?;
        let mut needed: HashSet<InputColumn> =
            plan.keys.iter().flat_map(|key| [(LEFT, key[LEFT]), (RIGHT, key[RIGHT])]).collect();
        let [condition, filter] = [plan.options.condition.take(), plan.options.filter.take()];
        plan.options.condition =
            condition.map(|sql| plan.resolve_names("condition", &sql, &all, &mut needed)).transpose()?;
        plan.options.filter =
            filter.map(|sql| plan.resolve_names("filter", &sql, &all, &mut needed)).transpose()?;
        plan.select(&all, &mut needed)?;
        for (side, table) in plan.tables.iter_mut().enumerate() {
            let unneeded =
                table.columns.iter_mut().enumerate().filter(|(at, _)| !needed.contains(&(side, *at)));
            unneeded.for_each(|(_, column)| column.skip());
        }
        Ok(plan)
    }

    /// The columns to write, given those that the join returns.
    pub fn output(&self, joined: &Schema) -> Result<OutputColumns> {
        let hidden: Vec<&str> =
            self.originals.iter().map(|&((side, _), at)| self.name_of((side, at))).collect();
        OutputColumns::new(joined, &hidden, &self.replaced)
    }

    /// Adds the file and the line to an error about one value.
    pub fn locate(&self, error: keyweld::Error) -> anyhow::Error {
        let Some(bad) = error.bad_value() else { return error.into() };
        let location = self.tables[usize::from(bad.side == Side::Right)].location_of(&bad.column, &bad.value);
        anyhow::Error::from(error).context(location)
    }

    fn name_of(&self, (side, at): InputColumn) -> &str {
        self.tables[side].columns[at].field.name()
    }

    fn original_of(&self, column_ref: InputColumn) -> Option<InputColumn> {
        self.originals.iter().find(|(of, _)| *of == column_ref).map(|&(_, at)| (column_ref.0, at))
    }

    /// The sides whose value a key named by `--on` shows.
    fn sides_of_shared_key(&self) -> &'static [usize] {
        match self.options.how {
            JoinKind::Right | JoinKind::RightSemi | JoinKind::RightAnti => &[RIGHT],
            JoinKind::Full => &[LEFT, RIGHT],
            _ => &[LEFT],
        }
    }

    /// The input columns behind `name`, if it is a key named by `--on`.
    fn shared_key(&self, name: &str) -> Option<Vec<InputColumn>> {
        let key = self.keys[self.options.on.iter().position(|key| key == name)?];
        Some(self.sides_of_shared_key().iter().map(|&side| (side, key[side])).collect())
    }

    fn find_keys(&mut self) -> Result<()> {
        let Options { on, left_on, right_on, .. } = &self.options;
        for (left, right) in on.iter().zip(on).chain(left_on.iter().zip(right_on)) {
            self.keys.push([self.tables[LEFT].find(left)?, self.tables[RIGHT].find(right)?]);
        }
        let names = |side| self.keys.iter().map(|key| self.name_of((side, key[side])).to_owned()).collect();
        if on.is_empty() {
            (self.options.left_on, self.options.right_on) = (names(LEFT), names(RIGHT));
            return Ok(());
        }
        self.options.on = names(self.sides_of_shared_key()[0]);
        for (key, name) in self.keys.iter().zip(&self.options.on) {
            for (table, &at) in self.tables.iter_mut().zip(key) {
                table.columns[at].field.set_name(name);
            }
        }
        Ok(())
    }

    fn prepare_key(&mut self, key: [InputColumn; 2], conversion: Conversion) {
        let columns = key.map(|(side, at)| self.tables[side].columns[at].clone());
        let types = columns
            .each_ref()
            .map(|column| column.json_number_type().unwrap_or(column.field.data_type().clone()));
        for column_ref @ (side, at) in key {
            if let Some(compared) = columns[side].as_json_key(&columns[1 - side]) {
                self.keep_original(column_ref);
                self.tables[side].columns[at] = compared;
            } else if conversion != Conversion::default() && types.iter().all(is_text) {
                self.keep_original(column_ref);
                let column = &mut self.tables[side].columns[at];
                column.field.set_data_type(DataType::Utf8);
                column.conversion = conversion;
            }
        }
    }

    fn keep_original(&mut self, column_ref @ (side, at): InputColumn) {
        if self.original_of(column_ref).is_some() {
            return;
        }
        let mut name = format!("{} as written {}", self.name_of(column_ref), self.tables[side].alias);
        while self.tables.iter().any(|table| table.names().contains(&name.as_str())) {
            name.push('_');
        }
        let columns = &mut self.tables[side].columns;
        let mut original = columns[at].clone();
        original.field.set_name(name);
        self.originals.push((column_ref, columns.len()));
        columns.push(original);
    }

    /// Every column that the join can return. The library names them, so it plans a trial join of empty inputs.
    fn all_outputs(&self) -> Result<Vec<ResultColumn>> {
        let marked = |side: usize| {
            let table = &self.tables[side];
            let fields = table.columns[..table.source.fields.len()].iter().enumerate().map(|(at, column)| {
                let mut field = column.field.clone();
                field.metadata_mut().insert(ORIGIN.into(), (2 * at + side).to_string());
                field
            });
            Input::from_batches(Schema::new(fields.collect::<Vec<_>>()).into(), Vec::new())
        };
        let options = Options { select: None, condition: None, filter: None, ..self.options.clone() };
        let schema = keyweld::join(marked(LEFT), marked(RIGHT), &options)?.schema();
        let output = schema.fields().iter().map(|field| {
            let origin = field.metadata().get(ORIGIN).and_then(|origin| origin.parse::<usize>().ok());
            let own = origin.map(|origin| (origin % 2, origin / 2)).into_iter().collect();
            ResultColumn { name: field.name().clone(), from: self.shared_key(field.name()).unwrap_or(own) }
        });
        Ok(output.collect())
    }

    /// `sql` with the exact names of its columns, which are added to `needed`.
    fn resolve_names(
        &mut self,
        option: &str,
        sql: &str,
        outputs: &[ResultColumn],
        needed: &mut HashSet<InputColumn>,
    ) -> Result<String> {
        let side_named =
            |word: &str| ["left", "right"].iter().position(|side| word.eq_ignore_ascii_case(side));
        keyweld::rename_columns(option, sql, |parts| {
            let (table, typed) = split_name(parts, |word| side_named(word).is_some());
            let sides = table.and_then(side_named).map_or(LEFT..=RIGHT, |side| side..=side);
            let columns =
                sides.flat_map(|side| (0..self.tables[side].source.fields.len()).map(move |at| (side, at)));
            let mut known: Vec<(&str, InputColumn)> =
                columns.map(|column_ref| (self.name_of(column_ref), column_ref)).collect();
            if table.is_none() {
                let renamed =
                    outputs.iter().filter_map(|output| Some((output.name.as_str(), *output.from.first()?)));
                known.extend(renamed.filter(|&(name, column_ref)| name != self.name_of(column_ref)));
            }
            let (all, columns): (Vec<&str>, Vec<InputColumn>) = known.into_iter().unzip();
            let found = names::matches(&all, &typed);
            let Some(name) = found.first().map(|&at| all[at].to_owned()) else { return Ok(None) };
            if let Some(&other) = found.iter().find(|&&at| all[at] != name) {
                bail!("{typed:?} in {sql:?} may mean {name:?} or {:?}", all[other]);
            }
            let shared = self.shared_key(&name).filter(|_| table.is_none());
            let is_one_value = shared.is_some() || found.len() == 1;
            let meant = shared.unwrap_or_else(|| found.iter().map(|&at| columns[at]).collect());
            let as_written = self.use_in_expression(&meant, needed).filter(|_| is_one_value);
            Ok(as_written.or_else(|| (name != typed).then(|| sql_name(table, &name))))
        })
    }

    /// Marks `columns` as needed. If they are keys under `--trim` or `--ignore-case`, gives SQL for their originals.
    fn use_in_expression(
        &mut self,
        columns: &[InputColumn],
        needed: &mut HashSet<InputColumn>,
    ) -> Option<String> {
        let mut as_written = Vec::new();
        for &column_ref @ (side, at) in columns {
            needed.insert(column_ref);
            let column = &self.tables[side].columns[at];
            let is_key = self.keys.iter().any(|key| key[side] == at);
            if let Some(exact) = column.json_number_type().filter(|_| !is_key) {
                self.keep_original(column_ref);
                self.tables[side].columns[at].set_type(exact);
            } else if let Some(original) =
                self.original_of(column_ref).filter(|_| column.conversion != Conversion::default())
            {
                needed.insert(original);
                as_written.push(sql_name(Some(&self.tables[side].alias), self.name_of(original)));
            }
        }
        if as_written.len() > 1 {
            Some(format!("COALESCE({})", as_written.join(", ")))
        } else {
            as_written.pop()
        }
    }

    fn select(&mut self, all: &[ResultColumn], needed: &mut HashSet<InputColumn>) -> Result<()> {
        let names: Vec<&str> = all.iter().map(|output| output.name.as_str()).collect();
        let find =
            |typed: &String| names::find(&names, typed, "the result").map(|at| &all[at]).context("--select");
        let chosen: Vec<&ResultColumn> = match &self.options.select {
            Some(select) => select.iter().map(find).collect::<Result<_>>()?,
            None => all.iter().collect(),
        };
        for output in &chosen {
            let originals = self.originals_of(&output.from);
            needed.extend(output.from.iter().chain(&originals));
            self.replaced.push(originals.iter().map(|&original| self.name_of(original).to_owned()).collect());
        }
        if let Some(select) = &mut self.options.select {
            *select = chosen
                .iter()
                .map(|output| &output.name)
                .chain(self.replaced.iter().flatten())
                .cloned()
                .collect();
        }
        Ok(())
    }

    /// The originals to write for an output column. A full join's key comes from both sides, and its originals
    /// can be merged only if both have one, and both or neither are JSON.
    fn originals_of(&self, columns: &[InputColumn]) -> Vec<InputColumn> {
        let originals: Vec<InputColumn> =
            columns.iter().filter_map(|&column_ref| self.original_of(column_ref)).collect();
        let is_json = |&(side, at): &InputColumn| is_json_text(&self.tables[side].columns[at].field);
        let is_uniform = originals.iter().all(is_json) || !originals.iter().any(is_json);
        if originals.len() == columns.len() && is_uniform { originals } else { Vec::new() }
    }
}
