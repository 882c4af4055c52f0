//! Which kinds are the program's own, and which controllers keep their status.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::Manager;
use crate::{
    Runnable, SetupError,
    controller::KeepsStatus,
    status::{add_to_crd, required_field},
};

fn has_status(crd: &CustomResourceDefinition) -> bool {
    let mut subresources = crd.spec.versions.iter().flat_map(|version| &version.subresources);
    subresources.any(|subresources| subresources.status.is_some())
}

fn keepers<'a>(
    controllers: &'a [Runnable],
    crd: &CustomResourceDefinition,
) -> Vec<(&'a str, KeepsStatus)> {
    let name = crd.metadata.name.as_deref().filter(|_| has_status(crd)).unwrap_or_default();
    let all = controllers.iter().map(|it| (&*it.name, it.rights.keeps_status_of(name)));
    all.filter(|(_, keeps)| *keeps != KeepsStatus::No).collect()
}

impl Manager {
    /// Call it whenever a controller or a CRD has been added, as either may come first.
    pub(super) fn complete_crds(&mut self) {
        for crd in self.crds.iter_mut().filter(|crd| !keepers(&self.controllers, crd).is_empty()) {
            add_to_crd(crd);
        }
        let with_status = self.crds.iter().filter(|crd| has_status(crd));
        self.environment.own_statuses =
            with_status.filter_map(|crd| crd.metadata.name.clone()).collect();
    }

    pub(super) fn check_statuses(&self) -> Result<(), SetupError> {
        for crd in &self.crds {
            let keepers = keepers(&self.controllers, crd);
            let problem = match (&*keepers, required_field(crd)) {
                ([_, ..], Some(field)) => {
                    format!("status.{field} must be an `Option` or have `#[serde(default)]`")
                }
                ([(one, _), (other, _), ..], _)
                    if keepers.iter().any(|(_, keeps)| *keeps == KeepsStatus::ByDefault) =>
                {
                    format!(
                        "{one} and {other} would both keep its status: call `keeps_status(false)` on one, \
                         or `keeps_status(true)` on each if they serve different objects"
                    )
                }
                _ => continue,
            };
            let problem =
                format!("{}: {problem}", crd.metadata.name.as_deref().unwrap_or_default());
            return Err(SetupError::Setting { flag: "a CRD", problem });
        }
        Ok(())
    }
}
