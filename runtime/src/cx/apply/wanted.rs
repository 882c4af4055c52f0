//! An object as it should be.

use serde_json::Value;
use watchkeep_client::{ApiError, Key, Kind};

use super::{built_in, mark::Marked, secret};

pub(in crate::cx) struct Wanted {
    pub kind: Kind,
    pub key: Key,
    pub marked: Marked,
    pub earlier_managers: Vec<String>,
    /// A child is written only at the version whose owner was checked.
    pub is_child: bool,
    pub initial: Option<Initial>,
}

/// The manifest of a new object, where that has more than what is applied.
pub(in crate::cx) struct Initial {
    pub manifest: Value,
    /// Whether only the metadata is applied.
    pub is_all: bool,
}

fn normalised(kind: &Kind, mut manifest: Value) -> Value {
    secret::fold_string_data(kind, &mut manifest);
    built_in::normalise(kind, &mut manifest);
    manifest
}

impl Wanted {
    pub(super) fn new(
        kind: Kind,
        key: Key,
        field_manager: &str,
        manifest: Value,
        earlier_managers: &[String],
    ) -> Self {
        let marked =
            Marked::new(&kind, field_manager, normalised(&kind, manifest), earlier_managers);
        Self {
            kind,
            key,
            marked,
            earlier_managers: earlier_managers.into(),
            is_child: false,
            initial: None,
        }
    }

    /// The `annotations` are left out of the mark, which tells whether the author's manifest has changed.
    pub fn into_child(
        mut self,
        annotations: &[(String, String)],
        initial: Option<Initial>,
    ) -> Self {
        self.initial = initial.map(|initial| Initial {
            manifest: normalised(&self.kind, initial.manifest),
            ..initial
        });
        for manifest in [&mut self.marked.manifest]
            .into_iter()
            .chain(self.initial.as_mut().map(|initial| &mut initial.manifest))
        {
            for (name, value) in annotations {
                manifest["metadata"]["annotations"][name] = value.as_str().into();
            }
        }
        Self { is_child: true, ..self }
    }

    /// Whether a write failed only because the object is not as it was read.
    pub fn lost_a_race(error: &ApiError) -> bool {
        error.code() == Some(409) || error.is_not_found()
    }
}
