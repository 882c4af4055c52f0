//! Installing and removing CustomResourceDefinitions.

use std::{
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
    sync::Arc,
};

use http::Method;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ControlPlane, Kind, parse_yaml,
    rest::{JSON, optional},
};
use crate::{
    Error, Reply, Result,
    binaries::path_variable,
    error::{IoContext, describe},
    wait::Poll,
};

pub(crate) const CRD: Kind = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
const FINGERPRINT: &str = "watchkeep-testkit-fingerprint";

/// Where [`ControlPlane::install_crds`] gets its definitions. Converts from YAML text, from a `&Path`
/// and from what kube's `crd()` returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Crds {
    /// One or more YAML documents.
    Yaml(String),
    /// Every `.yaml`, `.yml` and `.json` file directly in a folder.
    Folder(PathBuf),
}

impl Crds {
    /// `$WATCHKEEP_TEST_CRDS/<subfolder>` if that variable is set, else the `default` YAML.
    ///
    /// This runs one test suite against both your own CRDs and another project's.
    pub fn choose(subfolder: &str, default: impl Into<String>) -> Self {
        match path_variable("WATCHKEEP_TEST_CRDS") {
            Some(root) => Self::Folder(root.join(subfolder)),
            None => Self::Yaml(default.into()),
        }
    }

    /// Each text, after a name for it in errors.
    fn read(self) -> Result<Vec<(String, String)>> {
        let folder = match self {
            Self::Yaml(text) => return Ok(vec![("the text".to_owned(), text)]),
            Self::Folder(folder) => folder,
        };
        let action = format!("read the CRDs in {}", folder.display());
        let mut texts = Vec::new();
        for entry in fs::read_dir(&folder).doing(&action)? {
            let path = entry.doing(&action)?.path();
            if path.extension().is_some_and(|extension| {
                ["yaml", "yml", "json"].iter().any(|known| extension == *known)
            }) {
                texts.push((path.display().to_string(), fs::read_to_string(&path).doing(&action)?));
            }
        }
        Ok(texts)
    }
}

impl From<&str> for Crds {
    fn from(yaml: &str) -> Self {
        Self::Yaml(yaml.to_owned())
    }
}

impl From<String> for Crds {
    fn from(yaml: String) -> Self {
        Self::Yaml(yaml)
    }
}

impl From<CustomResourceDefinition> for Crds {
    fn from(definition: CustomResourceDefinition) -> Self {
        Self::Yaml(json!(definition).to_string())
    }
}

impl From<&Path> for Crds {
    fn from(folder: &Path) -> Self {
        Self::Folder(folder.to_owned())
    }
}

/// The parts of a CRD that matter here. Skipping the schema keeps a large one quick to read.
#[derive(Deserialize)]
struct Summary {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: Names,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Names {
    kind: String,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
}

impl Summary {
    fn api_versions(&self) -> Vec<String> {
        let served = self.spec.versions.iter().filter(|version| version.served);
        served.map(|version| format!("{}/{}", self.spec.group, version.name)).collect()
    }
}

fn fingerprint(metadata: &ObjectMeta) -> Option<&String> {
    metadata.annotations.as_ref()?.get(FINGERPRINT)
}

pub(super) struct Definition {
    name: String,
    summary: Summary,
    object: Value,
}

impl Definition {
    fn new(mut object: Value) -> Result<Self> {
        if object["kind"] != CRD.1 {
            return Err(Error::invalid("document", format!("its kind is {}", object["kind"])));
        }
        let mut summary =
            Summary::deserialize(&object).map_err(|error| Error::invalid("document", error))?;
        let name = summary
            .metadata
            .name
            .clone()
            .ok_or_else(|| Error::invalid("document", "it has no name"))?;
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(&object).to_string();
        summary
            .metadata
            .annotations
            .get_or_insert_default()
            .insert(FINGERPRINT.to_owned(), fingerprint);
        object["metadata"] = json!(summary.metadata);
        Ok(Self { name, summary, object })
    }
}

impl ControlPlane {
    /// Installs or replaces CRDs, and waits until their kinds can be listed, watched and created without delay.
    ///
    /// A CRD that was last installed from the same definition is left as it is, which is quick.
    pub async fn install_crds(&self, crds: impl Into<Crds>) -> Result<()> {
        let crds = crds.into();
        let source = match &crds {
            Crds::Yaml(_) => "CRD text".to_owned(),
            Crds::Folder(folder) => format!("CRD folder {}", folder.display()),
        };
        let mut installed = 0;
        for (origin, text) in crds.read()? {
            let definitions = self
                .parse(text)
                .map_err(|error| Error::invalid(format!("CRD in {origin}"), error))?;
            futures::future::try_join_all(
                definitions.iter().map(|definition| self.install(definition)),
            )
            .await?;
            installed += definitions.len();
        }
        if installed == 0 { Err(Error::invalid(source, "it holds no definition")) } else { Ok(()) }
    }

    /// Removes a CRD such as `widgets.example.com` with all its objects, and waits until its kind is not served.
    pub async fn remove_crd(&self, name: &str) -> Result<()> {
        let Some(crd) = self.summary(name).await? else { return Ok(()) };
        let mut paths = vec![self.object_path(CRD, name).await?];
        for api_version in crd.api_versions() {
            let kind = (api_version.as_str(), crd.spec.names.kind.as_str());
            self.purge(kind).await?;
            paths.push(self.resource(kind).await?.collection(None));
        }
        self.delete(CRD, name).await?;
        let mut poll = Poll::new(format_args!("the CRD {name} is gone"));
        for path in paths {
            while self.raw("GET", &path, "").await?.code != 404 {
                poll.again(format!("{path} is still served")).await?;
            }
        }
        self.0.resources.lock().clear();
        Ok(())
    }

