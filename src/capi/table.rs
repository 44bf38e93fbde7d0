//! The handle of a table, which a host may have built itself or from a stream.

use super::boundary::free;
use super::build::InputFormat;
use crate::operator::Table;

/// A sealed hash table. Any threads may use it at once. Probes keep it alive after it is freed.
pub struct kw_table {
    pub(super) table: Table,
    /// `None` for a reusable table, whose probes each bring their own.
    pub(super) probe_format: Option<InputFormat>,
}

/// Frees the handle. The table goes once no build, probe or cache holds it.
#[unsafe(no_mangle)]
pub extern "C" fn kw_table_free(table: Option<Box<kw_table>>) {
    free(table);
}
