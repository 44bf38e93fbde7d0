//! Names in messages and plans.

/// The end of a message about the unknown name `typed`: the nearest of `known`, or else a list of them.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 20;
    let known: Vec<&str> = known.into_iter().collect();
    let folded = typed.to_lowercase();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&folded, &name.to_lowercase());
    let nearest = known.iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness >= 0.6 => format!("; did you mean {name:?}?"),
        Some(_) => {
            let listed: Vec<String> = known.iter().take(MAX_LISTED).map(|name| format!("{name:?}")).collect();
            let more = if known.len() > MAX_LISTED { ", ..." } else { "" };
            format!("; the choices are {}{more}", listed.join(", "))
        }
        None => String::new(),
    }
}

/// `name` as a quoted SQL identifier.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
