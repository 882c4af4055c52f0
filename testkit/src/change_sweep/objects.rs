//! Keeps track of the objects of one trial, and does to them what a cluster's own controllers and a backup tool would.

use std::collections::{BTreeMap, BTreeSet};

use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, future::try_join_all};
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    ChangeSweep,
    state::{Role, State, name_of},
};
use crate::{
    ControlPlane, DEADLINE, Error, Request, Result,
    plane::{JSON, MERGE_PATCH, Rollout, optional},
};

/// The finalizers that kube-controller-manager removes.
const BUILT_IN_FINALIZERS: [&str; 4] =
    ["foregroundDeletion", "orphan", "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"];

pub(super) struct Objects<'a> {
    sweep: &'a ChangeSweep<'a>,
    plane: &'a ControlPlane,
    pub sample_path: String,
    /// By path, each that has existed in this trial.
    roles: BTreeMap<String, Role>,
    /// By path, those that exist, as last read or written.
    stored: BTreeMap<String, Value>,
    /// By UID, the namespace of each that has existed.
    seen: BTreeMap<String, Value>,
    /// By UID, the last final status that was written.
    finished: BTreeMap<String, Value>,
}

/// The next status of a child.
pub(super) struct Progress {
    path: String,
    status: Value,
    /// The child's name, if its Pods are not all new and ready until then.
    pub rolling: Option<String>,
}

fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn entries<'a>(object: &'a Value, list: &str) -> &'a [Value] {
    object["metadata"][list].as_array().map_or(&[], Vec::as_slice)
}

/// The path of the object that a write has addressed. `None` for a write that tells nothing of the sample.
fn written_path(request: &Request) -> Option<String> {
    let (path, query) = request.uri.split_once('?').unwrap_or((&request.uri, ""));
    let is_aside = ["events", "leases"].contains(&&*request.resource)
        || request.resource.ends_with("reviews")
        || query.contains("dryRun=");
    (request.is_write() && !is_aside).then(|| match (&*request.verb, &*request.subresource) {
        ("create", "") => format!("{path}/{}", request.name),
        (_, "") => path.into(),
        _ => path.rsplit_once('/').unwrap_or_default().0.into(),
    })
}

impl<'a> Objects<'a> {
    pub async fn new(sweep: &'a ChangeSweep<'a>) -> Result<Self> {
        let sample_path = sweep.plane().path_of(&sweep.sample).await?;
        Ok(Self {
            sweep,
            plane: sweep.plane(),
            roles: [(sample_path.clone(), Role::Sample)].into(),
            sample_path,
            stored: BTreeMap::new(),
            seen: BTreeMap::new(),
            finished: BTreeMap::new(),
        })
    }

    pub fn sample(&self) -> Option<&Value> {
        self.stored.get(&self.sample_path)
    }

    /// A child's path, and the child.
    pub fn child(&self, name: &str) -> Option<(String, Value)> {
        let mut children = self.children();
        let found = children.find(|(_, child)| name_of(child, self.sweep.namespace()) == name);
        found.map(|(path, child)| (path.clone(), child.clone()))
    }

    fn children(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.stored.iter().filter(|(path, _)| self.roles[*path] == Role::Child)
    }

    pub fn state(&self) -> State {
        let objects = self.stored.iter().map(|(path, object)| (self.roles[path], object));
        State::of(objects, self.sweep.namespace())
    }

    /// Takes each object that these requests have created for a child. Returns their writes to the trial's objects.
    pub async fn follow(&mut self, requests: Vec<Request>) -> Result<Vec<Request>> {
        let mut writes = Vec::new();
        for request in requests {
            let Some(path) = written_path(&request) else { continue };
            let is_creation = request.code == Some(201) && request.subresource.is_empty();
            if is_creation {
                for path in self.created(&path, &request).await? {
                    self.roles.entry(path).or_insert(Role::Child);
                }
            }
            if is_creation || self.roles.contains_key(&path) {
                writes.push(request);
            }
        }
        Ok(writes)
    }

    /// The audit log lacks a name that the server has generated.
    async fn created(&self, path: &str, request: &Request) -> Result<Vec<String>> {
        let Some(collection) = path.strip_suffix('/') else { return Ok(vec![path.into()]) };
        let since = request.received.as_second();
        let all = self.plane.list_metadata(collection).await?.items.into_iter();
        let new = all.map(|object| object.metadata).filter(|metadata| {
            let created = metadata.creation_timestamp.as_ref().map(|time| time.0.as_second());
            metadata.generate_name.is_some() && created >= Some(since)
        });
        Ok(new.filter_map(|metadata| Some(format!("{path}{}", metadata.name?))).collect())
    }

