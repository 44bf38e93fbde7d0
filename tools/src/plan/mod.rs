//! From what the user typed to the columns that are decoded, the library's options and the output.

mod hierarchy;
mod join;
mod output;
mod table;

pub use hierarchy::HierarchyPlan;
pub use join::{FileJoin, PlanOptions};
pub use output::OutputColumns;
pub use table::{ColumnType, InputTable};
