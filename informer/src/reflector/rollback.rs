//! Notices a server that has gone back in time, as after etcd is restored from a snapshot.
//!
//! Such a server accepts a watch from a version that it has yet to reach, and sends nothing on it.

use tokio::time::sleep;
use watchkeep_client::{ApiError, Collection, Item, Key, Query};

use super::{backoff::Backoff, target::Target};

const TRIES: usize = 3;

/// How far a cache has got. Versions that are not numbers cannot be compared, and are left out.
#[derive(Clone, Default)]
pub(super) struct Position {
    pub version: Option<u64>,
    /// The cached object with the highest version.
    newest: Option<(Key, u64)>,
}

/// Where the server is, beside a position.
pub(super) enum Server {
    /// At this version, if that is a number.
    At(Option<u64>),
    RolledBack,
}

impl Position {
    pub fn saw(&mut self, item: &Item) {
        if let Ok(version) = item.resource_version().parse()
            && self.newest.as_ref().is_none_or(|(_, highest)| version > *highest)
        {
            self.newest = Some((item.key(), version));
        }
    }

    /// It costs a list of one object.
    pub async fn ask(&self, target: &Target) -> Result<Server, ApiError> {
        let mut backoff = Backoff::new(target.max_delay);
        for _ in 1..TRIES {
            match self.compare(target).await {
                Err(error) if error.code().is_none_or(|code| code == 429 || code >= 500) => {
                    sleep(backoff.next().max(error.retry_after().unwrap_or_default())).await;
                }
                outcome => return outcome,
            }
        }
        self.compare(target).await
    }

    async fn compare(&self, target: &Target) -> Result<Server, ApiError> {
        let Some(ours) = self.version else { return Ok(Server::At(None)) };
        // Other selectors would make the server scan for a match.
        let query = match &self.newest {
            Some((key, _)) => {
                key.namespace().into_iter().fold(Query::all().name(key.name()), Query::namespace)
            }
            None => target.query.by_name_alone(),
        };
        let mut take = |item: &Item| Ok((item.key(), item.resource_version().parse::<u64>().ok()));
        let objects = Collection { query: &query, ..target.objects() };
        let listed = target.client.list_first(objects, &mut take).await?;
        // Writes since the restore may have taken the server past our version, but not each object.
        let is_older = |(key, theirs): &(Key, Option<u64>)| {
            let newest = self.newest.as_ref().filter(|(newest, _)| newest == key);
            newest.zip(*theirs).is_some_and(|((_, ours), theirs)| theirs < *ours)
        };
        let theirs = listed.resource_version.parse::<u64>().ok();
        match theirs.is_some_and(|theirs| theirs < ours) || listed.items.iter().any(is_older) {
            true => Ok(Server::RolledBack),
            false => Ok(Server::At(theirs)),
        }
    }
}
