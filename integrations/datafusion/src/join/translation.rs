//! DataFusion's description of a hash join, in Keyweld's terms.
//!
//! DataFusion builds its left side and probes with its right. Names may repeat there, so Keyweld sees
//! every column under a name made from its position.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result, not_impl_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use keyweld::operator::Build;
use keyweld::{JoinKind, Options, Side};

use super::condition::FilterCondition;
use super::float_keys::{float_bits, float_bits_type, has_floats};
use super::host_error;

#[derive(Debug)]
pub struct Translation {
    pub build: TranslatedInput,
    pub probe: TranslatedInput,
    /// The join's options, without memory, disk and threads.
    pub options: Options,
    pub output: SchemaRef,
    pub is_empty_without_build_rows: bool,
}

/// One input as Keyweld sees it: its columns, and then the keys that have to be computed.
#[derive(Clone, Debug)]
pub struct TranslatedInput {
    schema: SchemaRef,
    computed: Vec<PhysicalExprRef>,
    keys: Vec<usize>,
}

pub fn column_name(side: JoinSide, index: usize) -> String {
    match side {
        JoinSide::Left => format!("build_{index}"),
        JoinSide::Right => format!("probe_{index}"),
        JoinSide::None => "mark".into(),
    }
}

impl Translation {
    /// Fails for a join that Keyweld cannot run as DataFusion has promised it.
    pub fn new(join: &HashJoinExec, ordered: bool) -> Result<Self> {
        if join.mode == PartitionMode::Auto {
            return not_impl_err!("Keyweld needs a join whose partition mode has been chosen");
        }
        if join.properties().boundedness.is_unbounded() {
            return not_impl_err!("Keyweld may hold rows back until its input ends, so that must be bounded");
        }
        for (left, right) in &join.on {
            let types = [left.data_type(&join.left.schema())?, right.data_type(&join.right.schema())?];
            if types.iter().any(has_floats) && !types[0].equals_datatype(&types[1]) {
                return not_impl_err!(
                    "Keyweld compares float keys by their bits, so both need the same type"
                );
            }
        }
        let build =
            TranslatedInput::new(JoinSide::Left, &join.left.schema(), join.on.iter().map(|on| &on.0))?;
        let probe =
            TranslatedInput::new(JoinSide::Right, &join.right.schema(), join.on.iter().map(|on| &on.1))?;
        let (how, build_side) = kind(join);
        let (left, right) = by_side(build_side, &build, &probe);
        let (_, columns) = build_join_schema(&join.left.schema(), &join.right.schema(), &join.join_type);
        let name = |index: usize| column_name(columns[index].side, columns[index].index);
        let options = Options {
            left_on: left.key_names(),
            right_on: right.key_names(),
            how,
            exists: how == JoinKind::Mark,
            build: Some(build_side),
            select: Some(match &join.projection {
                Some(projection) => projection.iter().copied().map(name).collect(),
                None => (0..columns.len()).map(name).collect(),
            }),
            nulls_equal: vec![join.null_equality == NullEquality::NullEqualsNull],
            ordered,
            callback: join
                .filter
                .clone()
                .map(|filter| Arc::new(FilterCondition::new(filter, build_side)) as _),
            ..Options::default()
        };
        let is_empty_without_build_rows = !matches!(
            join.join_type,
            JoinType::Right | JoinType::Full | JoinType::RightAnti | JoinType::RightMark
        );
        let translation = Self { build, probe, options, output: join.schema(), is_empty_without_build_rows };
        translation.check_types()?;
        Ok(translation)
    }

    /// The same join, with a table of the side that DataFusion meant to probe with.
    pub fn swapped(&self) -> Self {
        let other = if self.options.build == Some(Side::Left) { Side::Right } else { Side::Left };
        Self {
            build: self.probe.clone(),
            probe: self.build.clone(),
            options: Options { build: Some(other), ..self.options.clone() },
            output: self.output.clone(),
            is_empty_without_build_rows: false,
        }
    }

    /// `options` are this translation's own, with resources added.
    pub fn start(&self, options: &Options) -> Result<Build> {
        let (left, right) = by_side(options.build.unwrap_or_default(), &self.build, &self.probe);
        Build::new(&left.schema, &right.schema, options).map_err(host_error)
    }

    /// An output batch, with DataFusion's column names.
    pub fn rename(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (_, columns, rows) = batch.into_parts();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.output.clone(), columns, &options)?)
    }

    /// Keyweld refuses some key types, and changes a few nested types in order to pad them.
    fn check_types(&self) -> Result<()> {
        let trial = self.start(&Options { threads: Some(1), ..self.options.clone() })?;
        if trial.output_schema().is_some_and(|schema| types(&schema).eq(types(&self.output))) {
            Ok(())
        } else {
            not_impl_err!("Keyweld would pad a column of this join with another type")
        }
    }
}

fn types(schema: &Schema) -> impl Iterator<Item = &DataType> {
    schema.fields().iter().map(|field| field.data_type())
}

/// The kind, and which of Keyweld's sides is built. That is the right one wherever the kind has a mirror
/// image, since Keyweld keeps the order of its left side.
fn kind(join: &HashJoinExec) -> (JoinKind, Side) {
    match join.join_type {
        JoinType::LeftAnti if join.null_aware => (JoinKind::NotIn, Side::Left),
        JoinType::LeftMark => (JoinKind::Mark, Side::Left),
        JoinType::Inner => (JoinKind::Inner, Side::Right),
        JoinType::Left => (JoinKind::Right, Side::Right),
        JoinType::Right => (JoinKind::Left, Side::Right),
        JoinType::Full => (JoinKind::Full, Side::Right),
        JoinType::LeftSemi => (JoinKind::RightSemi, Side::Right),
        JoinType::LeftAnti => (JoinKind::RightAnti, Side::Right),
        JoinType::RightSemi => (JoinKind::Semi, Side::Right),
        JoinType::RightAnti => (JoinKind::Anti, Side::Right),
        JoinType::RightMark => (JoinKind::Mark, Side::Right),
    }
}

/// Orders a build and a probe item as Keyweld's left and right.
fn by_side<T>(build_side: Side, build: T, probe: T) -> (T, T) {
    if build_side == Side::Left { (build, probe) } else { (probe, build) }
}

impl TranslatedInput {
    fn new<'a>(
        side: JoinSide,
        schema: &Schema,
        on: impl Iterator<Item = &'a PhysicalExprRef>,
    ) -> Result<Self> {
        let mut types: Vec<DataType> = types(schema).cloned().collect();
        let (mut computed, mut keys) = (Vec::new(), Vec::new());
        for key in on {
            let key_type = key.data_type(schema)?;
            if let Some(column) = key.downcast_ref::<Column>().filter(|_| !has_floats(&key_type)) {
                keys.push(column.index());
            } else {
                keys.push(types.len());
                types.push(float_bits_type(&key_type));
                computed.push(key.clone());
            }
        }
        let fields = types
            .into_iter()
            .enumerate()
            .map(|(index, data_type)| Field::new(column_name(side, index), data_type, true));
        Ok(Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), computed, keys })
    }

    fn key_names(&self) -> Vec<String> {
        self.keys.iter().map(|&key| self.schema.field(key).name().clone()).collect()
    }

    pub fn with_keys(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.computed.is_empty() {
            return Ok(batch);
        }
        let mut columns = batch.columns().to_vec();
        for key in &self.computed {
            columns.push(float_bits(key.evaluate(&batch)?.into_array(batch.num_rows())?)?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
