//! Turns the server's bytes into a [`Version`], and a version into its object.

use std::{
    any::TypeId,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use parking_lot::Mutex;
use prometheus::IntCounter;
use watchkeep_client::{Encoded, Item, Kind, Unreadable};

use super::{
    compress::{Compressor, Packer},
    retention::Retention,
    version::{AnyObject, Attach, State, Version, VersionId},
};

pub(crate) type Decoder = Box<dyn Fn(&Encoded) -> Result<Arc<AnyObject>, String> + Send + Sync>;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Storage {
    pub managed_fields: bool,
    pub transform: Option<TypeId>,
}

/// How an object has arrived.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    Watched,
    Listed,
    /// In a first list that no index needs. Unless the cache is small, it is decoded only when it is read.
    Unread,
}

pub(crate) struct Codec {
    /// For the log, as a read that finds an object unreadable is not in the informer's span.
    cluster: String,
    kind: Kind,
    managed_fields: bool,
    decoder: Decoder,
    attach: Option<(Attach, Packer)>,
    /// `None` if the bytes may not be kept.
    compressor: Option<Compressor>,
    pub retention: Retention,
    panics: IntCounter,
}

impl Codec {
    pub fn new(
        (cluster, kind): (String, Kind),
        Storage { managed_fields, transform }: Storage,
        decoder: Decoder,
        attach: Option<Attach>,
        panics: IntCounter,
    ) -> Self {
        // The bytes and an attachment would hold what a transform, or a type without a Secret's data, leaves out.
        let attach = attach.filter(|_| transform.is_none() && !kind.metadata_only);
        let attach = attach.map(|attach| (attach, Packer::new()));
        let compressor = (transform.is_none() && !kind.is_confidential()).then(Compressor::new);
        let retention = Retention::default();
        Self { cluster, kind, managed_fields, decoder, attach, compressor, retention, panics }
    }

    /// `is_new` tells that the cache lacks this key.
    pub fn version(&self, item: &Item, arrival: Arrival, is_new: bool) -> Arc<Version> {
        let encoded = item.body(self.managed_fields);
        let version = Arc::new(Version {
            id: VersionId::of(
                item,
                self.attach.as_ref().and_then(|(attach, packer)| attach(item, packer)),
            ),
            compressed: self.compressor.as_ref().map(|zstd| zstd.compress(&encoded, is_new)),
            is_listed: arrival != Arrival::Watched,
            slot: Mutex::default(),
        });
        let can_wait = arrival == Arrival::Unread && version.compressed.is_some();
        if !can_wait || self.retention.has_room_for(encoded.bytes.len()) {
            // The version remembers a failure.
            _ = self.decode(&version, &encoded, false);
        }
        version
    }

    /// The object as it arrived, if that is kept.
    pub fn encoded(&self, version: &Version) -> Option<Encoded<'static>> {
        Some(self.compressor.as_ref()?.decompress(version.compressed.as_ref()?))
    }

    /// Only reads make an object hot. Handlers and indexes do not, as each passes over the cache once.
    pub(super) fn open(
        &self,
        version: &Arc<Version>,
        is_for_a_read: bool,
    ) -> Result<Arc<AnyObject>, Unreadable> {
        if let Some(object) = version.decoded() {
            return Ok(object);
        }
        version.outcome().transpose()?;
        let encoded = self.encoded(version).expect("a version without its bytes stays decoded");
        self.decode(version, &encoded, is_for_a_read)
    }

    fn decode(
        &self,
        version: &Arc<Version>,
        encoded: &Encoded,
        is_for_a_read: bool,
    ) -> Result<Arc<AnyObject>, Unreadable> {
        let decoded =
            catch_unwind(AssertUnwindSafe(|| (self.decoder)(encoded))).unwrap_or_else(|_| {
                self.panics.inc();
                Err("its decoder or transform panicked".into())
            });
        match decoded {
            Ok(object) if version.compressed.is_some() => {
                Ok(self.retention.keep(version, (object, encoded.bytes.len()), is_for_a_read))
            }
            Ok(object) => {
                version.slot.lock().state = State::Decoded(object.clone());
                Ok(object)
            }
            Err(problem) => {
                let error = encoded.identify().unreadable(&self.kind, problem);
                tracing::warn!(
                    cluster = self.cluster,
                    error = error.to_string(),
                    "an object is unreadable"
                );
                version.slot.lock().state = State::Unreadable(error.clone());
                Err(error)
            }
        }
    }
}
