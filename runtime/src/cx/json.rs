//! An author's values as the JSON of a request.

use serde::Serialize;
use serde_json::{Value, json};
use watchkeep_client::{ApiError, Kind};

pub(super) fn to_json(value: &impl Serialize) -> Result<Value, ApiError> {
    serde_json::to_value(value)
        .map_err(|_| ApiError::not_sent("the object cannot be written as JSON"))
}

/// An object as JSON, with its `apiVersion` and `kind`, which a type need not carry.
pub(super) fn manifest(kind: &Kind, object: &impl Serialize) -> Result<Value, ApiError> {
    let Value::Object(mut fields) = to_json(object)? else {
        return Err(ApiError::not_sent("the object is not a JSON object"));
    };
    fields.insert("apiVersion".into(), json!(kind.resource.api_version));
    fields.insert("kind".into(), json!(kind.resource.kind));
    Ok(fields.into())
}
