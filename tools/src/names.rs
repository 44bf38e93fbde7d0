//! Column names: finds the one that the user means, and makes them unique.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use arrow_schema::{FieldRef, Fields};

/// An empty name becomes `column` and its number, and a repeated one gets `_2`, `_3` and so on.
/// A name that is free is never taken from its column.
pub fn unique(names: &[impl AsRef<str>]) -> Vec<String> {
    let mut taken = HashSet::new();
    let mut is_free = |name: &str| !name.trim().is_empty() && taken.insert(name.to_owned());
    let stays = Vec::from_iter(names.iter().map(|name| is_free(name.as_ref())));
    // Resuming from a name's last number keeps many equal names from taking quadratic time.
    let mut last_numbers = HashMap::new();
    let rename = |(at, (name, stays)): (usize, (&str, bool))| {
        let base = if name.trim().is_empty() { format!("column{}", at + 1) } else { name.to_owned() };
        let mut name = base.clone();
        while !stays && !is_free(&name) {
            let number = last_numbers.entry(base.clone()).and_modify(|number| *number += 1).or_insert(2);
            name = format!("{base}_{number}");
        }
        name
    };
    names.iter().map(AsRef::as_ref).zip(stays).enumerate().map(rename).collect()
}

/// `fields` with [`unique`] names.
pub fn unique_fields(fields: &Fields) -> Fields {
    let names = unique(&Vec::from_iter(fields.iter().map(|field| field.name())));
    let renamed = |(field, name): (&FieldRef, String)| match *field.name() == name {
        true => field.clone(),
        false => Arc::new(field.as_ref().clone().with_name(name)),
    };
    fields.iter().zip(names).map(renamed).collect()
}

/// Whether two names are the same but for case and outer spaces.
pub fn alike(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

/// The indices of the columns with exactly this name, or else of those that are alike.
pub fn matches(names: &[impl AsRef<str>], typed: &str) -> Vec<usize> {
    let all = |same: fn(&str, &str) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&at| same(names[at].as_ref(), typed)).collect()
    };
    let exact = all(|a, b| a == b);
    if exact.is_empty() { all(alike) } else { exact }
}

/// The index of the one column that `typed` means. `owner` is what has the columns, for messages.
pub fn find(names: &[impl AsRef<str>], typed: &str, owner: &str) -> Result<usize> {
    match matches(names, typed)[..] {
        [at] => Ok(at),
        [] => bail!("{owner} has no column {typed:?}{}", suggest(names, typed)),
        [first, second, ..] => bail!(
            "{owner} has more than one column {typed:?}: {:?} (column {}) and {:?} (column {})",
            names[first].as_ref(),
            first + 1,
            names[second].as_ref(),
            second + 1
        ),
    }
}

/// The end of a message about an unknown name: the nearest one, or else all of them.
pub fn suggest(names: &[impl AsRef<str>], typed: &str) -> String {
    keyweld::suggest(typed, names.iter().map(AsRef::as_ref))
}
