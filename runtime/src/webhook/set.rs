//! All the webhooks of one program, and their start.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use prometheus::Registry;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    Conversion, Webhook,
    configuration::{secret, service},
    conversion::Converter,
    metrics::{self, RotationMetrics, ServerMetrics},
    revision::Revision,
    rotation::Rotation,
    server::{Route, Server},
};
use crate::{
    Cluster, Settings, SetupError,
    election::unfenced,
    endpoints::WebhookReadiness,
    flags::{self, Address},
    manifests::workload::Names,
    tls::ServingCertificate,
};

#[derive(Default)]
pub(crate) struct Webhooks {
    pub(super) admissions: Vec<Webhook>,
    pub(super) converters: Vec<Converter>,
    /// From `--webhook-cert-dir`.
    pub given_certificate: Option<ServingCertificate>,
}

/// What the probes need of running webhooks, and a token that fires after the stop, once their traffic has left or the
/// graceful shutdown timeout has passed.
pub(crate) type Serving = (WebhookReadiness, CancellationToken);

pub(super) fn invalid(problem: String) -> SetupError {
    SetupError::Setting { flag: "webhooks", problem }
}

impl Webhooks {
    pub fn add_admission(&mut self, webhook: Webhook) {
        self.admissions.push(webhook);
    }

    pub fn add_conversion<Hub>(&mut self, conversion: Conversion<Hub>) {
        self.converters.push(conversion.converter);
    }

    pub fn take_schemas_from(&mut self, crds: &[CustomResourceDefinition]) {
        self.converters.iter_mut().for_each(|converter| converter.take_schemas_from(crds));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.admissions.is_empty() && self.converters.is_empty()
    }

    /// An answer of a webhook would take effect, so a dry run serves none.
    pub fn are_served(&self, settings: &Settings) -> bool {
        !self.is_empty() && !settings.dry_run && settings.webhook_bind_address != Address::Off
    }

    pub fn check(&self) -> Result<(), SetupError> {
        for Webhook { name, operations, .. } in &self.admissions {
            if flags::namespace(name).is_err() {
                return Err(invalid(format!(
                    "the name {name:?} is not at most 63 lower-case letters, digits and '-'"
                )));
            }
            if operations.is_empty() {
                return Err(invalid(format!("{name} is called on no operation")));
            }
        }
        for Converter { kind, versions } in &self.converters {
            if let Some(other) = versions.values().find(|version| !version.kind.same_objects(kind))
            {
                return Err(invalid(format!("{} is not a version of {kind}", other.kind)));
            }
        }
        let mut paths = self
            .admissions
            .iter()
            .map(Webhook::path)
            .chain(self.converters.iter().map(Converter::path));
        let mut seen = BTreeSet::new();
        paths
            .find(|path| !seen.insert(path.clone()))
            .map_or(Ok(()), |path| Err(invalid(format!("two have the path {path}"))))
    }

    /// Binds the port. The task serves, and rotates the certificates.
    pub async fn start(
        self,
        names: &Names,
        cluster: &Cluster,
        settings: &Settings,
        registry: &Registry,
        stop: CancellationToken,
    ) -> Result<Option<(Serving, BoxFuture<'static, ()>)>, SetupError> {
        self.check()?;
        let address =
            if self.are_served(settings) { settings.webhook_bind_address } else { Address::Off };
        let Some(listener) = address.bind("--webhook-bind-address").await? else {
            if !self.is_empty() && !settings.dry_run {
                tracing::info!("the webhooks are turned off by --webhook-bind-address");
            }
            return Ok(None);
        };
        tracing::info!(endpoint = "Webhooks", %address, "listening");
        let readiness = WebhookReadiness {
            needs: self.admissions.iter().flat_map(|webhook| webhook.needs.clone()).collect(),
            converted: self.converters.iter().map(|converter| converter.kind.clone()).collect(),
            certificate: Default::default(),
            degraded: metrics::degraded(registry)?,
            has_been_ready: Default::default(),
        };
        let (certificate, mut rotation) =
            (self.given_certificate.clone().unwrap_or_default(), None);
        if self.given_certificate.is_none() {
            names.check()?;
            *readiness.certificate.lock() = Some("no certificate yet".into());
            let own = Rotation {
                client: unfenced(cluster.0.client.clone()),
                secret: secret(names),
                service: service(names),
                holders: self.holders(names),
                period: settings.webhook_ca_rotation,
                certificate: certificate.clone(),
                problem: readiness.certificate.clone(),
                metrics: RotationMetrics::register(registry)?,
            };
            let revision = Revision {
                name: settings.webhook_revision.clone(),
                has_been_ready: readiness.has_been_ready.clone(),
                was_noted: false,
            };
            rotation = Some(own.run(cluster.informers().clone(), revision));
        }

        let server = Server::new(
            self.into_routes(),
            certificate.acceptor(),
            ServerMetrics::register(registry)?,
            stop.clone(),
        );
        let (quiet, longest) = (settings.webhook_drain_period, settings.graceful_shutdown_timeout);
        let drained = CancellationToken::new();
        // A guard, so that a panic in this task does not hold the shutdown up.
        let draining = drained.clone().drop_guard();
        let task = async move {
            let drain = async {
                stop.cancelled().await;
                if timeout(longest, server.quiet_for(quiet.min(longest / 2))).await.is_err() {
                    tracing::warn!("gave up waiting for the webhooks' traffic to leave");
                }
                drop(draining);
            };
            tokio::join!(server.serve(listener), OptionFuture::from(rotation), drain);
        };
        Ok(Some(((readiness, drained), task.boxed())))
    }

    fn into_routes(self) -> BTreeMap<String, Route> {
        let admissions = self
            .admissions
            .into_iter()
            .map(|webhook| (webhook.path(), Route::Admission(Box::new(webhook))));
        let conversions = self
            .converters
            .into_iter()
            .map(|converter| (converter.path(), Route::Conversion(Arc::new(converter))));
        admissions.chain(conversions).collect()
    }
}
