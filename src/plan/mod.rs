//! What to join: options, their checks, and the plan that they give.

mod bind;
mod categories;
mod columns;
mod condition;
mod kind;
pub(crate) mod loose;
mod options;
mod plan;
mod resources;
mod settings;

pub(crate) use condition::Condition;
pub use kind::JoinKind;
pub(crate) use kind::{Keep, Policy};
pub use options::{Options, PairCondition, Stress};
pub(crate) use plan::{Logic, Pick, Plan, Recipe, Shape, Slot, Stored, unknowns};
pub(crate) use resources::Resources;
pub use settings::Settings;
