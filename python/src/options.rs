//! Keyword arguments, which arrive as one JSON object.

use keyweld::ffi::Checks;
use keyweld::{Error, ErrorKind, Options, Result};
use serde_json::{Map, Value};

/// The engine's options, and how far to check the inputs.
pub fn parse(json: &str) -> Result<(Options, Checks)> {
    let refuse = |cause: String| Error::new(ErrorKind::Invalid, cause);
    let mut given: Map<String, Value> =
        serde_json::from_str(json).map_err(|cause| refuse(format!("bad option: {cause}")))?;
    let checks = match given.remove("validate") {
        Some(Value::Bool(true)) => Checks::Contents,
        Some(Value::Bool(false) | Value::Null) | None => Checks::Structure,
        Some(other) => return Err(refuse(format!("option validate: {other} is not True or False"))),
    };
    let set = given.iter().filter(|(_, value)| !value.is_null());
    if let Ok(options) = serde_json::from_value(set.map(|(name, value)| (name, value.clone())).collect()) {
        return Ok((options, checks));
    }
    // One at a time is slower, but names the option at fault.
    let mut options = Options::default();
    given.into_iter().try_for_each(|(name, value)| options.set(&name, value))?;
    Ok((options, checks))
}
