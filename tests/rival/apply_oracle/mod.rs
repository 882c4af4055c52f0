//! Seeded runs that mix changes of a child's manifest with what people do to it. After each step the child must have
//! converged in place. `WATCHKEEP_TEST_SEEDS` sets how many runs each kind gets.

mod judge;
mod people;

use fastrand::Rng;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
    core::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;
use serde_json::{Value, from_value, json};
use watchkeep::{Controller, Key, Manager, Next, Query, Settings, Step, Stepper};
use watchkeep_testkit::{Check, ControlPlane, HttpProxy, Kind, Match, ensure, ensure_eq};

use self::people::{Edit, People};

const STEPS: usize = 24;
const OWNER: Kind = ("v1", "ServiceAccount");

#[derive(Deserialize)]
struct Script {
    manifest: Value,
    changes: Vec<Value>,
    immutable: Option<(Value, String)>,
    edits: Vec<Edit>,
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return *target = patch.clone() };
    for (name, value) in fields {
        merge(&mut target[name], value);
        target.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
    }
}

/// The operator's key is what it is to apply.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Order {
    manifest: Value,
    may_replace: bool,
}

impl std::fmt::Display for Order {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.manifest["kind"].fmt(f)
    }
}

struct Run<'a> {
    script: &'a Script,
    people: People<'a>,
    resource: ApiResource,
    api: Api<DynamicObject>,
    proxy: HttpProxy,
}

