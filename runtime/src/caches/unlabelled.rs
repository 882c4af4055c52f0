//! The children that an informer of labelled children cannot see, so that a prune finds them all the same.
//!
//! An earlier release made them without the label, or somebody has removed it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use watchkeep_client::{ApiError, Client, Collection, Encoding, Item, Key, Kind, Object, Selector};
use watchkeep_informer::{Event, Informer, Registration, Source, untyped::AnyInformer};

use super::owners::{names_an_owner_of, owners};

/// An owner that is gone never asks about its children. Past this many, they are forgotten and the server is asked again.
const MOST_DEPARTURES: usize = 2000;

/// For one informer and one kind of owner.
pub(crate) struct Unlabelled {
    suspects: Arc<Mutex<Suspects>>,
    informer: AnyInformer,
    /// Held during a list, so that the workers share one.
    listing: tokio::sync::Mutex<()>,
    owner_kind: Kind,
    _registration: Registration,
}

#[derive(Default)]
struct Suspects {
    /// By what [`owners`] gives for each.
    by_owner: HashMap<String, BTreeSet<Key>>,
    /// How many objects have left the cache.
    departures: usize,
    /// The [`epoch`](Self::epoch) in which the last list began.
    listed_in: Option<usize>,
}

impl Suspects {
    /// It changes whenever all are forgotten.
    fn epoch(&self) -> usize {
        self.departures / MOST_DEPARTURES
    }

    fn needs_list(&self) -> bool {
        self.listed_in != Some(self.epoch())
    }

    fn add(&mut self, key: &Key, owners: Vec<String>) {
        owners
            .into_iter()
            .for_each(|owner| _ = self.by_owner.entry(owner).or_default().insert(key.clone()));
    }

    fn remove(&mut self, key: &Key, owners: &[impl AsRef<str>]) {
        for owner in owners.iter().map(AsRef::as_ref) {
            if self.by_owner.get_mut(owner).is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                self.by_owner.remove(owner);
            }
        }
    }
}

impl Unlabelled {
    pub fn new<K: Object>(informer: &Informer<K>, owner_kind: &Kind) -> Self {
        let suspects = Arc::new(Mutex::new(Suspects::default()));
        let (shared, kind) = (suspects.clone(), owner_kind.clone());
        let handler = move |event: &Event<K>| {
            let Some(meta) = event.metadata().last().filter(|meta| names_an_owner_of(&kind, meta))
            else {
                return;
            };
            let mut suspects = shared.lock();
            match event {
                // The event is the same for a delete and for a label that was removed.
                Event::Deleted { .. } | Event::UnreadableDeleted { .. } => {
                    suspects.add(&meta.into(), owners(meta));
                    suspects.departures += 1;
                    if suspects.departures.is_multiple_of(MOST_DEPARTURES) {
                        suspects.by_owner = HashMap::new();
                    }
                }
                Event::Added { .. } => suspects.remove(&meta.into(), &owners(meta)),
                _ => {}
            }
        };
        // The objects that are cached already have their label, so they need no replay.
        let (_registration, _) = Source::from(informer).on_event_in_batches(handler);
        let (informer, owner_kind) = (AnyInformer::of(informer), owner_kind.clone());
        Self { suspects, informer, listing: Default::default(), owner_kind, _registration }
    }

    /// The objects that may be children of the owner with this UID and name, although they lack `label`.
    pub async fn of(
        &self,
        client: &Client,
        without_label: &Selector,
        owner: [&str; 2],
    ) -> Result<BTreeSet<Key>, ApiError> {
        let _listing = self.listing.lock().await;
        self.informer.flush();
        while self.suspects.lock().needs_list() {
            self.list(client, without_label).await?;
        }
        let suspects = self.suspects.lock();
        Ok(owner
            .iter()
            .filter_map(|owner| suspects.by_owner.get(*owner))
            .flatten()
            .cloned()
            .collect())
    }

    pub fn forget(&self, key: &Key, owner: [&str; 2]) {
        self.suspects.lock().remove(key, &owner);
    }

    /// Reads the metadata of all objects without the label, and keeps only the keys of those that have such an owner.
    async fn list(&self, client: &Client, without_label: &Selector) -> Result<(), ApiError> {
        let (mut kind, epoch) = (self.informer.kind().clone(), self.suspects.lock().epoch());
        kind.metadata_only = true;
        for query in self.informer.queries() {
            let query = query.by_name_alone().labels(without_label.clone());
            let mut note = |item: &Item| {
                let meta = item.decode::<PartialObjectMeta>(&kind)?.metadata;
                if names_an_owner_of(&self.owner_kind, &meta) {
                    self.suspects.lock().add(&item.key(), owners(&meta));
                }
                Ok((item.key(), ()))
            };
            let objects = Collection { kind: &kind, query: &query, encoding: Encoding::Json };
            client.list(objects, Default::default(), &mut note).await?;
        }
        self.suspects.lock().listed_in = Some(epoch);
        Ok(())
    }
}
