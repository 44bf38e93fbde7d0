//! Joins of parent and child tables. `_hierarchy.py` documents them.

use keyweld::{Error, ErrorKind, Hierarchy, HierarchyQuery, Result};
use pyo3::prelude::*;
use serde_json::Value;

use crate::input::PendingInput;
use crate::joins::{raising, start};
use crate::options;
use crate::output::PyJoined;

#[pyfunction]
pub fn hierarchy(
    schema: &str,
    query: &str,
    options: &str,
    inputs: Vec<Bound<'_, PyAny>>,
) -> PyResult<PyJoined> {
    raising(|| {
        let (options, checks) = options::parse(options)?;
        let hierarchy = match serde_json::from_str::<Value>(schema).map_err(refuse)?["schema"].take() {
            Value::String(path) => Hierarchy::load(path)?,
            tables => Hierarchy { tables: serde_json::from_value(tables).map_err(refuse)? },
        };
        let mut query: HierarchyQuery =
            serde_json::from_str(query).and_then(serde_json::from_value).map_err(refuse)?;
        let sources =
            query.tables.iter().zip(&inputs).map(|(name, given)| PendingInput::new(given, name, checks));
        let sources: Vec<PendingInput> = sources.collect::<Result<_>>()?;
        let exclusive = sources.iter().filter(|source| source.is_exclusive()).count();
        // An ordered chain reads each input to its end before it opens the next.
        query.ordered |= exclusive > 1;
        start(
            Box::new(move |inputs, options| hierarchy.join_listed(&query, options, inputs)),
            options,
            sources,
        )
    })
}

fn refuse(cause: serde_json::Error) -> Error {
    Error::new(ErrorKind::Invalid, format!("bad hierarchy: {cause}"))
}
