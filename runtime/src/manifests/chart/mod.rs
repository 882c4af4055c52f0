//! A Helm chart. Its templates are the same for every program, and edit the objects in its `files/`.
//!
//! So no text of a program's, such as `{{` in a CRD's description, is ever read as a template.

use std::{fs, io, path::Path};

use serde_json::{Value, json};

use super::{Names, to_yaml, yaml::document};
use crate::config::{Install, variables};

/// `_helpers.tpl` replaces each of these.
const NAME: &str = "@helm:name@";
const NAMESPACE: &str = "@helm:namespace@";
const RELEASE: &str = "@helm:release@";
/// `roles.yaml` replaces this with each of the values' namespaces.
pub(crate) const WATCHED: &str = "@helm:watched@";

const OBJECTS: &str = "files/objects.yaml";
const TEMPLATES: [(&str, &str); 6] = [
    ("templates/_helpers.tpl", include_str!("templates/_helpers.tpl")),
    ("templates/crds.yaml", include_str!("templates/crds.yaml")),
    ("templates/monitoring.yaml", include_str!("templates/monitoring.yaml")),
    ("templates/roles.yaml", include_str!("templates/roles.yaml")),
    ("templates/webhooks.yaml", include_str!("templates/webhooks.yaml")),
    ("templates/workload.yaml", include_str!("templates/workload.yaml")),
];

/// The names to make a chart's objects with.
pub(crate) fn names(program: &str) -> Names {
    Names { name: NAME.into(), instance: Some(RELEASE), ..Names::new(program, NAMESPACE) }
}

/// A chart's objects, by the names that the templates know them by.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Chart {
    #[serde(skip)]
    pub crds: Vec<Value>,
    pub roles: Vec<Value>,
    /// In place of `roles` if the values name namespaces.
    pub confined_roles: Vec<Value>,
    /// In each of those namespaces.
    pub watched_roles: Vec<Value>,
    pub workload: Vec<Value>,
    pub webhooks: Vec<Value>,
    pub service_monitor: Vec<Value>,
    pub alerts: Vec<Value>,
    pub dashboard: Vec<Value>,
    pub has_conversion: bool,
}

/// An image's repository, tag and digest.
fn split_image(image: &str) -> [&str; 3] {
    let (named, digest) = image.split_once('@').unwrap_or((image, ""));
    let tagged = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = tagged.unwrap_or((named, ""));
    [repository, tag, digest]
}

/// Whether Helm takes it for a chart's version.
fn is_semantic(version: &str) -> bool {
    let numbers = version.split(['-', '+']).next().unwrap_or_default().split('.');
    numbers.clone().count() == 3 && numbers.into_iter().all(|number| number.parse::<u64>().is_ok())
}

impl Chart {
    pub fn write(
        self,
        folder: &Path,
        program: &str,
        version: Option<&str>,
        install: &Install,
    ) -> io::Result<()> {
        let has_files = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        if has_files && !folder.join(OBJECTS).exists() {
            return Err(io::Error::other("it is not empty, and holds no chart of this command's"));
        }
        for (path, text) in self.files(program, version, install) {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, text)?;
        }
        Ok(())
    }

    fn files(
        mut self,
        program: &str,
        version: Option<&str>,
        install: &Install,
    ) -> Vec<(&'static str, String)> {
        for crd in &mut self.crds {
            crd["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
        }
        let [repository, tag, digest] = split_image(install.image.as_deref().unwrap_or_default());
        let app_version = version.unwrap_or(tag);
        let description = json!({
            "apiVersion": "v2",
            "name": program,
            "description": format!("The {program} operator"),
            "type": "application",
            "version": if is_semantic(app_version) { app_version } else { "0.0.0" },
            "appVersion": app_version,
        });
        let deployment = self.workload.iter().find(|object| object["kind"] == "Deployment");
        let spec = &deployment.expect("a workload has one")["spec"];
        let pod = &spec["template"]["spec"];
        let defaults = [
            ("REPOSITORY", &json!(repository)),
            ("TAG", &json!(tag)),
            ("DIGEST", &json!(digest)),
            ("REPLICAS", &spec["replicas"]),
            ("RESOURCES", &pod["containers"][0]["resources"]),
            ("NODE_SELECTOR", &pod["nodeSelector"]),
        ];
        let values =
            defaults.iter().fold(include_str!("values.yaml").to_owned(), |text, default| {
                text.replace(&format!("${}", default.0), &default.1.to_string())
            });
        let lease_variable = variables::of_flag(&install.program, "leader-election-id");
        let templates = TEMPLATES.map(|(path, text)| {
            (path, text.replace("LEASE_VARIABLE", &lease_variable).replace("PROGRAM", program))
        });
        let others = [
            // First, so that the folder counts as ours even if a later write fails.
            (OBJECTS, document(&json!(self))),
            ("files/crds.yaml", to_yaml(&self.crds)),
            ("Chart.yaml", document(&description)),
            ("values.yaml", values),
            ("values.schema.json", include_str!("values.schema.json").into()),
        ];
        others.into_iter().chain(templates).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_not_taken_for_a_tag() {
        for (image, parts) in [
            ("shop", ["shop", "", ""]),
            ("localhost:5000/shop", ["localhost:5000/shop", "", ""]),
            ("localhost:5000/shop:1.10", ["localhost:5000/shop", "1.10", ""]),
            ("shop:1@sha256:ab", ["shop", "1", "sha256:ab"]),
        ] {
            assert_eq!(split_image(image), parts);
        }
    }
}
