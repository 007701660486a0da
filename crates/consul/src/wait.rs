//! Blocking queries.
