//! The plan node, and the streams that drive Keyweld's operator for it.

mod condition;
mod exec;
mod float_keys;
mod input_pool;
mod memory;
mod metrics;
mod properties;
mod scan_filter;
mod sides;
mod stream;
mod table;
mod translation;

use datafusion::error::DataFusionError;
use keyweld::ErrorKind;

pub use exec::KeyweldJoinExec;
pub use properties::JoinGuarantees;

fn host_error(error: keyweld::Error) -> DataFusionError {
    match error.kind() {
        ErrorKind::Memory => DataFusionError::ResourcesExhausted(error.to_string()),
        _ => DataFusionError::External(Box::new(error)),
    }
}
