//! What to join: options, their checks, and the plan that they give.

mod bind;
mod categories;
mod columns;
mod condition;
mod join_plan;
mod kind;
#[cfg(feature = "serde")]
pub(crate) mod option_values;
mod options;
mod resources;
mod settings;

pub(crate) use condition::{Condition, RowPredicate};
pub(crate) use join_plan::{
    ColumnRef, JoinPlan, JoinSpec, JoinedColumns, NullLogic, OutputColumn, Projection, null_keys,
};
pub use kind::JoinKind;
pub(crate) use kind::{Keep, Policy};
pub use options::{Options, PairCondition};
pub(crate) use resources::Resources;
pub use settings::Settings;
