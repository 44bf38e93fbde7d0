//! The columns that a join offers, and their names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, SchemaRef};

use super::join_plan::number_field;
use super::{JoinKind, Options};
use crate::names::suggest;
use crate::side::Both;
use crate::{Error, Result, Side, array, types};

/// Far above any real key; it bounds the work for each row.
const MAX_KEYS: usize = 1024;

/// Where a column's values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Input(Side, usize),
    Number(Side),
    Mark,
    /// The `on` key with this index, in a `full` join.
    Either(usize),
}

/// The one place of `name` among `names`. `owner` says whose they are.
pub(super) fn find<'a>(
    name: &str,
    names: impl Iterator<Item = &'a str> + Clone,
    owner: &str,
) -> Result<usize> {
    let mut places = names.clone().enumerate().filter(|(_, other)| *other == name);
    match (places.next(), places.next()) {
        (Some((place, _)), None) => Ok(place),
        (Some(_), Some(_)) => Err(Error::invalid(format!("{owner} has more than one column named {name:?}"))),
        (None, _) => Err(Error::invalid(format!("{owner} has no column {name:?}{}", suggest(name, names)))),
    }
}

pub(super) fn find_in(schema: &SchemaRef, side: Side, name: &str) -> Result<usize> {
    let owner = if side == Side::Left { "the left input" } else { "the right input" };
    find(name, schema.fields().iter().map(|field| field.name().as_str()), owner)
}

/// The places of one side's key columns.
pub(super) fn find_keys(schema: &SchemaRef, side: Side, options: &Options) -> Result<Vec<usize>> {
    let own = if side == Side::Left { &options.left_on } else { &options.right_on };
    if !options.on.is_empty() && !own.is_empty() {
        return Err(Error::invalid("give either on, or left_on and right_on, not both"));
    }
    let names = if own.is_empty() { &options.on } else { own };
    if names.len() > MAX_KEYS {
        return Err(Error::invalid(format!("a join takes at most {MAX_KEYS} keys, not {}", names.len())));
    }
    names.iter().map(|name| find_in(schema, side, name)).collect()
}

/// One flag for each of `keys` keys.
pub(super) fn nulls_equal(options: &Options, keys: usize) -> Result<Vec<bool>> {
    match options.nulls_equal[..] {
        [] => Ok(vec![false; keys]),
        [all] => Ok(vec![all; keys]),
        ref each if each.len() == keys => Ok(each.to_vec()),
        ref each => Err(Error::invalid(format!("nulls_equal has {} values for {keys} keys", each.len()))),
    }
}

/// The two inputs, as one kind of join shows them.
pub(super) struct InputColumns<'a> {
    pub inputs: Both<&'a SchemaRef>,
    pub keys: Both<Vec<usize>>,
    pub options: &'a Options,
    /// For each side, which `on` key each of its key columns is.
    on_keys: Both<HashMap<usize, usize>>,
}

impl<'a> InputColumns<'a> {
    pub fn new(inputs: Both<&'a SchemaRef>, options: &'a Options) -> Result<Self> {
        let keys = Both::try_from_fn(|side| find_keys(inputs[side], side, options))?;
        match (options.how, keys.left.len(), keys.right.len()) {
            (JoinKind::Cross, 0, 0) => {}
            (JoinKind::Cross, ..) => return Err(Error::invalid("a cross join takes no keys")),
            (how, 0, 0) => {
                return Err(Error::invalid(format!(
                    "a join of kind {how} needs keys: give on, or left_on and right_on"
                )));
            }
            (_, left, right) if left != right => {
                return Err(Error::invalid(format!("left_on has {left} columns, but right_on has {right}")));
            }
            _ => {}
        }
        for (&left, &right) in keys.left.iter().zip(&keys.right) {
            types::check_comparable(inputs.left.field(left), inputs.right.field(right))?;
        }
        let on_keys =
            Both::from_fn(|side| (0..options.on.len()).rev().map(|key| (keys[side][key], key)).collect());
        Ok(Self { inputs, keys, options, on_keys })
    }

    /// The index of the `on` key that is this column.
    pub fn shared_key(&self, side: Side, column: usize) -> Option<usize> {
        self.on_keys[side].get(&column).copied()
    }

