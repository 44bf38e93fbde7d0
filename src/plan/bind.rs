//! Turns options and two schemas into a [`JoinPlan`], or says what is wrong with them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use arrow_schema::{FieldRef, Schema, SchemaRef};

use super::columns::{self, InputColumns, Origin, find, find_in};
use super::condition::Callback;
use super::{
    ColumnRef, Condition, JoinKind, JoinPlan, JoinSpec, JoinedColumns, Keep, NullLogic, Options,
    OutputColumn, Projection, RowPredicate,
};
use crate::key::KeyTypes;
use crate::side::Both;
use crate::{Error, Result, Side, types};

/// Distinct things, numbered in the order that they were first asked for.
#[derive(Clone)]
struct Numbering<T> {
    items: Vec<T>,
    places: HashMap<T, usize>,
}

impl<T: Copy + Eq + Hash> Numbering<T> {
    fn new() -> Self {
        Self { items: Vec::new(), places: HashMap::new() }
    }

    fn place(&mut self, item: T) -> usize {
        *self.places.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}

impl Projection {
    /// The projection for a reusable table, which is every column, with its keys and their types.
    pub fn reusable(right: &SchemaRef, options: &Options) -> Result<(Self, Vec<usize>, KeyTypes)> {
        types::check_nesting(right)?;
        let keys = columns::find_keys(right, Side::Right, options)?;
        let types = keys.iter().map(|&key| types::key_type(right.field(key), None)).collect::<Result<_>>()?;
        let types = KeyTypes { types, nulls_equal: columns::nulls_equal(options, keys.len())? };
        Ok((Self::new(Side::Right, right.clone(), (0..right.fields().len()).collect()), keys, types))
    }
}

impl JoinPlan {
    /// `reused` is the right side of a table that is built already.
    pub fn bind(
        inputs: Both<&SchemaRef>,
        options: &Options,
        reused: Option<&Arc<Projection>>,
    ) -> Result<Self> {
        check_combinations(options)?;
        types::check_nesting(inputs.left).and(types::check_nesting(inputs.right))?;
        let columns = InputColumns::new(inputs, options)?;
        let nulls_equal = columns::nulls_equal(options, columns.keys.left.len())?;
        let mut policy = options.how.policy();
        if options.count_matches && policy.pairs && !policy.keep.left.tracks() {
            policy.keep.left = Keep::Count;
        }

        let mut tested = Numbering::new();
        let predicate = options.condition.as_ref().map(|sql| {
            bind_predicate("condition", sql, &columns, false, &mut tested, |name| columns.in_condition(name))
        });
        let predicates: Vec<_> =
            predicate.transpose()?.into_iter().chain(bind_callback(&columns, &mut tested)?).collect();
        let has_condition = !predicates.is_empty();
        let is_three_valued = matches!(options.how, JoinKind::Mark | JoinKind::NotIn) && !options.exists;
        let logic = match nulls_equal[..] {
            _ if !is_three_valued || !nulls_equal.contains(&false) => NullLogic::TwoValued,
            [_] if !has_condition => NullLogic::OneKey,
            _ => NullLogic::General,
        };

        let offered = columns.offered()?;
        let mut joined = Numbering::new();
        let (mut picks, mut fields) = (Vec::new(), Vec::new());
        for (name, origin) in select(&offered, options)? {
            let field = columns.field(*origin, true)?;
            picks.push(output_column(*origin, &field, &columns, &mut joined));
            fields.push(if field.name() == name {
                field
            } else {
                Arc::new(field.as_ref().clone().with_name(name))
            });
        }
        let mut filter = None;
        if let Some(sql) = &options.filter {
            let mut read = Numbering::new();
            let predicate = bind_predicate("filter", sql, &columns, true, &mut read, |name| {
                columns.in_filter(name, &offered)
            })?;
            let picks = read.items.iter().map(|&origin| {
                Ok(output_column(origin, &columns.field(origin, true)?, &columns, &mut joined))
            });
            filter = Some((predicate, picks.collect::<Result<_>>()?));
        }
        if logic != NullLogic::TwoValued {
            // Left rows without a match are looked at again, or joined again.
            let keys = columns.keys.left.iter().map(|&key| Origin::Input(Side::Left, key));
            let tested =
                tested.items.iter().copied().filter(|origin| matches!(origin, Origin::Input(Side::Left, _)));
            keys.chain(tested).chain([Origin::Mark]).for_each(|origin| _ = joined.place(origin));
        }

        let mut needed = Both::from_fn(|_| Numbering::new());
        reused
            .iter()
            .flat_map(|projection| &projection.columns)
            .for_each(|&column| _ = needed.right.place(column));
        let keys =
            Both::from_fn(|side| columns.keys[side].iter().map(|&key| needed[side].place(key)).collect());
        for &origin in joined.items.iter().chain(&tested.items) {
            if let Origin::Input(side, column) = origin {
                needed[side].place(column);
            }
        }
        let joined_columns = |origins: &[Origin], padded: bool| -> Result<Arc<JoinedColumns>> {
            let slot = |origin: &Origin| match *origin {
                Origin::Input(side, column) => ColumnRef::Column(side, needed[side].places[&column]),
                Origin::Number(side) => ColumnRef::Column(side, needed[side].items.len()),
                Origin::Mark | Origin::Either(_) => ColumnRef::Mark,
            };
            let fields =
                origins.iter().map(|&origin| columns.field(origin, padded)).collect::<Result<Vec<_>>>()?;
            Ok(Arc::new(JoinedColumns {
                columns: origins.iter().map(slot).collect(),
                schema: Schema::new(fields).into(),
            }))
        };
        let condition = has_condition
            .then(|| joined_columns(&tested.items, false).map(|columns| Condition { columns, predicates }));
        let projection = Both::from_fn(|side| match (side, reused) {
            (Side::Right, Some(projection)) => projection.clone(),
            _ => Arc::new(Projection::new(side, inputs[side].clone(), needed[side].items.clone())),
        });
        let spec = JoinSpec {
            keys,
            schemas: Both::from_fn(|side| projection[side].numbered.clone()),
            nulls_equal,
            policy,
            condition: condition.transpose()?,
            output: joined_columns(&joined.items, true)?,
        };
        spec.key_types(Side::Right)?;
        let sorted = options.ordered.then(|| {
            let numbers = Side::BOTH.into_iter().filter(|&side| policy.shows(side)).map(Origin::Number);
            let origins: Vec<Origin> = joined.items.iter().copied().chain(numbers).collect();
            joined_columns(&origins, true)
                .map(|joined_columns| Arc::new(JoinSpec { output: joined_columns, ..spec.clone() }))
        });
        Ok(Self {
            sorted_spec: sorted.transpose()?,
            projection,
            spec: Arc::new(spec),
            null_logic: logic,
            filter,
            output_columns: picks,
            schema: Schema::new(fields).into(),
        })
    }
}

fn check_combinations(options: &Options) -> Result<()> {
    if options.exists && options.how != JoinKind::Mark {
        return Err(Error::invalid(format!(
            "exists applies to a mark join, not to one of kind {}",
            options.how
        )));
    }
    if options.ordered && options.build == Some(Side::Left) && !options.reorder {
        return Err(Error::invalid("an ordered join builds the right side, so build cannot be \"left\""));
    }
    Ok(())
}

fn select<'a>(offered: &'a [(String, Origin)], options: &Options) -> Result<Vec<&'a (String, Origin)>> {
    let Some(names) = &options.select else { return Ok(offered.iter().collect()) };
    let mut places = HashMap::with_capacity(offered.len());
    for (place, (name, _)) in offered.iter().enumerate() {
        // A name that comes twice is left to `find`, which refuses it.
        places.entry(name.as_str()).and_modify(|place| *place = None).or_insert(Some(place));
    }
    let place = |name: &String| match places.get(name.as_str()) {
        Some(&Some(place)) => Ok(place),
        _ => find(name, offered.iter().map(|(name, _)| name.as_str()), "select: the output"),
    };
    names.iter().map(|name| Ok(&offered[place(name)?])).collect()
}

