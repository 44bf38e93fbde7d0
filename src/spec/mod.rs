//! What to join: options, their checks, and the plan that they give.

mod kind;
pub(crate) mod loose;
mod options;
mod settings;

pub use kind::JoinKind;
pub use options::{Options, PairCondition, Stress};
pub use settings::Settings;
