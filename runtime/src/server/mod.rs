//! The HTTP server of every port, and the pages that it serves: metrics, probes and debug pages.

mod authorizer;
mod checks;
mod listener;
mod pages;
mod questions;
mod readiness;
pub(crate) mod tls;

pub(crate) use self::{
    authorizer::Authorizer,
    checks::Checks,
    listener::{Endpoint, Listener},
    pages::Pages,
};
#[cfg(feature = "webhooks")]
pub(crate) use self::{listener::SharedActivity, readiness::WebhookReadiness};