impl Run<'_> {
    fn kind(&self) -> Kind<'_> {
        (&self.resource.api_version, &self.resource.kind)
    }

    fn any_manifest(&self, rng: &mut Rng) -> Value {
        let mut manifest = self.script.manifest.clone();
        merge(
            &mut manifest,
            &json!({"metadata": {"namespace": self.people.namespace, "name": "web"}}),
        );
        self.script
            .changes
            .iter()
            .filter(|_| rng.bool())
            .for_each(|change| merge(&mut manifest, change));
        manifest
    }

    async fn start_operator(&self) -> Check<Stepper> {
        let config = self.people.plane.access().via(&self.proxy).config();
        let mut manager =
            Manager::builder(Settings::without_endpoints()).config(config).build().await?;
        let here = Query::all().namespace(self.people.namespace);
        let owners = manager.informers().of::<ServiceAccount>().matching(here.clone()).start();
        let children = manager.informers().dynamic(&self.resource).matching(here).start();
        let (resource, owner) = (self.resource.clone(), Key::new(self.people.namespace, "owner"));
        manager.add(Controller::keyed("c").reads(&owners).reads(&children).sync(
            async move |order: Order, cx| {
                let children = cx.children_of(&owners.get(&owner)?.ok_or("the owner is absent")?);
                let children =
                    if order.may_replace { children.replace_if_immutable() } else { children };
                children.apply_dynamic(&resource, &from_value(order.manifest)?).await?;
                Ok(Next::Done)
            },
        ));
        Ok(manager.stepped().await?)
    }

    /// A conflict with the controller manager's writes is retried, as a worker would.
    async fn sync(
        &self,
        operator: &mut Stepper,
        manifest: &Value,
        may_replace: bool,
    ) -> Check<Step> {
        for _ in 0..5 {
            let step =
                operator.sync("c", Order { manifest: manifest.clone(), may_replace }).await?;
            if !step.result.as_ref().is_err_and(watchkeep::Error::is_conflict) {
                return Ok(step);
            }
        }
        Err("each sync was a conflict".into())
    }

    async fn stored(&self) -> Check<Value> {
        Ok(json!(self.api.get("web").await?))
    }

    async fn fresh(&self, manifest: &Value) -> Check<Value> {
        let mut new: DynamicObject = from_value(manifest.clone())?;
        new.metadata.name = Some("fresh".into());
        let mut fresh =
            json!(self.api.create(&PostParams { dry_run: true, field_manager: None }, &new).await?);
        fresh["metadata"]["name"] = json!("web");
        Ok(fresh)
    }

    /// Syncs, and judges the result. `earlier` is the manifest before, if nobody has touched the child since its sync.
    async fn converge(
        &self,
        operator: &mut Stepper,
        manifest: &Value,
        earlier: Option<&Value>,
    ) -> Check {
        let before = self.stored().await?;
        self.sync(operator, manifest, true).await?.result.map_err(|error| error.to_string())?;
        let (stored, mut fresh) = (self.stored().await?, self.fresh(manifest).await?);
        ensure_eq!(stored["metadata"]["uid"], before["metadata"]["uid"]);
        let owner =
            self.people.plane.get(OWNER, &format!("{}/owner", self.people.namespace)).await?;
        ensure_eq!(
            stored["metadata"]["ownerReferences"][0]["uid"],
            owner.ok_or("no owner")?["metadata"]["uid"]
        );
        ensure_eq!(judge::additions(&stored, ""), judge::additions(&before, ""));
        judge::has_our_fields(manifest, &fresh, &stored)?;
        if manifest["spec"]["replicas"].is_null() && !before["spec"]["replicas"].is_null() {
            ensure_eq!(stored["spec"]["replicas"], before["spec"]["replicas"]);
            fresh["spec"]["replicas"] = before["spec"]["replicas"].clone();
        }
        earlier.map_or(Ok(()), |earlier| {
            judge::lacks_dropped_fields(earlier, manifest, &fresh, &stored)
        })?;

        // This finds what others have added to a value that is ours as a whole.
        let forced = PatchParams::apply("oracle").force().dry_run();
        let applied = json!(self.api.patch("web", &forced, &Patch::Apply(manifest)).await?);
        for section in manifest
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys())
            .filter(|name| *name != "metadata")
        {
            ensure_eq!(applied[section], stored[section]);
        }
        self.costs_no_request(operator, manifest).await
    }

    async fn costs_no_request(&self, operator: &mut Stepper, manifest: &Value) -> Check {
        self.proxy.clear_seen();
        self.sync(operator, manifest, true).await?.result.map_err(|error| error.to_string())?;
        // The stepper lists, to see that the caches have caught up.
        let count = |requests: Match| self.proxy.seen(requests).len();
        ensure_eq!(
            [Match::any().writes(), Match::path("/web"), Match::path("/owner")].map(count),
            [0; 3]
        );
        Ok(())
    }

    async fn is_refused(
        &self,
        operator: &mut Stepper,
        manifest: &Value,
        (change, field): &(Value, String),
    ) -> Check {
        let any_client =
            self.api.patch("web", &PatchParams::default().dry_run(), &Patch::Merge(change)).await;
        ensure!(any_client.is_err(), "the server takes {change}");
        let (mut changed, uid) = (manifest.clone(), self.stored().await?["metadata"]["uid"].take());
        merge(&mut changed, change);
        let refusal =
            self.sync(operator, &changed, false).await?.result.err().ok_or("it was not refused")?;
        ensure!(refusal.to_string().contains(&format!("at {field}")), "{refusal}");
        ensure_eq!(self.stored().await?["metadata"]["uid"], uid);
        Ok(())
    }

    /// Returns how many of people's edits the server took.
    async fn play(&self, rng: &mut Rng, story: &mut Vec<String>) -> Check<usize> {
        let (people, mut edits) = (&self.people, 0);
        let owner = json!({"apiVersion": OWNER.0, "kind": OWNER.1, "metadata": {"namespace": people.namespace, "name": "owner"}});
        people.plane.create(&owner).await?;
        let (mut manifest, mut operator) = (self.any_manifest(rng), self.start_operator().await?);
        self.sync(&mut operator, &manifest, true)
            .await?
            .result
            .map_err(|error| error.to_string())?;
        for _ in 0..STEPS {
            let (earlier, choice) = (manifest.clone(), rng.u8(..12));
            match choice {
                0..3 => {}
                3 => {
                    story.push("restore".into());
                    people
                        .back_up_and_restore(&[(OWNER, "owner"), (self.kind(), "web")], rng.bool())
                        .await?;
                }
                4 => {
                    edits += tell(
                        story,
                        "replace",
                        people.kubectl(&["replace", "--filename=-"], &manifest).await?,
                    )
                }
                5 => {
                    let theirs = self.any_manifest(rng);
                    edits += tell(
                        story,
                        format!("apply {theirs}"),
                        people.kubectl(&["apply", "--filename=-"], &theirs).await?,
                    );
                }
                _ => {
                    let label =
                        Edit::Command(["label", "--overwrite", "theirs=1"].map(Into::into).into());
                    for _ in 0..rng.u8(1..3) {
                        let edit = self
                            .script
                            .edits
                            .get(rng.usize(..=self.script.edits.len()))
                            .unwrap_or(&label);
                        edits +=
                            tell(story, format!("{edit:?}"), people.edit(self.kind(), edit).await?);
                    }
                }
            }
            if choice < 3 || rng.u8(..4) == 0 {
                manifest = self.any_manifest(rng);
                story.push(format!("manifest {manifest}"));
            }
            if rng.u8(..3) == 0 {
                story.push("restart".into());
                operator = self.start_operator().await?;
            }
            story.push("sync".into());
            self.converge(&mut operator, &manifest, (choice < 3).then_some(&earlier)).await?;
        }
        if let Some(immutable) = &self.script.immutable {
            self.is_refused(&mut operator, &manifest, immutable).await?;
            self.converge(&mut operator, &manifest, None).await?;
        }
        self.costs_no_request(&mut self.start_operator().await?, &manifest).await?;
        Ok(edits)
    }
}

