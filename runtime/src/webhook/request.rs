//! The request of an AdmissionReview.

use std::{collections::BTreeMap, fmt, iter, sync::Arc};

use kube::core::{
    GroupVersionKind, Status,
    response::{StatusCause, StatusDetails, reason},
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use watchkeep_client::Kind;

use super::{
    failure::{Failure, decode},
    review::{Operation, Parts, Review},
    update,
};

/// kube's `AdmissionRequest` would decode the objects, the user and the options before their memory has been
/// counted, and would fail as a whole on one undecodable object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    pub uid: String,
    pub kind: GroupVersionKind,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    pub operation: Operation,
    pub user_info: Option<Box<RawValue>>,
    #[serde(default)]
    dry_run: bool,
    pub object: Option<Box<RawValue>>,
    pub old_object: Option<Box<RawValue>>,
}

impl Request {
    /// The object and the review that a closure gets.
    pub fn open<K: DeserializeOwned>(&self, kind: &Kind) -> Result<(K, Review<K>), Failure> {
        let (GroupVersionKind { group, version, kind: sent }, ours) = (&self.kind, &kind.resource);
        if (group, version, sent) != (&ours.group, &ours.version, &ours.kind) {
            let problem = format!(
                "it is for {} in {}, and its configuration sends another kind",
                ours.kind, ours.api_version
            );
            return Err(Failure::Error(problem));
        }
        let object = self.object.as_ref().or(self.old_object.as_ref());
        let object =
            object.ok_or_else(|| Failure::Undecodable("object", "the request has none".into()))?;
        let user = self.user_info.as_ref().map(|user| decode(kind, "user", &**user)).transpose()?;
        let parts = Parts {
            operation: self.operation,
            user: user.unwrap_or_default(),
            is_dry_run: self.dry_run,
            old: self
                .old_object
                .as_ref()
                .map(|old| decode(kind, "stored object", &**old))
                .transpose(),
            verdict: Default::default(),
        };
        Ok((decode(kind, "object", &**object)?, Review(Arc::new(parts))))
    }

    /// Whether it is a delete, or an update of nothing but metadata, such as a finalizer.
    pub fn leaves_contents_alone(&self) -> bool {
        match (self.operation, &self.object, &self.old_object) {
            (Operation::Delete, ..) => true,
            (Operation::Update, Some(new), Some(old)) => {
                contents(new).is_some_and(|new| Some(new) == contents(old))
            }
            _ => false,
        }
    }

    pub fn could_be_made_invalid_by(&self, patch: &json_patch::Patch) -> bool {
        let value = |json: &RawValue| Value::deserialize(json).unwrap_or_default();
        match (&self.object, &self.old_object) {
            (Some(sent), Some(stored)) if !patch.is_empty() => {
                !update::is_safe(patch, &value(sent), &value(stored))
            }
            _ => false,
        }
    }

    pub fn refusal(&self, causes: Vec<StatusCause>) -> Status {
        let (GroupVersionKind { group, kind, .. }, name) = (self.kind.clone(), self.name.clone());
        let lines =
            Vec::from_iter(causes.iter().map(|one| format!("{}: {}", one.field, one.message)));
        let message = format!("{kind} {name:?} is invalid: {}", lines.join("; "));
        let details =
            StatusDetails { group, kind, name, causes, uid: String::new(), retry_after_seconds: 0 };
        Status::failure(&message, reason::INVALID).with_code(422).with_details(details)
    }
}

/// The text of each field but `metadata`. The API server writes equal values alike, so none needs decoding.
fn contents(object: &RawValue) -> Option<BTreeMap<&str, &str>> {
    const MOST_FIELDS: usize = 1000;
    struct Fields;
    impl<'de> Visitor<'de> for Fields {
        type Value = BTreeMap<&'de str, &'de str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        // If it stops early, the deserializer fails.
        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let fields = iter::from_fn(|| map.next_entry::<_, &RawValue>().transpose());
            fields
                .take(MOST_FIELDS)
                .map(|field| field.map(|(name, json)| (name, json.get())))
                .collect()
        }
    }
    let mut fields = object.deserialize_map(Fields).ok()?;
    fields.remove("metadata");
    Some(fields)
}
