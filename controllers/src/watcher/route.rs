//! From a Watcher and its Gateways to its VirtualService. No I/O.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde_json::{Value, json};
use watchkeep::{Key, Selector, informer::SelectorError};

use super::{
    claim,
    flags::Flags,
    prefix,
    types::{Gateway, OWNED_BY, ServiceInfo, VirtualService, Watcher},
};

const MANAGED_BY: &str = "operator.kyma-project.io/managed-by";

/// Why a Watcher can have no route. The texts go into Events.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("invalid watcher: label {MANAGED_BY} is missing or empty")]
    NoManager,
    #[error("invalid watcher: spec.manager {0:?} is not a valid label value")]
    Manager(String),
    #[error("invalid watcher: spec.serviceInfo.{0} is empty")]
    Empty(&'static str),
    #[error("invalid watcher: spec.serviceInfo.port {0} is outside 1-65535")]
    Port(i64),
    #[error("error converting label selector: {0}")]
    Selector(#[source] SelectorError),
    #[error("can't find matching Istio Gateway. Label selector: \"{0}\"")]
    NoGateway(Selector),
    #[error("for gateway {0}: can't find Istio Gateway servers hosts")]
    NoHosts(Key),
    #[error("virtual service {service} belongs to watcher {owner}")]
    Foreign { service: Key, owner: Key },
    #[error(
        "virtual service {service} is not this watcher's route; delete it, or annotate it {OWNED_BY}={watcher}"
    )]
    Occupied { service: Key, watcher: Key },
    #[error("cannot decode virtualservices.networking.istio.io \"{0}\": spec: {1}")]
    Undecodable(Key, #[source] serde_json::Error),
}

/// What a valid Watcher asks for.
pub struct Route<'a> {
    watcher: &'a Watcher,
    flags: &'a Flags,
    manager: &'a str,
    /// The Gateways to attach it to.
    pub selector: Selector,
}

/// Where a Watcher's VirtualService lives, valid or not.
pub fn location(watcher: &Key, flags: &Flags) -> Key {
    match flags.virtual_service_namespace.as_deref() {
        None => watcher.clone(),
        Some(namespace) => Key::new(namespace, watcher.name()),
    }
}

/// The manager that a Watcher names, valid or not.
pub fn manager(watcher: &Watcher) -> Option<&str> {
    let named = [watcher.spec.manager.as_ref(), watcher.labels().get(MANAGED_BY)];
    named.into_iter().flatten().map(String::as_str).find(|name| !name.is_empty())
}

fn spec_of(service: &VirtualService) -> Result<Value, Problem> {
    service.spec().map_err(|cause| Problem::Undecodable(Key::of(service), cause))
}

impl<'a> Route<'a> {
    pub fn of(watcher: &'a Watcher, flags: &'a Flags) -> Result<Self, Problem> {
        let manager = manager(watcher).ok_or(Problem::NoManager)?;
        // It becomes one segment of a path.
        if !Selector::is_label_value(manager) {
            return Err(Problem::Manager(manager.into()));
        }
        match &watcher.spec.service_info {
            service if service.name.is_empty() => Err(Problem::Empty("name")),
            service if service.namespace.is_empty() => Err(Problem::Empty("namespace")),
            service if !(1..=65535).contains(&service.port) => Err(Problem::Port(service.port)),
            _ => {
                let selector = watcher.selector().map_err(Problem::Selector)?;
                Ok(Self { watcher, flags, manager, selector })
            }
        }
    }

    /// The VirtualService as it should be, given the selected Gateways and what is stored now, and the version in
    /// its prefix.
    pub fn virtual_service(
        &self,
        gateways: &[Arc<Gateway>],
        stored: Option<&VirtualService>,
    ) -> Result<(VirtualService, String), Problem> {
        let stored_spec = &stored.map(spec_of).transpose()?.unwrap_or_default();
        let chosen = self.flags.watcher_route_version.as_deref();
        let version = prefix::version(chosen, self.manager, stored_spec, &self.watcher.metadata);
        let spec = self.spec(gateways, &format!("/{version}/{}/event", self.manager))?;
        stored.map(|stored| self.claim(stored, stored_spec)).transpose()?;
        let mut metadata = stored.map(|stored| stored.metadata.clone()).unwrap_or_default();
        self.mark_as_ours(&mut metadata);
        Ok((VirtualService::new(metadata, &spec), version.into()))
    }

    fn claim(&self, stored: &VirtualService, spec: &Value) -> Result<(), Problem> {
        let (service, watcher) = (Key::of(stored), Key::of(self.watcher));
        match claim::owner(&stored.metadata, spec, &watcher, Some(self.manager)) {
            Some(owner) if owner == watcher => Ok(()),
            Some(owner) => Err(Problem::Foreign { service, owner }),
            None => Err(Problem::Occupied { service, watcher }),
        }
    }

    fn spec(&self, gateways: &[Arc<Gateway>], prefix: &str) -> Result<Value, Problem> {
        if gateways.is_empty() {
            return Err(Problem::NoGateway(self.selector.clone()));
        }
        let mut gateways = Vec::from_iter(gateways.iter().map(Arc::as_ref));
        let printed = |gateway: &&Gateway| Key::of(*gateway).to_string();
        gateways.sort_by_cached_key(printed);
        let hosts =
            if self.flags.enable_watcher_local_testing { vec!["*"] } else { hosts(&gateways)? };
        let ServiceInfo { name, namespace, port } = &self.watcher.spec.service_info;
        Ok(json!({
            "gateways": Vec::from_iter(gateways.iter().map(printed)),
            "hosts": hosts,
            "http": [{
                "name": Key::of(self.watcher).to_string(),
                "match": [{"uri": {"prefix": prefix}}],
                "route": [{"destination": {
                    "host": format!("{name}.{namespace}.svc.cluster.local"),
                    "port": {"number": port},
                }}],
            }],
        }))
    }

    fn mark_as_ours(&self, service: &mut ObjectMeta) {
        let watcher = Key::of(self.watcher);
        let at = location(&watcher, self.flags);
        service.name = Some(at.name().into());
        service.namespace = at.namespace().map(Into::into);
        service.annotations.get_or_insert_default().insert(OWNED_BY.into(), watcher.to_string());

        if let Some(ours) = self.watcher.owner_ref(&()).filter(|_| at == watcher) {
            // A reference left by an earlier Watcher of this name has another UID.
            let same =
                |other: &&mut OwnerReference| other.kind == ours.kind && other.name == ours.name;
            let owners = service.owner_references.get_or_insert_default();
            match owners.iter_mut().find(same) {
                Some(present) => present.uid = ours.uid,
                None => owners.push(ours),
            }
        }
    }
}

/// Each host once, where it first occurs.
fn hosts<'a>(gateways: &[&'a Gateway]) -> Result<Vec<&'a str>, Problem> {
    if let Some(bare) = gateways.iter().find(|gateway| gateway.hosts().next().is_none()) {
        return Err(Problem::NoHosts(Key::of(*bare)));
    }
    let mut seen = HashSet::new();
    let all = gateways.iter().flat_map(|gateway| gateway.hosts());
    Ok(all.filter(|host| seen.insert(*host)).collect())
}

#[cfg(test)]
mod tests;
