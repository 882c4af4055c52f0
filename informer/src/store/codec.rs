//! Converts the server's bytes to an object's stored form, and the stored form to what a reader gets. The stored form
//! is the decoded object or, in a compact cache, its compressed bytes ([`Compressed`]). Both are an `Arc<AnyObject>`, so
//! caches and backlogs need not know which they hold.

use std::{
    any::TypeId,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use prometheus::IntCounter;
use watchkeep_client::{Encoded, Item, Kind, Object, Unreadable};

use super::{
    compress::{Compressed, Compressor},
    version::{AnyObject, Attach, Attachment, Body, Version, VersionId},
};
use crate::Event;

pub(crate) type Decoder = Box<dyn Fn(&Encoded) -> Result<Arc<AnyObject>, String> + Send + Sync>;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Storage {
    pub managed_fields: bool,
    pub compact: bool,
    pub transform: Option<TypeId>,
}

/// An object from a list, held until the last page has arrived.
pub(crate) enum Staged {
    Unchanged,
    Decoded(Version),
    /// Decoded only when it enters the cache, so that indexes and handlers can share that one decoding.
    Compressed(Compressed, Option<Attachment>),
}

/// The objects of one event that have been decoded so far, so that its handlers do not each decode them. Each follows its stored form.
#[derive(Default)]
pub(crate) struct Decoded(Vec<(Arc<AnyObject>, Arc<AnyObject>)>);

impl Decoded {
    /// Remembers the decoded form, and returns the stored form.
    pub fn note(&mut self, body: Body) -> Arc<AnyObject> {
        if let Some(decoded) = body.decoded
            && body.kept.is::<Compressed>()
        {
            self.0.push((body.kept.clone(), decoded));
        }
        body.kept
    }
}

pub(crate) struct Codec {
    kind: Kind,
    storage: Storage,
    decoder: Decoder,
    attach: Option<Attach>,
    compressor: Option<Compressor>,
    panics: IntCounter,
}

fn typed<K: Object>(object: Arc<AnyObject>) -> Arc<K> {
    object.downcast().expect("a cache holds only what its own decoder made")
}

impl Codec {
    pub fn new(
        kind: Kind,
        storage: Storage,
        decoder: Decoder,
        attach: Option<Attach>,
        panics: IntCounter,
    ) -> Self {
        // An attachment could hold what a transform is there to remove.
        let attach = attach.filter(|_| storage.transform.is_none() && !kind.metadata_only);
        Self {
            kind,
            storage,
            decoder,
            attach,
            compressor: storage.compact.then(Compressor::new),
            panics,
        }
    }

    pub fn version(&self, item: &Item) -> Version {
        let encoded = item.body(self.storage.managed_fields);
        let body = self.decode(&encoded).map(|decoded| match &self.compressor {
            Some(compressor) => {
                Body { kept: Arc::new(compressor.compress(&encoded)), decoded: Some(decoded) }
            }
            None => Body { kept: decoded.clone(), decoded: Some(decoded) },
        });
        Version {
            version_id: VersionId::of(item, self.attachment(item)),
            body,
            indexed: Vec::new(),
        }
    }

    fn attachment(&self, item: &Item) -> Option<Attachment> {
        self.attach?(item)
    }

    /// `is_observed` tells whether an index or a handler is going to want the decoded object.
    pub fn stage(&self, item: &Item, is_observed: bool) -> Staged {
        let Some(compressor) = &self.compressor else { return Staged::Decoded(self.version(item)) };
        if !is_observed {
            // Decoding only shows that it is readable. Now, that overlaps with the download and needs no decompression.
            let mut version = self.version(item);
            version.body.iter_mut().for_each(|body| body.decoded = None);
            return Staged::Decoded(version);
        }
        Staged::Compressed(
            compressor.compress(&item.body(self.storage.managed_fields)),
            self.attachment(item),
        )
    }

    pub fn unstage(&self, staged: Staged) -> Option<Version> {
        match staged {
            Staged::Unchanged => None,
            Staged::Decoded(version) => Some(version),
            Staged::Compressed(compressed, attachment) => {
                let (encoded, kept) = (self.decompress(&compressed), Arc::new(compressed));
                let body =
                    self.decode(&encoded).map(|decoded| Body { kept, decoded: Some(decoded) });
                let version_id = VersionId::of(&encoded.identify(), attachment);
                Some(Version { version_id, body, indexed: Vec::new() })
            }
        }
    }

    /// Decodes a stored object. This fails only if its decoder or transform is not a pure function.
    pub fn open<K: Object>(&self, kept: &Arc<AnyObject>) -> Result<Arc<K>, Unreadable> {
        self.open_any(kept).map(typed)
    }

    pub fn open_any(&self, kept: &Arc<AnyObject>) -> Result<Arc<AnyObject>, Unreadable> {
        match kept.downcast_ref() {
            Some(compressed) => self.decode(&self.decompress(compressed)),
            None => Ok(kept.clone()),
        }
    }

    /// As [`open`](Self::open), but reuses the objects in `decoded_once` and adds to them.
    pub fn decode_once<K: Object>(
        &self,
        kept: &Arc<AnyObject>,
        decoded_once: &mut Decoded,
    ) -> Result<Arc<K>, Unreadable> {
        if let Some((_, decoded)) =
            decoded_once.0.iter().find(|(known, _)| Arc::ptr_eq(known, kept))
        {
            return Ok(typed(decoded.clone()));
        }
        let object = self.open::<K>(kept)?;
        if kept.is::<Compressed>() {
            decoded_once.0.push((kept.clone(), object.clone()));
        }
        Ok(object)
    }

    pub fn decode_event<K: Object>(
        &self,
        event: &Event<AnyObject>,
        decoded_once: &mut Decoded,
    ) -> Event<K> {
        event.try_map(|kept| self.decode_once(kept, decoded_once)).unwrap_or_else(|error| {
            match event {
                Event::Deleted { .. } => Event::UnreadableDeleted { error },
                _ => Event::Unreadable { error, last: None },
            }
        })
    }

    fn decompress(&self, compressed: &Compressed) -> Encoded<'static> {
        self.compressor.as_ref().expect("only a compact cache packs").decompress(compressed)
    }

    fn decode(&self, encoded: &Encoded) -> Result<Arc<AnyObject>, Unreadable> {
        let decoded =
            catch_unwind(AssertUnwindSafe(|| (self.decoder)(encoded))).unwrap_or_else(|_| {
                self.panics.inc();
                Err("its decoder or transform panicked".into())
            });
        let decoded = decoded.map_err(|problem| encoded.identify().unreadable(&self.kind, problem));
        decoded.inspect_err(|error| {
            tracing::warn!(error = error.to_string(), "an object is unreadable")
        })
    }
}