    /// Parses each text once: some projects' CRDs run to megabytes.
    fn parse(&self, text: String) -> Result<Arc<[Definition]>> {
        let mut parsed = self.0.parsed_crds.lock();
        if let Some(definitions) = parsed.get(&text) {
            return Ok(definitions.clone());
        }
        let definitions =
            parse_yaml(&text)?.into_iter().map(Definition::new).collect::<Result<_>>()?;
        Ok(parsed.entry(text).or_insert(definitions).clone())
    }

    async fn summary(&self, name: &str) -> Result<Option<Summary>> {
        optional(self.json(Method::GET, &self.object_path(CRD, name).await?, None).await)
    }

    /// A CRD's metadata alone, which is far smaller than the whole. It is as of the resource version `at`, or now.
    pub(super) async fn crd_metadata(&self, name: &str, at: Option<u64>) -> Result<ObjectMeta> {
        let exact = at.into_iter().flat_map(|at| {
            [("resourceVersion", at.to_string()), ("resourceVersionMatch", "Exact".into())]
        });
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("fieldSelector", &format!("metadata.name={name}"))
            .extend_pairs(exact)
            .finish();
        let mut list = self
            .list_metadata(&format!("{}?{query}", self.resource(CRD).await?.collection(None)))
            .await?;
        Ok(list.items.pop().map(|crd| crd.metadata).unwrap_or_default())
    }

    async fn install(&self, definition: &Definition) -> Result<()> {
        let current = self.crd_metadata(&definition.name, None).await?;
        if fingerprint(&current) == fingerprint(&definition.summary.metadata)
            && current
                .resource_version
                .is_some_and(|version| self.0.served_crds.lock().contains(&version))
        {
            return Ok(());
        }
        let mut poll = Poll::new(format_args!("the CRD {} is served", definition.name));
        // Tests that share a plane may install the same CRD at once.
        while let Err(error) = self.store(definition).await {
            if error.code() != Some(409) {
                return Err(error);
            }
            poll.again(describe(&error)).await?;
        }
        while let Err(error) = self.backdate(&definition.name).await {
            poll.again(describe(&error)).await?;
        }
        for api_version in definition.summary.api_versions() {
            while let Err(error) =
                self.try_watch((&api_version, &definition.summary.spec.names.kind)).await
            {
                poll.again(describe(&error)).await?;
            }
        }
        let served = self.crd_metadata(&definition.name, None).await?;
        self.0.served_crds.lock().extend(served.resource_version);
        Ok(())
    }

    async fn store(&self, definition: &Definition) -> Result<()> {
        let Some(current) = self.summary(&definition.name).await? else {
            return self.create(&definition.object).await.map(drop);
        };
        if fingerprint(&current.metadata) == fingerprint(&definition.summary.metadata) {
            return Ok(());
        }
        let mut object = definition.object.clone();
        object["metadata"]["resourceVersion"] = json!(current.metadata.resource_version);
        let stored = self.replace(&object).await?;
        let kept = definition
            .summary
            .api_versions()
            .into_iter()
            .find(|kept| current.api_versions().contains(kept));
        if let Some(api_version) = kept
            && stored["metadata"]["generation"].as_i64() != current.metadata.generation
        {
            let resource = self.resource((&api_version, &current.spec.names.kind)).await?;
            self.wait_until_taken_up(&resource, &stored).await?;
        }
        Ok(())
    }

    /// The server delays each create by 2 s until a CRD has been established for 5 s. So say that it has.
    async fn backdate(&self, name: &str) -> Result<()> {
        const LONG_AGO: &str = "2020-01-01T00:00:00Z";
        #[derive(Deserialize)]
        struct State {
            metadata: ObjectMeta,
            status: Value,
        }
        let State { metadata, mut status } =
            self.json(Method::GET, &self.object_path(CRD, name).await?, None).await?;
        let mut conditions = status["conditions"].as_array_mut().into_iter().flatten();
        match conditions
            .find(|condition| condition["type"] == "Established" && condition["status"] == "True")
        {
            Some(established) if established["lastTransitionTime"] == LONG_AGO => return Ok(()),
            Some(established) => established["lastTransitionTime"] = json!(LONG_AGO),
            None => {
                return Err(Error::invalid("CRD", format!("it is not established: {status}")));
            }
        }
        let patch =
            json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status});
        self.patch_status(CRD, name, &patch).await.map(drop)
    }

    async fn try_watch(&self, kind: Kind<'_>) -> Result<()> {
        let resource = self.resource(kind).await?;
        let collection = resource.collection(None);
        let list = self.list_metadata(&format!("{collection}?limit=1")).await?;
        let version = list.metadata.resource_version.unwrap_or_default();
        let path = format!("{collection}?watch=true&resourceVersion={version}&timeoutSeconds=1");
        let response = self.open(&Method::GET, &path, JSON, None).await?;
        if response.status().is_success() {
            Ok(())
        } else {
            Reply::read(&path, response).await?.success(&path).map(drop)
        }
    }
}
