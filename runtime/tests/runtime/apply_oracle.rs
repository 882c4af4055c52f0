//! `apply_if_changed` against random damage. It must succeed in place, and after it a forced dry-run apply must change nothing.

use fastrand::Rng;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
    core::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};
use watchkeep::{Cx, Informer, Key};
use watchkeep_testkit::{Check, Match, ensure_eq, eventually, parse_yaml};

use crate::{
    admission::mutate_with,
    support::{Running, World, context_of, manager_on, settings},
};

const EDITS: u64 = 40;

/// One run of the operator.
struct Operator {
    cx: Cx<ApiResource>,
    cache: Informer<DynamicObject>,
    _running: Running,
}

struct Case<'a> {
    world: &'a World,
    resource: ApiResource,
    api: Api<DynamicObject>,
    wanted: Value,
    key: Key,
}

impl<'a> Case<'a> {
    fn new(world: &'a World, mut wanted: Value) -> Check<Self> {
        wanted["metadata"]["namespace"] = json!(world.namespace);
        let object: DynamicObject = serde_json::from_value(wanted.clone())?;
        let kind = GroupVersionKind::try_from(object.types.as_ref().ok_or("no kind")?)?;
        let resource = ApiResource::from_gvk(&kind);
        let api = Api::namespaced_with(world.plane.client()?, &world.namespace, &resource);
        Ok(Self { world, resource, api, wanted, key: Key::of(&object) })
    }

    async fn start(&self) -> Check<Operator> {
        let manager = manager_on(self.world.access(), settings()).await?;
        let cache = manager.informers().dynamic(&self.resource).matching(self.world.here());
        let cache = cache.start();
        cache.synced().await;
        let (cx, _running) = context_of(manager).await;
        Ok(Operator { cx: cx.dynamic(self.resource.clone()), cache, _running })
    }

    /// Applies on a current cache, and returns the number of requests.
    async fn apply(&self, operator: &Operator) -> Check<usize> {
        let stored = self.api.get_opt(self.key.name()).await?;
        let version = stored.and_then(|stored| stored.metadata.resource_version);
        eventually("the cache is current", async || {
            let cached = operator.cache.get(&self.key)?;
            ensure_eq!(cached.and_then(|cached| cached.metadata.resource_version.clone()), version);
            Ok(())
        })
        .await;
        self.world.proxy.clear_seen();
        let wanted: DynamicObject = serde_json::from_value(self.wanted.clone())?;
        operator.cx.apply_if_changed(&wanted).await?;
        Ok(self.world.proxy.seen(Match::any()).len())
    }

    async fn dry_run(&self) -> kube::Result<DynamicObject> {
        let parameters = PatchParams::apply("test").force().dry_run();
        self.api.patch(self.key.name(), &parameters, &Patch::Apply(&self.wanted)).await
    }

    /// Another writer changes something at random. `None` if the server refuses that.
    async fn edit(&self, rng: &mut Rng) -> Check<Option<String>> {
        let mut object = json!(self.api.get(self.key.name()).await?);
        let mut places = Vec::new();
        pointers(&object, String::new(), &mut places);
        let place = rng.choice(places).ok_or("nothing to edit")?;
        let edit = format!("{} {place}", damage(rng, &mut object, &place));
        Ok(self.replace(object).await.then_some(edit))
    }

    /// Whether the server takes `object` from another writer.
    async fn replace(&self, object: Value) -> bool {
        let parameters = PostParams { field_manager: Some("other".into()), dry_run: false };
        let Ok(object) = serde_json::from_value(object) else { return false };
        self.api.replace(self.key.name(), &parameters, &object).await.is_ok()
    }

    async fn repair(&self, operator: &Operator, case: &str) -> Check {
        let uid = self.api.get(self.key.name()).await?.metadata.uid;
        self.apply(operator).await.map_err(|error| format!("{case}: {error}"))?;
        let stored = self.api.get(self.key.name()).await?;
        assert_eq!(stored.metadata.uid, uid, "{case}");
        assert_eq!(content(stored), content(self.dry_run().await?), "{case}");
        assert_eq!(self.apply(operator).await?, 0, "{case}: it has not converged");
        Ok(())
    }

    async fn start_afresh(&self) -> Check {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        self.api.patch(self.key.name(), &PatchParams::default(), &patch).await?;
        Ok(self.api.delete(self.key.name(), &Default::default()).await.map(drop)?)
    }

    async fn play(&self) -> Check<usize> {
        let (kind, mut operator, mut edits) = (&self.resource.kind, self.start().await?, 0);
        self.apply(&operator).await?;
        for seed in 0..EDITS {
            let Some(edit) = self.edit(&mut Rng::with_seed(seed)).await? else { continue };
            let case = format!("{kind}, seed {seed}: {edit}");
            edits += 1;
            // An edit must also be found by a process that has never seen the object.
            if seed % 2 == 0 {
                operator = self.start().await?;
            }
            self.repair(&operator, &case).await?;
        }
        self.start_afresh().await?;
        self.apply(&operator).await?;
        assert_eq!(self.apply(&self.start().await?).await?, 0, "{kind}: after a restart");
        Ok(edits)
    }
}

/// The object without the bookkeeping, which differs because the oracle's manifest has no mark.
fn content(mut object: DynamicObject) -> Value {
    let meta = &mut object.metadata;
    (meta.managed_fields, meta.generation) = (None, None);
    meta.annotations.get_or_insert_default().retain(|name, _| !name.starts_with("watchkeep/"));
    json!(object)
}

