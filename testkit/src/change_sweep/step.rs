//! One thing that happens to the sample, its children or the operator, and the line that it prints as.

use std::fmt;

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Property;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "do", rename_all = "camelCase", deny_unknown_fields)]
pub(super) enum Step {
    /// Sets a field of the sample or, with null, removes it.
    Set {
        field: PointerBuf,
        to: Value,
    },
    /// The same for a child.
    Edit {
        child: String,
        field: PointerBuf,
        to: Value,
    },
    Delete {
        child: String,
    },
    Restart,
    Restore,
    /// Deletes the sample and creates it again, while the operator runs on.
    Recreate,
}

impl Step {
    /// What the state after it is a test of.
    pub fn property(&self) -> Property {
        match self {
            Self::Set { .. } | Self::Recreate => Property::Converges,
            Self::Edit { .. } | Self::Delete { .. } => Property::RepairsChildren,
            Self::Restart => Property::RestartsQuietly,
            Self::Restore => Property::SurvivesRestore,
        }
    }

    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        let steps = serde_json::Deserializer::from_str(text).into_iter();
        steps.collect::<Result<_, _>>().map_err(|error| Error::invalid("steps to replay", error))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

/// `None` if that changes nothing or has no place in `object`, as happens when earlier steps are left out.
pub(super) fn with_field(object: &Value, field: &Pointer, to: &Value) -> Option<Value> {
    let mut changed = object.clone();
    match to {
        Value::Null => drop(field.delete(&mut changed)),
        _ => drop(field.assign(&mut changed, to.clone()).ok()?),
    }
    (changed != *object).then_some(changed)
}