fn output_column(
    origin: Origin,
    field: &FieldRef,
    columns: &InputColumns,
    joined: &mut Numbering<Origin>,
) -> OutputColumn {
    match origin {
        Origin::Either(key) => {
            let places = Both::from_fn(|side| joined.place(Origin::Input(side, columns.keys[side][key])));
            OutputColumn::Either(places, field.data_type().clone())
        }
        other => OutputColumn::Joined(joined.place(other)),
    }
}

#[cfg(feature = "sql")]
fn bind_predicate(
    option: &str,
    sql: &str,
    columns: &InputColumns,
    padded: bool,
    read: &mut Numbering<Origin>,
    resolve: impl Fn(&[&str]) -> Result<Origin>,
) -> Result<Arc<dyn RowPredicate>> {
    let predicate = crate::sql::Predicate::bind(option, sql, &mut |name| {
        let origin = resolve(name)?;
        let side = if let Origin::Input(side, _) = origin { side } else { Side::Left };
        Ok(crate::sql::Resolved { slot: read.place(origin), field: columns.field(origin, padded)?, side })
    })?;
    Ok(Arc::new(predicate))
}

#[cfg(not(feature = "sql"))]
fn bind_predicate(
    option: &str,
    _: &str,
    _: &InputColumns,
    _: bool,
    _: &mut Numbering<Origin>,
    _: impl Fn(&[&str]) -> Result<Origin>,
) -> Result<Arc<dyn RowPredicate>> {
    Err(Error::missing_feature(option, "sql"))
}

