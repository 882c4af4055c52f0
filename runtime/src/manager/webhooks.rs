//! A manager's webhooks.

use serde_json::{Value, json};

use super::{Manager, manifests::Additions};
use crate::{
    SetupError,
    manifests::{Names, workload::Port},
    webhook::{Conversion, Serving, Webhook, Webhooks},
};

impl Manager {
    /// Adds an admission webhook, which every replica serves. Its name must be unique in this manager.
    pub fn add_webhook(&mut self, webhook: Webhook) {
        self.webhooks.admissions.push(webhook);
    }

    /// Adds the conversion webhook of a CRD, which every replica serves. Pass that CRD to [`add_crd`](Self::add_crd).
    pub fn add_conversion<Hub>(&mut self, conversion: Conversion<Hub>) {
        self.webhooks.converters.push(conversion.converter);
    }

    /// Binds the webhooks' port, and adds their task.
    pub(super) async fn start_webhooks(&mut self) -> Result<Option<Serving>, SetupError> {
        self.webhooks.take_schemas_from(&self.crds);
        let (webhooks, cluster) = (std::mem::take(&mut self.webhooks), self.cluster().clone());
        let names = self.names(cluster.0.client.default_namespace());
        let (settings, stop) = (self.environment.settings.clone(), self.environment.stop.clone());
        let Some((serving, task)) =
            webhooks.start(&names, &cluster, &settings, &self.registry, stop).await?
        else {
            return Ok(None);
        };
        self.add_task(task);
        Ok(Some(serving))
    }

    /// The CRDs, with their conversions, and all else that the webhooks need.
    pub(super) fn webhook_manifests(
        &self,
        names: &Names,
    ) -> Result<(Vec<Value>, Additions), SetupError> {
        let (settings, webhooks) = (&self.pod_settings, &self.webhooks);
        let mut crds = Vec::from_iter(self.crds.iter().map(|crd| json!(crd)));
        if !webhooks.are_served(settings) {
            // A dry run must not unregister the webhooks of the operator beside it.
            let objects = match settings.dry_run {
                true => Vec::new(),
                false => Webhooks::default().manifests(names, &[]),
            };
            return Ok((crds, Additions { objects, ..Additions::default() }));
        }
        webhooks.check()?;
        let number =
            settings.webhook_bind_address.exposed_port().ok_or_else(|| SetupError::Setting {
                flag: "--webhook-bind-address",
                problem: "a Service needs a fixed port that is not on loopback".into(),
            })?;
        webhooks.configure_conversions(names, &self.crds, &mut crds)?;
        let has_own_certificates = settings.webhook_cert_dir.is_none();
        let mut objects = webhooks.manifests(names, &settings.namespaces);
        objects.extend(has_own_certificates.then(|| Webhooks::name_marker(names)));
        let additions = Additions {
            rules: if has_own_certificates { webhooks.rules(names) } else { Vec::new() },
            port: Some(Port {
                name: "webhooks",
                number,
                certificate: settings.webhook_cert_dir.clone(),
            }),
            objects,
        };
        Ok((crds, additions))
    }
}
