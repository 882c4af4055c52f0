//! Streaming lists: a watch that begins with the objects that exist, and marks their end with a bookmark.

use std::{
    future::pending,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    Client, Collection, Listed, OpenWatch, WatchEvent,
    list::{Pages, Take},
};
use crate::{ApiError, Item, service::StrictTimeout};

const END_ANNOTATION: &str = "k8s.io/initial-events-end";

/// The longest wait for a new object or the bookmark. A server may take 3 s to bring its cache up to date.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

fn never_ends(sign: &str) -> ApiError {
    ApiError::bad_reply(format!("the streaming list has no end: {sign}"))
}

fn cut_off() -> ApiError {
    ApiError::transport("the streaming list ended before its bookmark")
}

impl Client {
    /// Lists at the latest version, over a watch that the server is to end after `duration`. `take` sees each object
    /// as its bytes arrive. The watch that is returned goes on from the list's version.
    ///
    /// Many servers refuse this or ignore it. Either is an error, after which [`list`](Self::list) may well work.
    pub async fn stream_list<T>(
        &self,
        objects: Collection<'_>,
        duration: Duration,
        take: Take<'_, T>,
    ) -> Result<(Listed<T>, OpenWatch), ApiError> {
        let pause = LONGEST_PAUSE.min(self.limits.response_timeout());
        let start = [("sendInitialEvents", "true"), ("resourceVersionMatch", "NotOlderThan")];
        let (client, asked) = (self.clone().with_extension(StrictTimeout(pause)), Instant::now());
        let mut watch = match client.open_watch(objects, &start, duration, true).await {
            Err(error) if error.is_timeout() => return Err(never_ends("it does not begin")),
            opened => opened?,
        };
        let throttled = watch.reply.sent_at().unwrap_or(asked) - asked;

        // On a busy kind, a server that ignores the request never pauses. But it does pass a version that came later.
        let later_version = AtomicU64::new(u64::MAX);
        let find_later_version = async {
            sleep(pause).await;
            let query = objects.query.by_name_alone();
            let (objects, mut take) =
                (Collection { query: &query, ..objects }, |item: &Item| Ok((item.key(), ())));
            let listed = self.list_first(objects, &mut take).await.ok();
            if let Some(version) = listed.and_then(|listed| listed.resource_version.parse().ok()) {
                later_version.store(version, Ordering::Relaxed);
            }
            pending().await
        };
        let mut take = |item: &Item| match item.resource_version().parse::<u64>() {
            Ok(version) if version > later_version.load(Ordering::Relaxed) => {
                Err(never_ends("it brings changes that were made after it began"))
            }
            _ => take(item),
        };
        let listed = tokio::select! {
            listed = watch.initial_events(pause, &mut take) => listed?,
            () = sleep(duration + pause) => return Err(never_ends("its time is up")),
            never = find_later_version => never,
        };
        Ok((Listed { throttled, ..listed }, watch))
    }
}

impl OpenWatch {
    async fn initial_events<T>(
        &mut self,
        pause: Duration,
        take: Take<'_, T>,
    ) -> Result<Listed<T>, ApiError> {
        let (mut pages, mut deadline) = (Pages::new(), Instant::now() + pause);
        let mut is_complete = false;
        // Only growth is progress: a server could repeat objects or delete them for ever.
        let (mut most_objects, mut sign) = (0, "it has gone quiet");
        while !is_complete {
            // A large object may take long, but blank lines between events are no progress.
            let chunk = match self.is_within_an_event() {
                true => timeout(pause, self.reply.chunk()).await,
                false => timeout_at(deadline, self.reply.chunk_without_deadline()).await,
            };
            let chunk = chunk.map_err(|_| never_ends(sign))??;
            let (chunk, mut advanced) = (chunk.ok_or_else(cut_off)?, false);
            self.reader.feed(&chunk, &mut |event| {
                advanced = true;
                if is_complete {
                    self.unread.push(event.into());
                } else {
                    is_complete = gather(&mut pages, WatchEvent::read(event, &self.reply)?, take)?;
                }
                Ok(())
            })?;
            if advanced {
                self.reply.note_progress();
                if pages.listed.items.len() > most_objects {
                    (most_objects, sign) = (pages.listed.items.len(), "it has gone quiet");
                    deadline = Instant::now() + pause;
                } else if !is_complete {
                    sign = "it brings no new object";
                    if Instant::now() >= deadline {
                        return Err(never_ends(sign));
                    }
                }
            }
        }
        // Handlers hear of the objects in the same order as after a list.
        pages.listed.items.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Ok(Listed { pinged: self.is_pinged(), encoding: self.reply.encoding, ..pages.listed })
    }
}

/// Applies one event to the list, and tells whether that is now complete.
fn gather<T>(pages: &mut Pages<T>, event: WatchEvent, take: Take<'_, T>) -> Result<bool, ApiError> {
    let (WatchEvent::Changed(item) | WatchEvent::Deleted(item) | WatchEvent::Bookmark(item)) =
        &event;
    if !item.kind().is_empty()
        && pages.listed.item_kind.get_or_insert_with(|| item.kind().into()) != item.kind()
    {
        return Err(ApiError::bad_reply("the streaming list has objects of several kinds"));
    }
    match &event {
        WatchEvent::Changed(_) => take(item).and_then(|(key, item)| pages.add(key, item))?,
        WatchEvent::Deleted(_) => pages.remove(&take(item)?.0),
        WatchEvent::Bookmark(_) => {
            // A server that serves the request sends no other bookmark first.
            let annotations = item.metadata()?.annotations.unwrap_or_default();
            if annotations.get(END_ANNOTATION).is_none_or(|value| value != "true") {
                return Err(never_ends("it is an ordinary watch"));
            }
            pages.listed.resource_version = item.resource_version().into();
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests;
