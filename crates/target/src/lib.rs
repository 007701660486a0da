//! Salt's targeting rules, free of I/O.
//!
//! A [`Target`] is a boolean expression over [`Term`]s. It gives the answer that a Salt 3008 master
//! gives, except that a target which Salt would log and answer with nothing is an [`Error`] here.

mod compound;
mod error;
mod glob;
mod grain;
mod limits;
mod nodegroup;
mod path;
mod pattern;
mod python;
mod regex;
mod subnet;
mod target;
mod term;
mod withheld;

pub use error::{Error, Runaway};
pub use glob::Glob;
pub use grain::{GrainTest, Lookup};
pub use nodegroup::{Nodegroups, read_nodegroups};
pub use path::{grain_at, grain_at_steps};
pub use pattern::Pattern;
pub use python::text as python_text;
pub use target::{Expr, Kind, Target};
pub use term::{IdTest, Term, Test};
pub use withheld::{Doubt, is_whole, withheld_part};

/// A host's grains.
pub type Grains = serde_json::Map<String, serde_json::Value>;
