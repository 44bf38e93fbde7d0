//! Finds the column that a typed name means.

use anyhow::{Result, bail};

/// Whether two names are the same but for case and outer spaces.
pub fn alike(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

/// The places of the columns with exactly this name, or else of those that are alike.
pub fn matches(names: &[impl AsRef<str>], typed: &str) -> Vec<usize> {
    let all = |same: fn(&str, &str) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&at| same(names[at].as_ref(), typed)).collect()
    };
    let exact = all(|a, b| a == b);
    if exact.is_empty() { all(alike) } else { exact }
}

/// The place of the one column that `typed` means. `owner` is what has the columns, for messages.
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
