//! The rights that a program needs, and the YAML that installs it.
//!
//! Informers, controllers, election and webhooks imply most rights. Declare the rest as [`Rule`]s, with
//! [`Controller::needs`](crate::Controller::needs) or [`Manager::needs`](crate::Manager::needs).

pub(crate) mod chart;
pub(crate) mod monitoring;
mod names;
mod role;
mod rule;
pub(crate) mod workload;
mod yaml;

#[cfg(feature = "webhooks")]
pub(crate) use self::yaml::without_nulls;
pub(crate) use self::{
    names::{CA_SECRET_SUFFIX, NAME_LABEL, Names},
    yaml::to_yaml,
};
pub use self::{
    role::Role,
    rule::{Rule, Verb},
};
