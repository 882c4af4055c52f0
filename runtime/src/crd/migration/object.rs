//! Rewrites one object in the storage version.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde::Deserialize;
use serde_json::{Value, json};
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key};

use crate::{
    Result,
    crd::{
        Crd,
        ownership::{self, Versioned},
    },
};

/// How often an object is tried while others keep changing it.
const ATTEMPTS: usize = 8;

/// `old` are the other versions in which it may be stored. It fails, and writes nothing, if anything would be lost.
pub(super) async fn rewrite(client: &Client, crd: &Crd, old: &[&str], key: &Key) -> Result<()> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        match attempt(client, crd, old, key).await {
            Err(error) if error.is_conflict() && attempts.next().is_some() => {}
            Err(error) if error.find().is_some_and(ApiError::is_not_found) => return Ok(()),
            outcome => return outcome,
        }
    }
}

async fn attempt(client: &Client, crd: &Crd, old: &[&str], key: &Key) -> Result<()> {
    let get = async |version: &str| -> Result<Value, ApiError> {
        client.call(Call::new(&crd.kind(version), key, CallVerb::Get)).await?.whole()
    };
    let storage = crd.storage_version();
    let object = &get(storage).await?;
    let (metadata, new) = (&object["metadata"], Versioned { object, version: storage });
    let stored = Option::<Vec<ManagedFieldsEntry>>::deserialize(&metadata["managedFields"])?;
    let mut entries = stored.clone().unwrap_or_default();
    for &version in old {
        let api_version = Some(crd.api_version(version));
        let has_owners = entries.iter().any(|entry| entry.api_version == api_version);
        let original = &match get(version).await {
            // A read in the stored version needs no conversion, so this is not that version.
            Err(error)
                if error.code() == Some(500)
                    && !has_owners
                    && crd.convert(object, version).is_err() =>
            {
                continue;
            }
            original => original?,
        };
        if original["metadata"]["resourceVersion"] != metadata["resourceVersion"] {
            return Err(ApiError::conflict("it keeps changing").into());
        }
        crd.check_round_trip(original, version, object)?;
        if has_owners {
            let old = Versioned { object: original, version };
            let carried = ownership::carry_over(crd, &mut entries, old, new);
            carried.map_err(|error| error.context("cannot convert its managedFields"))?;
        }
    }
    // Even if it changes nothing, the server stores the object again unless etcd has those very bytes.
    let mut patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}});
    if stored.is_some_and(|stored| stored != entries) {
        patch["metadata"]["managedFields"] = json!(entries);
    }
    client.call(Call::new(&crd.kind(storage), key, CallVerb::MergePatch(&patch))).await?;
    Ok(())
}
