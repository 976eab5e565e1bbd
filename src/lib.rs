//! A store and its gate.
