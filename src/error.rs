//! The one error type.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow_schema::ArrowError;

use crate::Side;

/// The result of anything in Keyweld that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs. People read the [`Error`]'s message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad option, column name, type or expression. No row was read.
    Invalid,
    /// A call that the object's state does not allow.
    State,
    /// An input stream or a host's callback failed.
    Input,
    /// The rows are at fault: an overflow, a failed cast, a second match in a `single` join.
    Data,
    /// The join does not fit in its memory and may not spill.
    Memory,
    /// A spill file could not be written or read back.
    Spill,
    /// The join was cancelled.
    Cancelled,
    /// A fault in Keyweld.
    Internal,
}

/// The input value that an error is about, so that a file reader can find its line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadValue {
    /// The input that holds it.
    pub side: Side,
    /// Its column's name in that input.
    pub column: String,
    /// The value, as text.
    pub value: String,
}

/// An error with a message that names its cause.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    cause: Cause,
}

/// What code needs to know of an error beyond its kind.
#[derive(Debug)]
enum Cause {
    Other,
    BadValue(BadValue),
    /// A batch outgrew its offsets, dictionary codes or run ends. Fewer rows will fit.
    BatchTooLarge,
}

impl Error {
    /// An error of any kind, for inputs and callbacks to fail with.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), cause: Cause::Other }))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The input value at fault, where there is one.
    pub fn bad_value(&self) -> Option<&BadValue> {
        if let Cause::BadValue(bad_value) = &self.0.cause { Some(bad_value) } else { None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn state(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::State, message)
    }

    pub(crate) fn data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub(crate) fn about(bad_value: BadValue, message: String) -> Self {
        Self(Arc::new(Details { kind: ErrorKind::Data, message, cause: Cause::BadValue(bad_value) }))
    }

    pub(crate) fn batch_too_large() -> Self {
        let message = "a value overflows its column's offsets, dictionary codes or run ends".into();
        Self(Arc::new(Details { kind: ErrorKind::Data, message, cause: Cause::BatchTooLarge }))
    }

    pub(crate) fn is_batch_too_large(&self) -> bool {
        matches!(self.0.cause, Cause::BatchTooLarge)
    }

    #[cfg(not(all(feature = "sql", feature = "settings")))]
    pub(crate) fn missing_feature(option: &str, feature: &str) -> Self {
        Self::invalid(format!("option {option}: this Keyweld was built without the feature `{feature}`"))
    }

    /// What an input stream's failure becomes. An error of an upstream join stays as it is.
    pub(crate) fn from_input(side: Side, error: ArrowError) -> Self {
        Self::unwrapped(error)
            .unwrap_or_else(|other| Self::new(ErrorKind::Input, format!("the {side} input failed: {other}")))
    }

    pub(crate) fn unwrapped(error: ArrowError) -> Result<Self, ArrowError> {
        match error {
            ArrowError::ExternalError(inner) => {
                inner.downcast().map(|ours| *ours).map_err(ArrowError::ExternalError)
            }
            other => Err(other),
        }
    }

    fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::new(ErrorKind::Internal, format!("internal error: {text}"))
    }
}

/// Runs `work`, and turns a panic into an error so that none reaches a host.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|payload| Err(Error::from_panic(payload.as_ref())))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::unwrapped(error).unwrap_or_else(|other| Self::data(other.to_string()))
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}