fn pointers(value: &Value, here: String, found: &mut Vec<String>) {
    let parts: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(k, v)| (k.replace('/', "~1"), v)).collect(),
        Value::Array(entries) => {
            entries.iter().enumerate().map(|(n, v)| (n.to_string(), v)).collect()
        }
        _ => Vec::new(),
    };
    for (name, part) in parts {
        let fixed = match &*here {
            "" => ["apiVersion", "kind", "status"].contains(&&*name),
            "/metadata" => !["labels", "annotations", "finalizers"].contains(&&*name),
            _ => false,
        };
        if !fixed {
            let place = format!("{here}/{name}");
            // Maps and lists are where the subtle edits are.
            let weight = if part.is_object() || part.is_array() { 2 } else { 1 };
            found.extend(vec![place.clone(); weight]);
            pointers(part, place, found);
        }
    }
}

fn remove(object: &mut Value, place: &str) {
    let (parent, name) = place.rsplit_once('/').unwrap();
    match object.pointer_mut(parent).unwrap() {
        Value::Array(entries) => drop(entries.remove(name.parse().unwrap())),
        fields => drop(fields.as_object_mut().unwrap().remove(&name.replace("~1", "/"))),
    }
}

fn damage(rng: &mut Rng, object: &mut Value, place: &str) -> &'static str {
    if rng.u8(..4) == 0 {
        remove(object, place);
        return "removed";
    }
    match object.pointer_mut(place).unwrap() {
        Value::Array(entries) if entries.len() > 1 && rng.bool() => {
            entries.reverse();
            "reversed"
        }
        Value::Array(entries) => {
            let mut copy = entries.first().cloned().unwrap_or(json!({}));
            let identity = ["name", "port", "containerPort"].map(|field| format!("/{field}"));
            for field in identity.iter().map(String::as_str).chain([""]).filter(|_| rng.u8(..5) > 0)
            {
                copy.pointer_mut(field).map(alter);
            }
            entries.insert(rng.usize(..=entries.len()), copy);
            "added to"
        }
        Value::Object(fields) => {
            let value = fields.values().next().cloned().unwrap_or(json!("1"));
            fields.insert(format!("added{}", rng.u8(..)), value);
            "added to"
        }
        scalar => {
            alter(scalar);
            "altered"
        }
    }
}

fn alter(scalar: &mut Value) {
    match scalar {
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(number) => *scalar = json!(number.as_i64().unwrap_or(0) + 1),
        // Valid as a name, a quantity and base64.
        Value::String(text) => *text = if text == "1234" { "5678" } else { "1234" }.into(),
        _ => {}
    }
}

async fn holds_for_every_manifest(world: &World) -> Check {
    for wanted in parse_yaml(include_str!("manifests.yaml"))? {
        let case = Case::new(world, wanted)?;
        let edits = case.play().await?;
        assert!(edits >= 5, "the server took only {edits} edits of the {}", case.resource.kind);
    }
    Ok(())
}

#[tokio::test]
async fn after_any_edit_and_an_apply_a_forced_dry_run_changes_nothing() -> Check {
    holds_for_every_manifest(&World::new().await?).await
}

/// The server never stored a zero value, so we still own it when what held it is gone.
#[tokio::test]
async fn whatever_another_writer_removes_is_restored_after_a_restart() -> Check {
    let (world, mut removals) = (World::new().await?, 0);
    for wanted in parse_yaml(include_str!("manifests.yaml"))? {
        let case = Case::new(&world, wanted)?;
        let (kind, mut places) = (&case.resource.kind, Vec::new());
        pointers(&case.wanted, String::new(), &mut places);
        places.dedup();
        case.apply(&case.start().await?).await?;
        for place in places {
            let mut object = json!(case.api.get(case.key.name()).await?);
            if object.pointer(&place).is_none() {
                continue;
            }
            remove(&mut object, &place);
            if case.replace(object).await {
                removals += 1;
                case.repair(&case.start().await?, &format!("{kind} without {place}")).await?;
            }
        }
    }
    assert!(removals >= 50, "the server took only {removals} removals");
    Ok(())
}

#[tokio::test]
async fn under_mutating_admission_too_a_forced_dry_run_changes_nothing() -> Check {
    fn add_once(list: &mut Value, entry: Value, identity: &str) {
        let mut entries = list.as_array().cloned().unwrap_or_default();
        if !entries.iter().any(|other| other[identity] == entry[identity]) {
            entries.push(entry);
        }
        *list = entries.into();
    }
    let world = World::new().await?;
    let _webhook = mutate_with(&world, |object| {
        if let Some(parts) = object.pointer_mut("/spec/parts") {
            add_once(parts, json!({"name": "injected"}), "name");
        }
        let Some(pod) = object.pointer_mut("/spec/template/spec") else { return };
        add_once(&mut pod["containers"], json!({"name": "proxy", "image": "proxy"}), "name");
        add_once(&mut pod["tolerations"], json!({"key": "injected", "operator": "Exists"}), "key");
        pod["nodeSelector"]["zone"] = json!("a");
        for container in pod["containers"].as_array_mut().into_iter().flatten() {
            let image = container["image"].as_str().unwrap_or_default();
            container["image"] = json!(format!("mirror/{}", image.trim_start_matches("mirror/")));
        }
    })
    .await?;
    holds_for_every_manifest(&world).await
}
