//! Millrace's runtime crate.