    pub async fn read(&mut self) -> Result<()> {
        let get = async |path: &String| -> Result<_> {
            let object = optional(self.plane.json(Method::GET, path, None).await)?;
            Ok(object.map(|object| (path.clone(), object)))
        };
        let found = try_join_all(self.roles.keys().map(get)).await?;
        self.stored = found.into_iter().flatten().collect();
        let namespace = |object: &Value| object["metadata"]["namespace"].clone();
        self.seen.extend(self.stored.values().map(|it| (uid_of(it).into(), namespace(it))));
        Ok(())
    }

    pub async fn create(&mut self, role: Role, object: &Value) -> Result<()> {
        let (path, stored) = (self.plane.path_of(object).await?, self.plane.create(object).await?);
        self.roles.insert(path.clone(), role);
        self.stored.insert(path, stored);
        Ok(())
    }

    /// Replaces an object, as `kubectl edit` does.
    pub async fn replace(&mut self, path: &str, object: &Value) -> Result<()> {
        let url = format!("{path}?fieldManager=change-sweep");
        let stored = self.plane.json(Method::PUT, &url, Some((JSON, object))).await?;
        self.stored.insert(path.into(), stored);
        Ok(())
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        let url = format!("{path}?propagationPolicy=Background");
        optional(self.plane.json::<Value>(Method::DELETE, &url, None).await).map(drop)
    }

    async fn patch(&self, path: &str, patch: Value) -> Result<()> {
        let patched = self.plane.json::<Value>(Method::PATCH, path, Some((MERGE_PATCH, &patch)));
        optional(patched.await).map(drop)
    }

    /// Deletes an object, finalizers or not.
    async fn remove(&self, path: &str, object: &Value) -> Result<()> {
        if object["apiVersion"] == "v1" && object["kind"] == "Namespace" {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            self.plane.remove_namespace(name).await?;
        } else {
            self.delete(path).await?;
        }
        match entries(object, "finalizers") {
            [] => Ok(()),
            _ => self.patch(path, json!({"metadata": {"finalizers": null}})).await,
        }
    }

    /// Leaves nothing for the next trial.
    pub async fn remove_all(&mut self) -> Result<()> {
        self.read().await?;
        // The spec may protect the object from deletion.
        if self.sample().is_some() && self.delete(&self.sample_path).await.is_err() {
            let mut sample = self.stored[&self.sample_path].clone();
            sample["spec"] = self.sweep.sample["spec"].clone();
            self.replace(&self.sample_path.clone(), &sample).await?;
        }
        try_join_all(self.stored.iter().map(|(path, object)| self.remove(path, object))).await?;
        Ok(())
    }

    /// Does what the garbage collector would, and tells whether that was anything.
    pub async fn collect_garbage(&self) -> Result<bool> {
        let alive = BTreeSet::from_iter(self.stored.values().map(uid_of));
        let mut has_acted = self.finalize().await?;
        for (path, child) in self.children() {
            let (namespace, owners) =
                (&child["metadata"]["namespace"], entries(child, "ownerReferences"));
            let is_gone = |owner: &Value| {
                let uid = owner["uid"].as_str().unwrap_or_default();
                match self.seen.get(uid) {
                    Some(place) if place.is_null() || place == namespace => !alive.contains(uid),
                    // It looks for an owner in the child's namespace, and gives up on a child that has none.
                    Some(_) => !namespace.is_null(),
                    None => false,
                }
            };
            if !is_terminating(child) && !owners.is_empty() && owners.iter().all(is_gone) {
                self.delete(path).await?;
                has_acted = true;
            }
        }
        Ok(has_acted)
    }

    /// Removes the finalizers that kube-controller-manager would, and tells whether there were any.
    pub async fn finalize(&self) -> Result<bool> {
        let mut has_acted = false;
        for (path, child) in self.children().filter(|(_, child)| is_terminating(child)) {
            let (built_in, others): (Vec<_>, Vec<_>) = (entries(child, "finalizers").iter())
                .partition(|name| BUILT_IN_FINALIZERS.iter().any(|built_in| *name == built_in));
            if !built_in.is_empty() {
                self.patch(path, json!({"metadata": {"finalizers": others}})).await?;
            } else if child["kind"] == "Namespace" && others.is_empty() {
                self.remove(path, child).await?;
            } else {
                continue;
            }
            has_acted = true;
        }
        Ok(has_acted)
    }