fn tell(story: &mut Vec<String>, edit: impl Into<String>, was_taken: bool) -> usize {
    story.extend(was_taken.then(|| edit.into()));
    was_taken.into()
}

async fn run(plane: &ControlPlane, cache: &std::path::Path, script: &Script, seed: u64) -> Check {
    let (namespace, sample) = (
        plane.fresh_namespace().await?,
        from_value::<kube::core::TypeMeta>(script.manifest.clone())?,
    );
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(&sample)?);
    let people = People {
        plane,
        namespace: &namespace,
        kubeconfig: plane.access().kubeconfig_file()?,
        cache,
    };
    let api = Api::namespaced_with(plane.client()?, &namespace, &resource);
    let (run, mut story) =
        (Run { script, people, resource, api, proxy: HttpProxy::start(plane).await? }, Vec::new());
    let outcome = run.play(&mut Rng::with_seed(seed), &mut story).await;
    let latest = story[story.len().saturating_sub(8)..].join("\n  ");
    let edits = outcome
        .map_err(|error| format!("{}, seed {seed}: {error}\nafter:\n  {latest}", sample.kind))?;
    ensure!(edits >= 5, "the server took only {edits} edits of the {}", sample.kind);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_converges_in_place_through_changes_edits_and_restores() -> Check {
    let (plane, cache) = (ControlPlane::start().await?, tempfile::tempdir()?);
    plane.install_crds(include_str!("store.yaml")).await?;
    let _controllers = plane.start_controller_manager().await?;
    let scripts: Vec<Script> = serde_saphyr::from_str(include_str!("kinds.yaml"))?;
    let seeds =
        std::env::var("WATCHKEEP_TEST_SEEDS").map_or(Ok(1), |count| count.parse::<u64>())?;
    let runs = (0..seeds).flat_map(|round| scripts.iter().zip(100 * round..));
    let outcomes = stream::iter(runs)
        .map(|(script, seed)| run(&plane, cache.path(), script, seed))
        .buffer_unordered(4);
    let failures = Vec::from_iter(
        outcomes
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .filter_map(|outcome| Some(outcome.err()?.to_string())),
    );
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}
