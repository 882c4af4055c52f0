//! Watches.

use std::time::Duration;

use bytes::Bytes;
use http::header;

use super::{Client, Collection};
use crate::{
    ApiError, Item,
    format::{EventType, RawEvent, WatchReader},
    layers::ResponseTimeout,
    reply::Reply,
};

/// One event of a watch. An `ERROR` event ends the watch with an [`ApiError`] instead.
#[derive(Debug)]
pub enum WatchEvent<'a> {
    /// The object was added or modified.
    Changed(Item<'a>),
    /// The object was deleted, or left the query.
    Deleted(Item<'a>),
    /// Nothing has changed up to this item's resource version.
    Bookmark(Item<'a>),
}

/// An open watch. Made by [`Client::watch`] or [`Client::stream_list`].
#[derive(derive_more::Debug)]
#[debug("OpenWatch")]
pub struct OpenWatch {
    pub(super) reply: Reply,
    pub(super) reader: Box<dyn WatchReader>,
    /// Events that came in the same chunk as the end of a streaming list.
    pub(super) unread: Vec<Vec<u8>>,
}

impl<'a> WatchEvent<'a> {
    /// `event` is part of `reply`.
    pub(super) fn read(event: &'a [u8], reply: &Reply) -> Result<Self, ApiError> {
        let malformed = || ApiError::bad_reply("part of the watch is not a watch event");
        let format = reply.encoding.format();
        let RawEvent { type_, object } = format.watch_event(event).ok_or_else(malformed)?;
        let item = || Item::read(reply.encoding, object);
        match type_ {
            EventType::Changed => Ok(Self::Changed(item())),
            EventType::Deleted => Ok(Self::Deleted(item())),
            EventType::Bookmark => Ok(Self::Bookmark(item())),
            EventType::Error => {
                let status = format.status(object).ok_or_else(malformed)?;
                Err(ApiError::refused(status, None, Some(&reply.asked)))
            }
        }
    }
}

impl Client {
    /// Opens a watch from `resource_version`, which the server is to end after `duration`.
    ///
    /// Without `keep_alive`, its connection is closed afterwards rather than left idle in a pool.
    pub async fn watch(
        &self,
        objects: Collection<'_>,
        resource_version: &str,
        duration: Duration,
        keep_alive: bool,
    ) -> Result<OpenWatch, ApiError> {
        self.open_watch(objects, &[("resourceVersion", resource_version)], duration, keep_alive)
            .await
    }

    /// `start` has the parameters that say where it begins.
    pub(super) async fn open_watch(
        &self,
        objects: Collection<'_>,
        start: &[(&'static str, &str)],
        duration: Duration,
        keep_alive: bool,
    ) -> Result<OpenWatch, ApiError> {
        let seconds = duration.as_secs().to_string();
        let always =
            [("watch", "true"), ("allowWatchBookmarks", "true"), ("timeoutSeconds", &seconds)];
        let parameters = always.iter().chain(start).map(|&(name, value)| (name, value.into()));
        let head = self.collection(objects, false, parameters)?;
        // A proxy may hold the headers back until the first event, or until the watch ends.
        let head = head.extension(ResponseTimeout(self.limits.silence_timeout.mul_f64(0.96)));
        let head = if keep_alive { head } else { head.header(header::CONNECTION, "close") };
        let reply = self.send(head, Vec::new()).await?;
        let reader = reply.encoding.format().watch_reader(self.limits.max_object_size);
        Ok(OpenWatch { reply, reader, unread: Vec::new() })
    }
}

impl OpenWatch {
    /// Whether its connection is pinged, and so will fail if it goes silent.
    pub fn is_pinged(&self) -> bool {
        self.reply.is_pinged()
    }

    /// Whether part of an event has arrived.
    pub fn is_within_an_event(&self) -> bool {
        self.reader.is_within_an_event()
    }

    /// Calls `handle` with each event until the watch ends. Between events, only the caller sets a deadline.
    /// It takes a function, since a stream would have to copy each object out of the buffer.
    pub async fn follow(
        &mut self,
        mut handle: impl FnMut(WatchEvent) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        for event in std::mem::take(&mut self.unread) {
            handle(WatchEvent::read(&event, &self.reply)?)?;
        }
        while let Some(chunk) = self.chunk().await? {
            self.reader.feed(&chunk, &mut |event| {
                self.reply.note_progress();
                handle(WatchEvent::read(event, &self.reply)?)
            })?;
        }
        Ok(())
    }

    async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        if !self.is_within_an_event() {
            return self.reply.chunk_without_deadline().await;
        }
        let ended = || ApiError::bad_reply("the watch ended in the middle of an event");
        self.reply.chunk().await?.ok_or_else(ended).map(Some)
    }
}
