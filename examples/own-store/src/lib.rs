//! A small key-value store on plain `std::fs`. It knows nothing of the gate.

mod log;

pub use log::KvLog;
