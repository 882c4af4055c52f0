//! What a plan reads from the cluster.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use watchkeep_client::{Client, Collection, Encoded, Encoding, Item, Key, Kind, Query};
use watchkeep_informer::untyped::AnyInformer;

use crate::Result;

pub(crate) const LONGEST_FILL: Duration = Duration::from_secs(600);
/// How long a cache may fail for a cause that could pass.
const LONGEST_FAILURE: Duration = Duration::from_secs(30);
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

/// Waits for these caches, and fails if one cannot be filled.
pub(crate) async fn filled(informers: &[AnyInformer]) -> Result<()> {
    let began = Instant::now();
    loop {
        let mut watches = informers.iter().flat_map(AnyInformer::reports);
        let Some(watch) = watches.find(|it| !it.status.is_synced() && !it.is_absent) else {
            return Ok(());
        };
        let cause = match watch.status.error() {
            Some(error) if error.code() == Some(404) => {
                Some("this version is not served yet".into())
            }
            Some(error) if error.code() == Some(403) || began.elapsed() > LONGEST_FAILURE => {
                Some(error.to_string())
            }
            _ => (began.elapsed() > LONGEST_FILL).then(|| "the list takes too long".to_owned()),
        };
        if let Some(cause) = cause {
            return Err(format!("cannot list {}: {cause}", watch.what).into());
        }
        sleep(BETWEEN_LOOKS).await;
    }
}

/// An object as its text, which takes far less memory than a `Value`.
pub(crate) struct StoredObject {
    pub key: Key,
    text: Encoded<'static>,
}

impl StoredObject {
    pub fn json(&self) -> Result<Value> {
        Ok(self.text.decode().map_err(|problem| format!("cannot read {}: {problem}", self.key))?)
    }
}

pub(crate) async fn stored_objects(
    client: &Client,
    kind: &Kind,
    query: &Query,
) -> Result<Vec<StoredObject>> {
    let mut take = |item: &Item| {
        let Encoded { encoding, bytes } = item.body(true);
        Ok((item.key(), Encoded { encoding, bytes: bytes.into_owned().into() }))
    };
    let objects = Collection { kind, query, encoding: Encoding::Json };
    let listed = client.list(objects, Default::default(), &mut take).await?;
    Ok(listed.items.into_iter().map(|(key, text)| StoredObject { key, text }).collect())
}