fn bind_callback(
    columns: &InputColumns,
    tested: &mut Numbering<Origin>,
) -> Result<Option<Arc<dyn RowPredicate>>> {
    let Some(host) = columns.options.callback.clone() else { return Ok(None) };
    let wanted = Both::try_from_fn(|side| {
        let input = columns.inputs[side];
        let wanted =
            host.columns(side).iter().map(|name| find_in(input, side, name)).collect::<Result<Vec<_>>>()?;
        let places = wanted.iter().map(|&column| tested.place(Origin::Input(side, column))).collect();
        Ok::<_, Error>((places, Arc::new(input.project(&wanted)?)))
    })?;
    Ok(Some(Arc::new(Callback { host, columns: wanted })))
}

/// The side that the first part of a dotted name gives, and the column's own name.
fn split(parts: &[&str]) -> (Option<Side>, String) {
    let named = |side: &Side| parts.len() > 1 && parts[0].eq_ignore_ascii_case(&side.to_string());
    let side = Side::BOTH.into_iter().find(named);
    (side, parts[usize::from(side.is_some())..].join("."))
}

impl InputColumns<'_> {
    /// The column that a bare name means among the inputs `sides`, if any has it.
    fn bare(&self, name: &str, sides: &[Side]) -> Result<Option<Origin>> {
        let mut owners = sides.iter().filter(|&&side| self.inputs[side].column_with_name(name).is_some());
        let Some(&side) = owners.next() else { return Ok(None) };
        let column = find_in(self.inputs[side], side, name)?;
        if owners.next().is_some() && self.shared_key(side, column).is_none() {
            return Err(Error::invalid(format!(
                "both inputs have a column {name:?}; write left.{name} or right.{name}"
            )));
        }
        Ok(Some(Origin::Input(side, column)))
    }

    fn in_condition(&self, parts: &[&str]) -> Result<Origin> {
        match split(parts) {
            (Some(side), name) => Ok(Origin::Input(side, find_in(self.inputs[side], side, &name)?)),
            (None, name) => self.bare(&name, &Side::BOTH)?.ok_or_else(|| {
                let names = Side::BOTH
                    .into_iter()
                    .flat_map(|side| self.inputs[side].fields())
                    .map(|field| field.name().as_str());
                Error::invalid(format!(
                    "neither input has a column {name:?}{}",
                    crate::names::suggest(&name, names)
                ))
            }),
        }
    }

    fn in_filter(&self, parts: &[&str], offered: &[(String, Origin)]) -> Result<Origin> {
        let how = self.options.how;
        let shown: Vec<Side> = Side::BOTH.into_iter().filter(|&side| how.policy().shows(side)).collect();
        match split(parts) {
            (Some(side), _) if !shown.contains(&side) => Err(Error::invalid(format!(
                "a join of kind {how} returns no {side} columns; use condition to test them"
            ))),
            (Some(_), _) => self.in_condition(parts),
            (None, name) => match self.bare(&name, &shown)? {
                Some(Origin::Input(side, column)) => Ok(self
                    .shared_key(side, column)
                    .map_or(Origin::Input(side, column), |key| self.key_origin(key))),
                _ => Ok(offered[find(&name, offered.iter().map(|(name, _)| name.as_str()), "the output")?].1),
            },
        }
    }
}
