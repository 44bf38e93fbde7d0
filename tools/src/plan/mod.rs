//! From what the user typed to the columns that are decoded, the library's options and the output.

mod expression;
mod join;
mod output;
mod table;

pub use join::{JoinPlan, Wishes};
pub use table::{ColumnType, Table};
