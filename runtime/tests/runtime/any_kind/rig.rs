//! A controller that applies the manifests that a test gives it.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use kube::core::DynamicObject;
use parking_lot::Mutex;
use serde_json::{Value, json};
use watchkeep::{Children, Controller, Cx, Manager, Next, Result, Step, Stepper};
use watchkeep_testkit::{Check, Kind, eventually};

use crate::support::{GADGET, Gadget, Running, World};

pub const FINALIZER: &str = "example.com/children";
pub const SECRET: Kind = ("v1", "Secret");
pub const NAMESPACE: Kind = ("v1", "Namespace");

type Body = Arc<dyn Fn(Cx, Arc<Gadget>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// A controller of Gadgets whose sync a test replaces as it goes. It is named after the namespace, so its watches are its own.
pub struct Rig {
    pub world: World,
    body: Arc<Mutex<Option<Body>>>,
    stepper: Option<Stepper>,
}

pub fn manifest(kind: Kind, name: &str, mut fields: Value) -> DynamicObject {
    (fields["apiVersion"], fields["kind"]) = (json!(kind.0), json!(kind.1));
    fields["metadata"]["name"] = json!(name);
    serde_json::from_value(fields).unwrap()
}

pub fn empty(kind: Kind, name: &str) -> DynamicObject {
    manifest(kind, name, json!({}))
}

pub fn by_label(cx: &Cx, owner: &Arc<Gadget>) -> Children {
    cx.children_of(owner).held_by_label(FINALIZER)
}

/// The writes of a sync that has succeeded.
pub fn writes(step: Step) -> Vec<String> {
    step.result.unwrap();
    step.writes.iter().map(ToString::to_string).collect()
}

impl Rig {
    pub async fn new(owners: &[&str]) -> Check<Self> {
        Self::in_world(World::new().await?, owners).await
    }

    pub async fn in_world(world: World, owners: &[&str]) -> Check<Self> {
        let mut rig = Self { world, body: Arc::default(), stepper: None };
        for owner in owners {
            let fields = json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {}});
            rig.world.create(GADGET, owner, fields).await?;
        }
        rig.restart(rig.world.manager().await?).await?;
        Ok(rig)
    }

    fn operator(&self, mut manager: Manager) -> Manager {
        let (gadgets, body) = (self.world.informer::<Gadget>(&manager), self.body.clone());
        let controller = Controller::named(&self.world.namespace).reconciles(&gadgets);
        manager.add(controller.sync(async move |key, cx| {
            let body = body.lock().clone();
            if let Some((gadget, body)) = gadgets.get(&key)?.zip(body) {
                body(cx, gadget).await?;
            }
            Ok(Next::Done)
        }));
        manager
    }

    pub async fn restart(&mut self, manager: Manager) -> Check {
        self.stepper = None;
        self.stepper = Some(self.operator(manager).stepped().await?);
        Ok(())
    }

    /// From now on, workers sync the owners.
    pub async fn run(&mut self) -> Check<Running> {
        self.stepper = None;
        Ok(Running::start(self.operator(self.world.manager().await?)))
    }

    pub fn set<F>(&self, body: impl Fn(Cx, Arc<Gadget>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        *self.body.lock() = Some(Arc::new(move |cx, owner| body(cx, owner).boxed()));
    }

    pub async fn sync<F>(
        &mut self,
        owner: &str,
        body: impl FnOnce(Cx, Arc<Gadget>) -> F + Clone + Send + Sync + 'static,
    ) -> Check<Step>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.set(move |cx, owner| body.clone()(cx, owner));
        let stepper = self.stepper.as_mut().ok_or("it is running")?;
        Ok(stepper.sync(&self.world.namespace, self.world.key(owner)).await?)
    }

    /// One sync that applies these manifests and prunes, or cleans up.
    pub async fn want(&mut self, owner: &str, manifests: &[DynamicObject]) -> Check<Step> {
        let manifests = manifests.to_vec();
        self.sync(owner, move |cx, owner| converge(cx, owner, manifests)).await
    }

    /// Discovery may show a new CRD a moment late.
    pub async fn eventually_has(&mut self, owner: &str, manifests: &[DynamicObject]) {
        eventually("the manifests are applied", async || {
            self.want(owner, manifests).await?.result.map_err(|error| error.to_string())?;
            Ok(())
        })
        .await;
    }

    pub async fn recorded(&self, owner: &str) -> Check<Value> {
        let owner = self.world.get(GADGET, owner).await?;
        let mut annotations = owner["metadata"]["annotations"].as_object().into_iter().flatten();
        let found = annotations.find(|(name, _)| name.starts_with("watchkeep/kinds-"));
        Ok(found.map(|(_, kinds)| kinds.clone()).unwrap_or_default())
    }
}

pub async fn converge(cx: Cx, owner: Arc<Gadget>, manifests: Vec<DynamicObject>) -> Result<()> {
    let children = by_label(&cx, &owner);
    if cx.with_clean_up(&owner, FINALIZER, children.clean_up()).await?.is_some() {
        children.apply_all(&manifests).await?;
        children.prune_all().await?;
    }
    Ok(())
}
