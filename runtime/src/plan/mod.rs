//! What an upgrade would do to a cluster. Made by the subcommand `plan`, or by [`Manager::plan`](crate::Manager::plan).

mod crds;
mod install;
mod reading;
mod report;
mod rights;
mod validation;
mod writes;

#[cfg(feature = "webhooks")]
pub(crate) use self::reading::{StoredObject, stored_objects};
pub use self::report::{Effect, Finding, Impact, Plan};
pub(crate) use self::{
    crds::compare_crd,
    install::{Release, compare_install},
    reading::{LONGEST_FILL, filled},
    report::Findings,
    writes::judge_writes,
};
