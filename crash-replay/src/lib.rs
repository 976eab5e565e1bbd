//! Crash-state replay.
