//! Starts to serve a program's webhooks, and to rotate their certificates.

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use prometheus::Registry;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    metrics::{self, RotationMetrics, ServerMetrics},
    naming::Naming,
    revision::Revision,
    rotation::Rotation,
    routes::{Traffic, router},
    set::Webhooks,
};
use crate::{
    Cluster, Settings, SetupError,
    flags::Address,
    lease::unfenced,
    manifests::Names,
    server::{Endpoint, Listener, WebhookReadiness},
};

/// What the probes need of running webhooks, and a token that fires after the stop, once their traffic has left or the
/// graceful shutdown timeout has passed.
pub(crate) type Serving = (WebhookReadiness, CancellationToken);

impl Webhooks {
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
        let Some(socket) = address.bind("--webhook-bind-address").await? else {
            if !self.is_empty() && !settings.dry_run {
                tracing::info!("the webhooks are turned off by --webhook-bind-address");
            }
            return Ok(None);
        };
        let readiness = WebhookReadiness {
            needs: self.admissions.iter().flat_map(|webhook| webhook.needs.clone()).collect(),
            converted: self.converters.iter().map(|converter| converter.kind.clone()).collect(),
            certificate: Default::default(),
            mismatch: Default::default(),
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
                naming: Naming::new(names, settings.webhook_configuration.as_deref())?,
                holders: self.holders(names),
                period: settings.webhook_ca_rotation,
                certificate: certificate.clone(),
                problem: readiness.certificate.clone(),
                mismatch: readiness.mismatch.clone(),
                metrics: RotationMetrics::register(registry)?,
            };
            let revision = Revision {
                name: settings.webhook_revision.clone(),
                has_been_ready: readiness.has_been_ready.clone(),
                was_noted: false,
            };
            rotation = Some(own.run(cluster.informers().clone(), revision));
        }

        let (metrics, traffic) = (ServerMetrics::register(registry)?, Traffic::default());
        let listener = Listener {
            endpoint: Endpoint::Webhooks,
            socket,
            tls: Some(certificate.acceptor()),
            handshake_errors: Some(metrics.handshake_errors.clone()),
        };
        let router = router(self.admissions, self.converters, metrics, &traffic);
        let (quiet, longest) = (settings.webhook_drain_period, settings.graceful_shutdown_timeout);
        let drained = CancellationToken::new();
        // A guard, so that a panic in this task does not hold the shutdown up.
        let draining = drained.clone().drop_guard();
        let task = async move {
            let drain = async {
                stop.cancelled().await;
                if timeout(longest, traffic.quiet_for(quiet.min(longest / 2))).await.is_err() {
                    tracing::warn!("gave up waiting for the webhooks' traffic to leave");
                }
                drop(draining);
            };
            tokio::join!(listener.serve(router, stop.clone()), OptionFuture::from(rotation), drain);
        };
        Ok(Some(((readiness, drained), task.boxed())))
    }
}
