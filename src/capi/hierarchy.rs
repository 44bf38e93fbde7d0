//! Joins of parent and child tables.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use super::boundary::{check_list, take, text};
use super::control::kw_control;
use super::ffi::ArrowArrayStream;
use super::options::kw_options;
use super::status::kw_status;
use super::streams::produce_stream;
use crate::{Error, Hierarchy, HierarchyQuery};

/// As `kw_join`, for tables of one hierarchy. Of `options` it uses only the resources.
///
/// `schema` is the text of a schema file. `query` is a JSON object with "tables" (the target first), and
/// optionally "how", "on", "filter", "ordered" and "flat". Takes the `count` streams at `inputs`, one for
/// each of "tables".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_hierarchy_join(
    schema: *const c_char,
    query: *const c_char,
    inputs: *mut ArrowArrayStream,
    count: usize,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<ArrowArrayStream>>,
    control: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> kw_status {
    let list = check_list(inputs, count, "inputs");
    // SAFETY: the header's rules for lists and Arrow inputs. `check_list` has passed this many.
    let streams = (0..if list.is_ok() { count } else { 0 }).map(|index| unsafe { take(inputs.add(index)) });
    let streams: Vec<_> = streams.collect();
    produce_stream(out, control, || {
        list?;
        // SAFETY: the header's rules for text.
        let (schema, query) = unsafe { (text(schema, "schema")?, text(query, "query")?) };
        let (hierarchy, options) = (Hierarchy::from_toml(schema)?, kw_options::or_default(options));
        let query: HierarchyQuery =
            serde_json::from_str(query).map_err(|cause| Error::invalid(format!("`query`: {cause}")))?;
        let name = |index| query.tables.get(index).map_or("extra", String::as_str);
        let inputs =
            streams.into_iter().enumerate().map(|(index, stream)| options.named_input(stream, name(index)));
        hierarchy.join_listed(&query, &options.engine, inputs.collect::<Result<_, _>>()?)
    })
}
