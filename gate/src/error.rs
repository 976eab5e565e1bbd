//! The error type that a store hands to the gate.

/// Any error. The gate only prints it, so `?` works on whatever a store returns.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error is any [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
