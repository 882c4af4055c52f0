//! All the webhooks of one program.

use std::{collections::BTreeSet, slice, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::{builder::Webhook, conversion::Converter};
use crate::{
    Settings, SetupError,
    crd::Convert,
    flags::{self, Address},
    server::tls::ServingCertificate,
};

#[derive(Default)]
pub(crate) struct Webhooks {
    pub admissions: Vec<Webhook>,
    pub converters: Vec<Converter>,
    /// From `--webhook-cert-dir`.
    pub given_certificate: Option<ServingCertificate>,
}

pub(super) fn invalid(problem: String) -> SetupError {
    SetupError::Setting { flag: "webhooks", problem }
}

impl Webhooks {
    pub fn take_schemas_from(&mut self, crds: &[CustomResourceDefinition]) {
        self.converters.iter_mut().for_each(|converter| converter.take_schemas_from(crds));
    }

    pub fn conversion_of(&self, crd: &CustomResourceDefinition) -> Option<Convert> {
        let is_its = |it: &&Converter| Some(it.kind.to_string()) == crd.metadata.name;
        let mut converter = self.converters.iter().find(is_its)?.clone();
        converter.take_schemas_from(slice::from_ref(crd));
        Some(Arc::new(move |object, api_version| converter.convert_here(object, api_version)))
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
}
