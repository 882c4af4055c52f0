//! From the server's bytes to what a cache keeps, and from that to what a reader gets.
//!
//! A cache keeps either the decoded object or, if compact, a [`Packed`] copy of its JSON. Both travel as
//! an `Arc<AnyObject>`, so caches and backlogs need not know which they hold.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use prometheus::IntCounter;

use crate::{
    Event, Object, Unreadable,
    cache::{AnyObject, Stamp},
    compress::{Compressor, Packed},
    decode::Raw,
    hub::Subject,
    kind::Kind,
};

pub(crate) type Decoder = Box<dyn Fn(&[u8]) -> Result<Arc<AnyObject>, String> + Send + Sync>;

/// One version of an object, as the server sent it.
pub(crate) struct Version {
    pub stamp: Stamp,
    pub body: Result<Body, Unreadable>,
}

/// A readable version in both its forms, which are the same unless the cache is compact.
pub(crate) struct Body {
    pub kept: Arc<AnyObject>,
    pub decoded: Arc<AnyObject>,
}

/// A listed object that waits for the last page.
pub(crate) enum Staged {
    Unchanged,
    Decoded(Version),
    /// Not decoded until it enters the cache, so that one decoding serves indexes and handlers too.
    Packed(Packed),
}

/// The versions in one event that have been decoded so far, shared by all its handlers.
#[derive(Default)]
pub(crate) struct Opened(Vec<Body>);

impl Opened {
    /// Remembers the decoded form, and returns the one to keep.
    pub fn note(&mut self, body: Body) -> Arc<AnyObject> {
        let kept = body.kept.clone();
        if kept.is::<Packed>() {
            self.0.push(body);
        }
        kept
    }
}

pub(crate) struct Codec {
    kind: Kind,
    managed_fields: bool,
    decoder: Decoder,
    compressor: Option<Compressor>,
    panics: IntCounter,
}

fn identify(json: &[u8]) -> Raw<'_> {
    Raw::read(json).expect("its identity was read before it was packed")
}

fn typed<K: Object>(object: Arc<AnyObject>) -> Arc<K> {
    object.downcast().expect("a cache holds only what its own decoder made")
}

impl Codec {
    pub fn new(subject: &Subject, decoder: Decoder, panics: IntCounter) -> Self {
        let (kind, managed_fields) = (subject.kind.clone(), subject.managed_fields);
        let compressor = subject.compact.then(Compressor::new);
        Self { kind, managed_fields, decoder, compressor, panics }
    }

    pub fn version(&self, raw: &Raw) -> Version {
        let json = raw.json(self.managed_fields);
        let body = self.decode(&json, raw).map(|decoded| match &self.compressor {
            Some(compressor) => Body { kept: Arc::new(compressor.pack(&json)), decoded },
            None => Body { kept: decoded.clone(), decoded },
        });
        Version { stamp: Stamp::of(raw), body }
    }

    pub fn stage(&self, raw: &Raw) -> Staged {
        match &self.compressor {
            Some(compressor) => Staged::Packed(compressor.pack(&raw.json(self.managed_fields))),
            None => Staged::Decoded(self.version(raw)),
        }
    }

    /// `None` for an unchanged object.
    pub fn unstage(&self, staged: Staged) -> Option<Version> {
        match staged {
            Staged::Unchanged => None,
            Staged::Decoded(version) => Some(version),
            Staged::Packed(packed) => {
                let json = self.unpack(&packed);
                let (raw, kept) = (identify(&json), Arc::new(packed));
                let body = self.decode(&json, &raw).map(|decoded| Body { kept, decoded });
                Some(Version { stamp: Stamp::of(&raw), body })
            }
        }
    }

    /// What was decoded once fails now only if its decoder or transform is not a pure function.
    pub fn open<K: Object>(&self, kept: &Arc<AnyObject>) -> Result<Arc<K>, Unreadable> {
        let Some(packed) = kept.downcast_ref() else { return Ok(typed(kept.clone())) };
        let json = self.unpack(packed);
        self.try_decode(&json).map(typed).map_err(|why| self.report(&identify(&json), why))
    }

    /// As [`open`](Self::open), but no version is decoded twice.
    pub fn open_once<K: Object>(
        &self,
        kept: &Arc<AnyObject>,
        opened: &mut Opened,
    ) -> Result<Arc<K>, Unreadable> {
        if let Some(body) = opened.0.iter().find(|body| Arc::ptr_eq(&body.kept, kept)) {
            return Ok(typed(body.decoded.clone()));
        }
        let object = self.open::<K>(kept)?;
        if kept.is::<Packed>() {
            opened.0.push(Body { kept: kept.clone(), decoded: object.clone() });
        }
        Ok(object)
    }

    pub fn open_event<K: Object>(&self, event: &Event<AnyObject>, opened: &mut Opened) -> Event<K> {
        event.try_map(|kept| self.open_once(kept, opened)).unwrap_or_else(|error| match event {
            Event::Deleted { .. } => Event::UnreadableDeleted { error },
            _ => Event::Unreadable { error, last: None },
        })
    }

    fn unpack(&self, packed: &Packed) -> Vec<u8> {
        self.compressor.as_ref().expect("only a compact cache packs").unpack(packed)
    }

    fn decode(&self, json: &[u8], raw: &Raw) -> Result<Arc<AnyObject>, Unreadable> {
        self.try_decode(json).map_err(|problem| self.report(raw, problem))
    }

    fn try_decode(&self, json: &[u8]) -> Result<Arc<AnyObject>, String> {
        catch_unwind(AssertUnwindSafe(|| (self.decoder)(json))).unwrap_or_else(|_| {
            self.panics.inc();
            Err("its decoder or transform panicked".into())
        })
    }

    fn report(&self, raw: &Raw, problem: String) -> Unreadable {
        let error = raw.unreadable(&self.kind, problem);
        tracing::warn!(error = error.to_string(), "an object is unreadable");
        error
    }
}
