//! Webhooks, called by a real API server, with the rights and configurations of their manifests.

mod admission;
mod availability;
mod bad_requests;
mod certificates;
mod conversion;
mod edits;
mod migration;
mod mutations;
mod releases;
mod renaming;
mod rollout;
mod versions;

use std::{net::SocketAddr, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use watchkeep::{Manager, Settings, webhook::Webhook};
use watchkeep_testkit::{Check, Installation, Kind};

use crate::support::{GADGET, Gadget, Running, World, settings};

const NAME: &str = "shop";
const SECRET: Kind = ("v1", "Secret");
const CA_SECRET: &str = "shop-webhooks-ca";
const VALIDATING: Kind = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");

/// An operator that is installed in a namespace of its own, and confined to the world's.
struct Rig {
    world: World,
    /// Where the operator is installed.
    home: World,
    installation: Installation,
    tune: Box<dyn Fn(&mut Settings)>,
    wire: Box<dyn Fn(&mut Manager)>,
}

impl Rig {
    async fn new(wire: impl Fn(&mut Manager) + 'static) -> Check<Self> {
        Self::with(|_| {}, wire).await
    }

    /// For objects that are older than the webhooks.
    async fn over(world: &World, wire: impl Fn(&mut Manager) + 'static) -> Check<Self> {
        let namespace = world.namespace.clone();
        Self::with(move |settings| settings.namespaces = vec![namespace.clone()], wire).await
    }

    async fn with(
        tune: impl Fn(&mut Settings) + 'static,
        wire: impl Fn(&mut Manager) + 'static,
    ) -> Check<Self> {
        let (world, home) = (World::new().await?, World::new().await?);
        let namespace = world.namespace.clone();
        let tune = move |settings: &mut Settings| {
            settings.namespaces = vec![namespace.clone()];
            settings.webhook_drain_period = Duration::ZERO;
            tune(settings);
        };
        let mut settings = Settings::default();
        tune(&mut settings);
        let mut offline = Manager::builder(settings).name(NAME).build_offline()?;
        wire(&mut offline);
        let installation =
            world.plane.install_operator(&offline.manifests(&home.namespace, "image")?).await?;
        Ok(Self { world, home, installation, tune: Box::new(tune), wire: Box::new(wire) })
    }

    async fn replica_at(&self, address: SocketAddr) -> Check<Running> {
        let mut settings = settings();
        (self.tune)(&mut settings);
        settings.webhook_bind_address = address.into();
        let mut manager = Manager::builder(settings)
            .name(NAME)
            .config(self.installation.config())
            .build()
            .await?;
        (self.wire)(&mut manager);
        Ok(Running::start(manager))
    }

    async fn replica(&self) -> Check<Running> {
        self.replica_at(self.installation.webhook_addr()).await
    }

    /// The name of its webhook configurations.
    fn configuration(&self) -> String {
        format!("{NAME}.{}", self.home.namespace)
    }

    fn host(&self) -> String {
        format!("{NAME}-webhooks.{}.svc", self.home.namespace)
    }

    async fn stored(&self, key: &str) -> Check<String> {
        let secret = self.home.get(SECRET, CA_SECRET).await?;
        Ok(String::from_utf8(
            BASE64_STANDARD.decode(secret["data"][key].as_str().ok_or("no such key")?)?,
        )?)
    }

    async fn authorities(&self) -> Check<Value> {
        Ok(serde_json::from_str(&self.stored("authorities.json").await?)?)
    }

    async fn gadget(&self, name: &str, size: impl Into<Value>) -> Check<Value> {
        self.world.create(GADGET, name, json!({"spec": {"size": size.into()}})).await
    }

    /// Why a Gadget of this size is refused.
    async fn refusal(&self, size: impl Into<Value>) -> Check<String> {
        Ok(self.gadget("refused", size).await.err().ok_or("it was admitted")?.to_string())
    }
}

fn limit_size(manager: &mut Manager) {
    manager.add_webhook(Webhook::validating("size", async |gadget: Gadget, review| {
        if gadget.spec.size > 9 {
            review.refuse("spec.size", "must be under 10");
        }
        Ok(())
    }));
}
