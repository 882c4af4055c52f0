//! What a CRD needs for the status that we keep.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, JSON, JSONSchemaProps,
};
use serde_json::json;

/// Adds `status.observedGeneration`, its default and the printer columns to each version that has a status.
pub(crate) fn add_to_crd(crd: &mut CustomResourceDefinition) {
    for version in &mut crd.spec.versions {
        let schema = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
        let is_served = version.subresources.as_ref().is_some_and(|all| all.status.is_some());
        let Some(schema) = schema.filter(|_| is_served) else { continue };
        let status = schema.properties.get_or_insert_default().entry("status".into());
        let status = status.or_insert_with(|| JSONSchemaProps {
            x_kubernetes_preserve_unknown_fields: Some(true),
            ..of_type("object")
        });
        let properties = status.properties.get_or_insert_default();
        properties.entry("observedGeneration".into()).or_insert_with(|| of_type("integer"));
        // To kstatus, an object with no status is current.
        let default = &mut status.default.get_or_insert(JSON(json!({}))).0;
        default
            .as_object_mut()
            .map(|fields| fields.entry("observedGeneration").or_insert(json!(-1)));

        let columns = version.additional_printer_columns.get_or_insert_default();
        for (name, type_, path) in [
            ("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#),
            ("Status", "string", r#".status.conditions[?(@.type=="Ready")].message"#),
            ("Age", "date", ".metadata.creationTimestamp"),
        ] {
            if !columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)) {
                columns.push(CustomResourceColumnDefinition {
                    name: name.into(),
                    type_: type_.into(),
                    json_path: path.into(),
                    ..Default::default()
                });
            }
        }
    }
}

/// A failure must be shown even if the sync never got as far as setting its own fields, so none may be required.
pub(crate) fn required_field(crd: &CustomResourceDefinition) -> Option<&String> {
    crd.spec.versions.iter().find_map(|version| {
        let schema = version.schema.as_ref()?.open_api_v3_schema.as_ref()?;
        schema.properties.as_ref()?.get("status")?.required.as_ref()?.first()
    })
}

fn of_type(type_: &str) -> JSONSchemaProps {
    JSONSchemaProps { type_: Some(type_.into()), ..Default::default() }
}
