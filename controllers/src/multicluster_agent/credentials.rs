//! Reads the agent Secret, and tells when a new session is due.

use encoding_rs::UTF_8;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use watchkeep::{
    Informer, Items, Key, flags,
    informer::{Object, Status},
};

use super::resources::{AGENT_SECRET, APP_CONFIG_CRD, SYSTEM};

const KUBECONFIG: &str = "admin-kubeconfig";
const CLUSTER_NAME: &str = "managed-cluster-name";

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub kubeconfig: Vec<u8>,
    pub cluster: String,
}

/// Why the Secret gives no connection. It never quotes the contents.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Idle {
    #[error("it does not exist")]
    Absent,
    #[error("it is being deleted")]
    Terminating,
    #[error("it cannot be read")]
    Unreadable,
    #[error("its key {0} is missing or empty")]
    MissingKey(&'static str),
    /// No VerrazzanoManagedCluster can have such a name.
    #[error(
        "its key {CLUSTER_NAME} is not a valid object name, of lower-case letters, digits, '-' and '.'"
    )]
    BadName,
}

/// What a session depends on: the Secret, and whether the agent may copy.
pub type Terms = (Result<Credentials, Idle>, bool);

/// The one item of the agent's scope. A check of the CRD that fails is logged by its informer, and blocks nothing.
pub fn terms(secret: Informer<Secret>, crd: Informer<impl Object>) -> Items<Terms> {
    let events = stream::select(secret.subscribe().map(drop), crd.subscribe().map(drop));
    let statuses = stream::select(secret.statuses(), crd.statuses()).map(drop);
    Items::from_stream(stream::select(events, statuses).map(move |()| {
        let status = crd.status();
        let may_copy =
            !status.is_synced() || !matches!(crd.get(&Key::named(APP_CONFIG_CRD)), Ok(None));
        let stored = secret.get(&Key::new(SYSTEM, AGENT_SECRET)).map_err(|_| Idle::Unreadable);
        let credentials = stored.and_then(|stored| Credentials::read(stored.as_deref()));
        let is_known = secret.has_synced() && !matches!(status, Status::Pending);
        is_known.then(|| ("admin".into(), (credentials, may_copy))).into_iter().collect()
    }))
}

impl Credentials {
    fn read(secret: Option<&Secret>) -> Result<Self, Idle> {
        let secret = secret.ok_or(Idle::Absent)?;
        if secret.metadata.deletion_timestamp.is_some() {
            return Err(Idle::Terminating);
        }
        let value = |key| {
            let bytes = secret.data.as_ref().and_then(|data| data.get(key));
            let bytes = bytes.map_or(&[][..], |bytes| &bytes.0);
            let is_blank = UTF_8.decode(bytes).0.trim_ascii().is_empty();
            if is_blank { Err(Idle::MissingKey(key)) } else { Ok(bytes) }
        };
        let (kubeconfig, name) = (value(KUBECONFIG)?, UTF_8.decode(value(CLUSTER_NAME)?).0);
        let cluster = flags::name(name.trim_ascii()).map_err(|_| Idle::BadName)?;
        Ok(Self { kubeconfig: kubeconfig.into(), cluster })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn cluster_of(kubeconfig: Option<&str>, name: Option<&[u8]>) -> Result<String, Idle> {
        let values = [(KUBECONFIG, kubeconfig.map(str::as_bytes)), (CLUSTER_NAME, name)];
        let data = values.into_iter().filter_map(|(k, v)| Some((k.into(), ByteString(v?.into()))));
        let secret = Secret { data: Some(data.collect()), ..Secret::default() };
        Credentials::read(Some(&secret)).map(|credentials| credentials.cluster)
    }

    #[test]
    fn a_name_is_read_as_editors_and_shells_store_it() {
        for name in ["east-1", "east-1\n", "\u{feff}east-1\r\n", " east-1 "] {
            assert_eq!(cluster_of(Some("k"), Some(name.as_bytes())).unwrap(), "east-1", "{name:?}");
        }
    }

    #[test]
    fn a_missing_key_or_a_garbled_name_is_a_reason_to_idle() {
        let cases: [(_, Option<&[u8]>, _); 10] = [
            (None, Some(b"east"), Idle::MissingKey(KUBECONFIG)),
            (Some("\n"), Some(b"east"), Idle::MissingKey(KUBECONFIG)),
            (Some("k"), None, Idle::MissingKey(CLUSTER_NAME)),
            (Some("k"), Some(b"\r\n"), Idle::MissingKey(CLUSTER_NAME)),
            (Some("k"), Some(b"East"), Idle::BadName),
            (Some("k"), Some(b"east_1"), Idle::BadName),
            (Some("k"), Some(b"east."), Idle::BadName),
            (Some("k"), Some(b"east\nwest"), Idle::BadName),
            (Some("k"), Some(b"\"east\""), Idle::BadName),
            (Some("k"), Some(b"\xff\xfee"), Idle::BadName),
        ];
        for (kubeconfig, name, reason) in cases {
            assert_eq!(cluster_of(kubeconfig, name), Err(reason), "{name:?}");
        }
        assert_eq!(cluster_of(Some("k"), Some(b"\xff\xfee\0")), Ok("e".into()), "UTF-16 is text");
    }
}
