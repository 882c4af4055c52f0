//! Replays client-go's verdicts on kubeconfigs. `tests/vectors/README.md` describes the recording.

use std::{collections::BTreeMap, fs};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::ExecConfig;
use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Deserialize;

use super::*;
use crate::config::kubeconfig;

/// How our verdict differs from client-go's.
enum Ours {
    /// We accept the file, and send this `Authorization` header.
    Sends(&'static str),
    /// We refuse the file with these words.
    Refuses(&'static str),
}
use Ours::*;

const USUAL: Ours = Sends("Bearer secret");

/// Each reason to differ, and its cases.
const ON_PURPOSE: &[(&str, &[(&str, Ours)])] = &[
    (
        "these are valid YAML 1.2 or JSON, and have one meaning",
        &[("empty first document", USUAL), ("JSON with escaped slashes", USUAL)],
    ),
    (
        "white space and byte-order marks come from editors, and are no part of a value",
        &[
            ("token as a literal block", USUAL),
            ("tokenFile with a byte-order mark", Sends("Bearer from-file")),
            ("base64 wrapped in a folded block", USUAL),
            ("base64 wrapped in a plain scalar", USUAL),
            ("CA file with a byte-order mark", USUAL),
        ],
    ),
    ("loopback cannot be overheard", &[("token for an http server on loopback", USUAL)]),
    (
        "no request could succeed, so the cause is named at once",
        &[
            ("empty CA file", Refuses("holds no certificate")),
            ("curly quotes", Refuses("not printable ASCII")),
        ],
    ),
    (
        "ring cannot sign with this curve",
        &[("P-521 key as SEC1", Refuses("P-521")), ("P-521 key as PKCS#8", Refuses("P-521"))],
    ),
];

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    files: BTreeMap<String, Content>,
    path: Option<String>,
    context: Option<String>,
    kubeconfig_env: Option<String>,
    verdict: Verdict,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Content {
    Text(String),
    Base64(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Refused {},
    Accepted(Box<Accepted>),
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Accepted {
    url: String,
    namespace: String,
    headers: BTreeMap<String, Vec<String>>,
    ca: Option<Vec<String>>,
    client_certificates: Vec<String>,
    client_key: Option<String>,
    insecure: bool,
    tls_server_name: Option<String>,
    proxy_url: Option<String>,
    exec: Option<Exec>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Exec {
    command: String,
    args: Vec<String>,
    env: Vec<std::collections::HashMap<String, String>>,
    api_version: String,
    used: bool,
}

/// The files in `pki/`, by name.
struct Pki(BTreeMap<String, String>);

impl Pki {
    fn read() -> Self {
        let files = fs::read_dir(vectors().join("pki")).unwrap();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        Self(names.map(|name| (name.clone(), pki(&name))).collect())
    }

    fn fill(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, (name, pem)| {
            text.replace(&format!("${{pem:{name}}}"), pem)
                .replace(&format!("${{base64:{name}}}"), &STANDARD.encode(pem))
        })
    }

    fn certificate(&self, der: &[u8]) -> String {
        let is_it =
            |pem: &str| CertificateDer::from_pem_slice(pem.as_ref()).is_ok_and(|c| *c == *der);
        self.0.iter().find(|(_, pem)| is_it(pem)).unwrap().0.clone()
    }

    fn key(&self, public: &[u8]) -> String {
        let is_it = |pem: &str| {
            let key = any_supported_type(&PrivateKeyDer::from_pem_slice(pem.as_ref()).unwrap());
            key.is_ok_and(|key| *key.public_key().unwrap() == *public)
        };
        self.0
            .iter()
            .find(|(name, pem)| name.ends_with("pkcs8.key") && is_it(pem))
            .unwrap()
            .0
            .clone()
    }
}

/// Writes the case's files into `dir`, and reads them as if that were the working directory.
fn load(case: &Case, dir: &Path, pki: &Pki) -> Result<Config, String> {
    for (name, content) in &case.files {
        let bytes = match content {
            Content::Text(text) => pki.fill(text).replace("${dir}", dir.to_str().unwrap()).into(),
            Content::Base64(encoded) => STANDARD.decode(encoded).unwrap(),
        };
        fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
        fs::write(dir.join(name), bytes).unwrap();
    }
    let within = |path: &str| if path.is_empty() { PathBuf::new() } else { dir.join(path) };
    let listed = case.kubeconfig_env.as_ref();
    let listed = listed.map(|list| std::env::join_paths(list.split(':').map(within)).unwrap());
    let path = case.path.as_deref().map(within);
    let paths = kubeconfig::locate(path.as_deref(), listed, Some(dir.join("home")));
    kubeconfig::from_files(&paths, case.context.as_deref())
}

async fn verdict(case: &Case, pki: &Pki) -> Result<Accepted, String> {
    let dir = tempfile::tempdir().unwrap();
    let mut config = load(case, dir.path(), pki)?;
    let address = Address::of(&config)?;
    let used = source(&mut config.clone(), &address)?.has_plugin();
    // As in the recording, the plugin is described and not run.
    let exec = config.auth_info.exec.take().filter(|_| address.is_confidential());
    let exec = exec.map(|ExecConfig { command, args, env, api_version, .. }| Exec {
        command: command.unwrap().replace(dir.path().to_str().unwrap(), "${dir}"),
        args: args.unwrap_or_default(),
        env: env.unwrap_or_default(),
        api_version: api_version.unwrap_or_default(),
        used,
    });
    let rig = Rig::new(config).map_err(|error| error.to_string())?;
    rig.get("/version").await.map_err(|error| error.to_string())?;

    let seen = rig.seen.lock();
    let ((config, tls), request) = (&seen.opened[0], &seen.requests[0]);
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in &request.headers {
        let value = String::from_utf8(value.as_bytes().into()).unwrap();
        headers.entry(name.to_string()).or_default().push(value);
    }
    let pair = tls.client_auth_cert_resolver.resolve(&[], &[]);
    let chain = pair.iter().flat_map(|pair| &pair.cert);
    Ok(Accepted {
        url: request.uri.to_string(),
        namespace: config.default_namespace.clone(),
        headers,
        ca: tls::authorities(config).map(|all| all.iter().map(|ca| pki.certificate(ca)).collect()),
        client_certificates: chain.map(|der| pki.certificate(der)).collect(),
        client_key: pair.as_ref().map(|pair| pki.key(&pair.key.public_key().unwrap())),
        insecure: config.accept_invalid_certs,
        tls_server_name: config.tls_server_name.clone(),
        proxy_url: config
            .proxy_url
            .as_ref()
            .map(|url| url.to_string().trim_end_matches('/').into()),
        exec,
    })
}

#[tokio::test]
async fn kubeconfigs_mean_what_they_mean_to_client_go() {
    let recording = fs::read(vectors().join("kubeconfigs.json")).unwrap();
    let (cases, pki) = (serde_json::from_slice::<Vec<Case>>(&recording).unwrap(), Pki::read());
    let differences = ON_PURPOSE.iter().flat_map(|(_, cases)| *cases);
    let mut differences = BTreeMap::from_iter(differences.map(|(name, ours)| (*name, ours)));
    let mut wrong = Vec::new();
    for case in &cases {
        let ours = verdict(case, &pki).await;
        let agrees = match (&case.verdict, &ours) {
            (Verdict::Accepted(theirs), Ok(ours)) => **theirs == *ours,
            (Verdict::Refused {}, Err(error)) => {
                assert!(!error.contains("secret"), "{}: {error}", case.name);
                true
            }
            _ => false,
        };
        let is_right = match (differences.remove(&*case.name), &ours) {
            (None, _) => agrees,
            (Some(_), _) if agrees => false,
            (Some(Sends(header)), Ok(ours)) => {
                ours.headers.get("authorization").map_or("", |values| &values[0]) == *header
            }
            (Some(Refuses(words)), Err(error)) => error.contains(words),
            _ => false,
        };
        if !is_right {
            wrong.push(format!("{}: {ours:?}", case.name));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(differences.is_empty(), "no such cases: {:?}", differences.keys());
}