    /// The next status of each child that has not yet got its last.
    pub fn rollouts(&self) -> Vec<Progress> {
        let next = |(path, child): (&String, &Value)| {
            let name = name_of(child, self.sweep.namespace());
            let Rollout { begun, finished } = match self.sweep.statuses.get(child["kind"].as_str()?)
            {
                Some(status_of) => Rollout { begun: None, finished: status_of(child) },
                None => Rollout::of(child)?,
            };
            let has_status = self.finished.get(uid_of(child)) == Some(&finished);
            if has_status || is_terminating(child) {
                return None;
            }
            let rolling = (begun.is_some() && !self.sweep.is_kept(&name, "")).then_some(name);
            let is_unseen =
                child["status"]["observedGeneration"] != child["metadata"]["generation"];
            let status = begun.filter(|_| is_unseen).unwrap_or(finished);
            Some(Progress { path: path.clone(), status, rolling })
        };
        self.children().filter_map(next).collect()
    }

    pub async fn advance(&mut self, Progress { path, status, .. }: Progress) -> Result<()> {
        self.patch(&format!("{path}/status"), json!({"status": status})).await?;
        self.finished.insert(uid_of(&self.stored[&path]).into(), status);
        Ok(())
    }

    /// Deletes the sample and its children, and creates them again as Velero does.
    pub async fn restore(&mut self) -> Result<()> {
        let sample = self.stored.get_key_value(&self.sample_path).into_iter();
        let backup = sample.chain(self.children()).map(|(path, it)| (path.clone(), it.clone()));
        // Other objects cannot exist without these.
        let backup = Vec::from_iter(backup.filter(|(_, object)| {
            object["kind"] != "Namespace" && object["kind"] != "CustomResourceDefinition"
        }));
        for (path, object) in &backup {
            self.remove(path, object).await?;
        }
        for (path, mut object) in backup {
            let (uid, managers) =
                (json!(uid_of(&object)), object["metadata"]["managedFields"].take());
            if let Some(metadata) = object["metadata"].as_object_mut() {
                let restored =
                    ["name", "generateName", "namespace", "labels", "annotations", "finalizers"];
                metadata.retain(|name, _| restored.contains(&&**name));
            }
            object["status"].take();
            drop_fields(&mut object, &uid);
            self.create(self.roles[&path], &object).await?;
            self.patch(&path, json!({"metadata": {"managedFields": managers}})).await?;
        }
        Ok(())
    }

    /// The versions of the sample after `old`, up to the one that was last read.
    pub async fn history(&self, old: &Value) -> Result<Vec<Value>> {
        #[derive(Deserialize)]
        struct Event {
            object: Value,
        }
        let version =
            |object: &Value| object["metadata"]["resourceVersion"].as_str().map(String::from);
        let (Some(from), Some(to)) = (version(old), self.sample().and_then(version)) else {
            return Ok(Vec::new());
        };
        let (collection, name) = self.sample_path.rsplit_once('/').unwrap_or_default();
        let url = format!(
            "{collection}?watch=true&fieldSelector=metadata.name={name}&resourceVersion={from}"
        );
        let body = self.plane.open(&Method::GET, &url, JSON, None).await?.into_body();
        let bytes = body.into_data_stream().map_err(std::io::Error::other);
        let mut lines = std::pin::pin!(bytes.into_async_read().lines());
        let (mut versions, mut reached) = (Vec::new(), from);
        while reached != to {
            let line = timeout(DEADLINE, lines.next()).await.ok().flatten();
            let line = line.ok_or_else(|| Error::transport(&url, "it lacks the last version"))?;
            let line = line.map_err(|error| Error::transport(&url, error))?;
            let Event { object } =
                serde_json::from_str(&line).map_err(|error| Error::transport(&url, error))?;
            reached = version(&object).ok_or_else(|| Error::transport(&url, line))?;
            versions.push(object);
        }
        Ok(versions)
    }
}

/// A Job's selector and labels hold its own UID, and the server fills in the new one.
fn drop_fields(object: &mut Value, value: &Value) {
    if let Value::Object(fields) = object {
        fields.retain(|_, field| field != value && !field.is_null());
        fields.values_mut().for_each(|field| drop_fields(field, value));
    }
}
