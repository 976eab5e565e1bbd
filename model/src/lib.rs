//! Reference merge models.