    /// The field of a column in joined rows, where `padded` lets its side be padded.
    pub fn field(&self, origin: Origin, padded: bool) -> Result<FieldRef> {
        let pads = |side| padded && self.options.how.policy().pads(side);
        Ok(match origin {
            Origin::Input(side, column) if pads(side) => {
                let field = self.inputs[side].field(column);
                Arc::new(field.clone().with_data_type(array::paddable(field.data_type())).with_nullable(true))
            }
            Origin::Input(side, column) => self.inputs[side].fields()[column].clone(),
            Origin::Number(side) => Arc::new(number_field(side).with_nullable(pads(side))),
            Origin::Mark => Arc::new(Field::new("mark", DataType::Boolean, !self.options.exists)),
            Origin::Either(key) => self.either_field(key)?,
        })
    }

    fn either_field(&self, key: usize) -> Result<FieldRef> {
        let own = Both::from_fn(|side| self.inputs[side].field(self.keys[side][key]));
        let Both { left, right } =
            Both::try_from_fn(|side| self.field(Origin::Input(side, self.keys[side][key]), true))?;
        let common = types::common_type(&left, &right).ok_or_else(|| {
            Error::invalid(format!(
                "no type holds both the {} and the {} values of the key {:?} exactly; \
                 use left_on and right_on, which keep both columns",
                own.left.data_type(),
                own.right.data_type(),
                left.name()
            ))
        })?;
        let metadata = [&left, &right]
            .into_iter()
            .find(|field| *field.data_type() == common)
            .map(|field| field.metadata().clone());
        let field = left.as_ref().clone().with_data_type(common).with_metadata(metadata.unwrap_or_default());
        let may_be_null = |field: &Field| field.is_nullable() || !field.data_type().is_primitive();
        Ok(Arc::new(field.with_nullable(may_be_null(own.left) || may_be_null(own.right))))
    }

    /// Where the output's one column for an `on` key comes from.
    pub fn key_origin(&self, key: usize) -> Origin {
        match self.options.how {
            JoinKind::Full => Origin::Either(key),
            JoinKind::Right | JoinKind::RightSemi | JoinKind::RightAnti => {
                Origin::Input(Side::Right, self.keys.right[key])
            }
            _ => Origin::Input(Side::Left, self.keys.left[key]),
        }
    }

    /// Every column of the output before `select`, with its name.
    pub fn offered(&self) -> Result<Vec<(String, Origin)>> {
        let policy = self.options.how.policy();
        let shown: Vec<Side> = Side::BOTH.into_iter().filter(|&side| policy.shows(side)).collect();
        let (mut offered, mut fixed) = (Vec::new(), 0);
        for &side in &shown {
            for (column, field) in self.inputs[side].fields().iter().enumerate() {
                match self.shared_key(side, column) {
                    Some(_) if side != shown[0] => {}
                    Some(key) => offered.push((field.name().clone(), self.key_origin(key))),
                    None => offered.push((field.name().clone(), Origin::Input(side, column))),
                }
            }
            fixed = if side == shown[0] { offered.len() } else { fixed };
        }
        if self.options.how == JoinKind::Mark {
            offered.push(("mark".into(), Origin::Mark));
        }
        if self.options.row_numbers {
            offered
                .extend(shown.iter().map(|&side| (number_field(side).name().clone(), Origin::Number(side))));
        }
        self.make_unique(&mut offered, fixed)?;
        Ok(offered)
    }

    /// Renames the columns after the first `fixed` whose names are taken. Free names are kept first.
    fn make_unique(&self, offered: &mut [(String, Origin)], fixed: usize) -> Result<()> {
        let mut taken = HashSet::with_capacity(offered.len());
        let clashes: Vec<usize> =
            (0..offered.len()).filter(|&at| !taken.insert(offered[at].0.clone()) && at >= fixed).collect();
        // Resuming from a name's last form keeps many equal names from taking cubic time.
        let mut latest = HashMap::new();
        for at in clashes {
            let name = latest.entry(offered[at].0.clone()).or_insert_with_key(String::clone);
            if self.options.suffix.is_empty() {
                return Err(Error::invalid(format!(
                    "both inputs have a column {name:?}, and suffix is empty"
                )));
            }
            while !taken.insert(name.clone()) {
                name.push_str(&self.options.suffix);
            }
            offered[at].0.clone_from(name);
        }
        Ok(())
    }
}
