//! What a release's CRD would do to the objects that are stored.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use watchkeep_client::{Call, CallVerb, Client, Key, Kind, Query};

use super::{
    Effect, Findings,
    reading::{StoredObject, stored_objects},
    validation::{Validator, Violation},
};
use crate::{
    Result,
    crd::{self, Crd, schema},
};

pub(crate) async fn compare_crd(
    client: &Client,
    ours: &Crd,
    findings: &mut Findings,
) -> Result<()> {
    let new = &as_the_server_takes(client, ours, findings).await;
    let Some(live) = &crd::read(client, ours.name()).await? else {
        findings.add(Effect::Create, ours.name(), "the CRD");
        return Ok(());
    };
    describe_changes(live, new, findings);
    let (name, storage) = (ours.name(), new.storage_version());
    for version in live.versions() {
        let (is_stored, is_served) =
            (live.stored_versions().any(|it| it == version), live.serves(version));
        let is_lost = !new.serves(version) && (is_served || new.schema(version).is_null());
        let is_converted = is_stored && version != storage && new.serves(version);
        let is_changed = new.serves(version) && live.schema(version) != new.schema(version);
        if is_lost && is_stored {
            let detail = format!("{version} is in storedVersions, and would no longer be served");
            findings.add(Effect::VersionLoss, name, detail);
        }
        if is_lost && new.schema(version).is_null() {
            find_owners_in(client, live, version, findings).await?;
        }
        if !is_served || !(is_converted || is_changed) {
            continue;
        }
        let objects = stored_objects(client, &live.kind(version), &Query::all()).await?;
        let comparison = Comparison { client, live, new, version, objects: &objects };
        if is_changed {
            comparison.check_schema(findings).await?;
        }
        if is_converted {
            comparison.check_conversion(findings).await?;
        }
    }
    Ok(())
}

/// The CRD with the server's defaults, from a dry run of its apply.
async fn as_the_server_takes(client: &Client, ours: &Crd, findings: &mut Findings) -> Crd {
    let (kind, key) = (Kind::of::<CustomResourceDefinition>(&()), Key::named(ours.name()));
    let manifest = json!(ours.definition);
    let mut apply = Call::new(&kind, &key, CallVerb::Apply(&manifest, "watchkeep-plan"));
    apply.dry_run = true;
    match client.call(apply).await.and_then(|reply| reply.whole()) {
        Ok(taken) => Crd::new(taken, None).converted_like(ours),
        Err(error) => {
            let effect =
                if error.code() == Some(422) { Effect::CrdRefusal } else { Effect::Unjudged };
            findings.add(effect, ours.name(), error);
            ours.clone()
        }
    }
}

fn describe_changes(live: &Crd, new: &Crd, findings: &mut Findings) {
    let mut changes = Vec::new();
    for version in BTreeSet::from_iter(live.versions().chain(new.versions())) {
        let [old, wanted] = [live, new]
            .map(|crd| crd.definition.spec.versions.iter().find(|it| it.name == version));
        let (Some(old), Some(wanted)) = (old, wanted) else {
            changes
                .push(format!("{version} is {}", if old.is_none() { "added" } else { "removed" }));
            continue;
        };
        let has_status = |it| !json!(it)["status"].is_null();
        let others = |it| {
            ["additionalPrinterColumns", "selectableFields", "deprecated"]
                .map(|name| json!(it)[name].take())
        };
        let differences = [
            (old.schema != wanted.schema, "has another schema"),
            (old.served && !wanted.served, "is no longer served"),
            (!old.served && wanted.served, "is served"),
            (!old.storage && wanted.storage, "becomes the storage version"),
            (
                has_status(&old.subresources) != has_status(&wanted.subresources),
                "gains or loses its status subresource",
            ),
            (others(old) != others(wanted), "has other columns, selectable fields or deprecation"),
        ];
        changes.extend(
            differences.iter().filter(|(is, _)| *is).map(|(_, what)| format!("{version} {what}")),
        );
    }
    if live.schema(new.storage_version()).is_null() {
        changes.push(format!("{} becomes the storage version", new.storage_version()));
    }
    if !changes.is_empty() {
        findings.add(Effect::Update, new.name(), changes.join("; "));
    }
}

