//! Validating, mutating and conversion webhooks. Needs the cargo feature `webhooks`.
//!
//! Every replica serves them, leader or not. By default the program makes and rotates their certificates itself,
//! and its `manifests` subcommand prints their configurations.
//!
//! ```no_run
//! use k8s_openapi::api::apps::v1::Deployment;
//! use watchkeep::webhook::Webhook;
//!
//! # fn example(mut manager: watchkeep::Manager) {
//! manager.add_webhook(Webhook::validating("replicas", async |deployment: Deployment, review| {
//!     match deployment.spec.and_then(|spec| spec.replicas) {
//!         Some(1) => review.warn("one replica is down during each drain"),
//!         Some(100..) => review.refuse("spec.replicas", "must be under 100"),
//!         _ => {}
//!     }
//!     Ok(())
//! }));
//! # }
//! ```

mod admission;
mod authorities;
mod builder;
mod bundles;
mod configuration;
mod conversion;
mod failure;
mod memory;
mod metrics;
mod naming;
mod partial;
mod request;
mod review;
mod revision;
mod rotation;
mod routes;
mod set;
mod start;
mod stored;
mod update;

pub use self::{
    builder::Webhook,
    conversion::Conversion,
    review::{Operation, Review},
};
pub(crate) use self::{set::Webhooks, start::Serving};
