//! Whether a rollout is over. An old replica may not know the new version, and would fail to convert it.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use watchkeep_client::{Client, Collection, Encoding, Item, Key, Kind, Query};

use crate::Result;

const HASH: &str = "pod-template-hash";

pub(super) struct Replicas {
    pub program: String,
    /// `None` outside a Pod, where the process is taken to be alone.
    pub own_uid: Option<String>,
}

/// What tells one release's Pod from another's.
struct Replica {
    uid: Option<String>,
    account: Option<String>,
    image: Option<String>,
    /// The Deployment's name, and the hash of its template.
    template: Option<(String, String)>,
}

impl Replicas {
    /// A Pod of our ServiceAccount that has another image, or an earlier or later template of our Deployment.
    pub async fn of_another_release(&self, client: &Client) -> Result<Option<Key>> {
        if self.own_uid.is_none() {
            return Ok(None);
        }
        let kind = &Kind::of::<Pod>(&());
        let query = Query::all().namespace(client.default_namespace());
        let query =
            &query.field_not("status.phase", "Succeeded").field_not("status.phase", "Failed");
        let mut take = |item: &Item| Ok((item.key(), self.replica(item.decode(kind)?)));
        let pods = Collection { kind, query, encoding: Encoding::Json };
        let pods = client.list(pods, Default::default(), &mut take).await?.items;
        let own = pods.iter().find(|(_, pod)| pod.uid == self.own_uid);
        let (_, own) = own.ok_or("no running Pod in this namespace has the UID of --pod-uid")?;
        let differs = |other: &Replica| {
            let templates = own.template.as_ref().zip(other.template.as_ref());
            other.account == own.account
                && (other.image.is_some() && other.image != own.image
                    || templates.is_some_and(|(own, other)| own.0 == other.0 && own.1 != other.1))
        };
        Ok(pods.iter().find(|(_, pod)| differs(pod)).map(|(key, _)| key.clone()))
    }

    fn replica(&self, pod: Pod) -> Replica {
        let template = pod.labels().get(HASH).and_then(|hash| {
            let deployment = pod.owner_references().first()?.name.strip_suffix(hash)?;
            Some((deployment.to_owned(), hash.clone()))
        });
        let spec = pod.spec.unwrap_or_default();
        let container =
            spec.containers.into_iter().find(|container| container.name == self.program);
        let image = container.and_then(|container| container.image);
        Replica { uid: pod.metadata.uid, account: spec.service_account_name, image, template }
    }
}