/// An apply to such an object fails once the CRD lacks the version.
async fn find_owners_in(
    client: &Client,
    live: &Crd,
    version: &str,
    findings: &mut Findings,
) -> Result<()> {
    let served =
        [live.storage_version()].into_iter().chain(live.versions()).find(|it| live.serves(it));
    let mut kind = live.kind(served.unwrap_or(version));
    kind.metadata_only = true;
    for object in stored_objects(client, &kind, &Query::all()).await? {
        let entries = object.json()?["metadata"]["managedFields"].take();
        let entries = entries.as_array().into_iter().flatten();
        for entry in entries.filter(|entry| entry["apiVersion"] == live.api_version(version)) {
            let detail =
                format!("managedFields name {version}, for the manager {}", entry["manager"]);
            findings.hit(Effect::VersionLoss, live.name(), detail, &object.key);
        }
    }
    Ok(())
}

/// The stored objects in one version, between the installed CRD and the release's.
struct Comparison<'a> {
    client: &'a Client,
    live: &'a Crd,
    new: &'a Crd,
    version: &'a str,
    objects: &'a [StoredObject],
}

impl Comparison<'_> {
    fn subject(&self, version: &str) -> String {
        format!("{} {version}", self.new.name())
    }

    async fn check_schema(&self, findings: &mut Findings) -> Result<()> {
        let (subject, [old, new]) =
            (self.subject(self.version), [self.live, self.new].map(|crd| crd.schema(self.version)));
        let mut validator = Validator::new(self.client, self.new, self.version);
        for stored in self.objects {
            let mut object = stored.json()?;
            // A read has the defaults of the stored version only.
            schema::fill_defaults(&mut object, old);
            for field in schema::prune(&mut object, new) {
                findings.hit(Effect::Prune, &subject, field, &stored.key);
            }
            for field in schema::fill_defaults(&mut object, new) {
                let detail = format!("{field}, which the syncs of this plan did not see");
                findings.hit(Effect::NewDefault, &subject, detail, &stored.key);
            }
            validator.add(&stored.key, object).await?;
        }
        let broken = validator.finish().await?;

        // What breaks the installed schema too is not this release's doing.
        let mut validator = Validator::new(self.client, self.live, self.version);
        let keys = BTreeSet::from_iter(broken.iter().map(|violation| &violation.key));
        for stored in self.objects.iter().filter(|stored| keys.contains(&stored.key)) {
            let mut object = stored.json()?;
            schema::fill_defaults(&mut object, old);
            validator.add(&stored.key, object).await?;
        }
        let has_cel = new.to_string().contains("x-kubernetes-validations");
        let known = validator.finish().await?;
        for violation @ Violation { key, rule } in &broken {
            if !known.contains(violation) {
                findings.hit(Effect::Invalid, &subject, rule, key);
            } else if has_cel {
                let detail = "they break the installed schema already, so its CEL rules may not have been run";
                findings.hit(Effect::Unjudged, &subject, detail, key);
            }
        }
        Ok(())
    }

    async fn check_conversion(&self, findings: &mut Findings) -> Result<()> {
        let (new, storage) = (self.new, self.new.storage_version());
        let mut validator = Validator::new(self.client, new, storage);
        for stored in self.objects {
            let mut object: Value = stored.json()?;
            schema::prune(&mut object, new.schema(self.version));
            let converted = new.convert(&object, storage).and_then(|converted| {
                new.check_round_trip(&object, self.version, &converted).map(|()| converted)
            });
            match converted {
                Err(error) => {
                    findings.hit(Effect::ConversionLoss, self.subject(storage), error, &stored.key)
                }
                // A version that is served already is checked as that.
                Ok(_) if self.live.serves(storage) => {}
                Ok(mut converted) => {
                    schema::fill_defaults(&mut converted, new.schema(storage));
                    validator.add(&stored.key, converted).await?;
                }
            }
        }
        for violation in validator.finish().await? {
            findings.hit(Effect::Invalid, self.subject(storage), violation.rule, violation.key);
        }
        Ok(())
    }
}
