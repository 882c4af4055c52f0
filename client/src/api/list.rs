//! Paged lists.

use std::{
    collections::{HashMap, HashSet},
    future::poll_fn,
    hash::BuildHasher,
    pin::{Pin, pin},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, MaybeDone, maybe_done},
};

use super::{Client, Collection};
use crate::{
    ApiError, Encoding, Item, Key,
    format::PageMeta,
    layers::{ResponseTimeout, SLOWEST_RESPONSE},
    reply::Reply,
};

/// How often one page is asked for when the connection goes silent. The pages before it are kept.
const TRIES_PER_PAGE: usize = 2;

/// How often one page is asked for when the server is busy, and the longest wait in between.
const TRIES_WHEN_BUSY: usize = 10;
const LONGEST_BUSY_WAIT: Duration = Duration::from_secs(30);
/// After so many pages in a row without a new object, paging is given up.
const MOST_EMPTY_PAGES: usize = 16;
/// A server without snapshots may repeat some objects. One that repeats this many more than it has is looping.
const SPARE_REPEATS: usize = 1000;

/// How to list. Start from the default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ListOptions {
    /// Asks for each page while the one before is arriving. That is quicker, and takes one more buffer.
    pub read_ahead: bool,
    /// Waits as long as a server may take for each page, even on a connection that is not pinged.
    pub expect_slow_server: bool,
}

/// A complete list.
#[derive(Debug)]
#[non_exhaustive]
pub struct Listed<T> {
    /// Each object's key, and what the caller made of the object.
    pub items: Vec<(Key, T)>,
    /// The version from which to watch. It may be empty.
    pub resource_version: String,
    /// The `kind` of the objects, if the server named it.
    pub item_kind: Option<String>,
    /// Whether it came over a connection that is pinged.
    pub pinged: bool,
    /// The format that it came in.
    pub encoding: Encoding,
    /// How long a streaming list waited for the request limit. Its watch ends that much later.
    pub throttled: Duration,
}

/// A list under way.
pub(super) struct Pages<T> {
    pub listed: Listed<T>,
    /// Where each key is in the items.
    places: HashMap<Key, usize>,
    repeats: usize,
    /// Hashes of the continue tokens so far.
    tokens: HashSet<u64>,
    empty_pages: usize,
}

impl<T> Pages<T> {
    pub fn new() -> Self {
        let (resource_version, encoding) = (String::new(), Encoding::Json);
        Self {
            listed: Listed {
                items: Vec::new(),
                resource_version,
                item_kind: None,
                pinged: false,
                encoding,
                throttled: Duration::ZERO,
            },
            places: HashMap::new(),
            repeats: 0,
            tokens: HashSet::new(),
            empty_pages: 0,
        }
    }

    /// Of an object that comes twice, the later version counts.
    pub fn add(&mut self, key: Key, item: T) -> Result<(), ApiError> {
        let items = &mut self.listed.items;
        match self.places.get(&key).filter(|_| !key.name().is_empty()) {
            Some(&place) => {
                items[place].1 = item;
                self.repeats += 1;
            }
            None => {
                self.places.insert(key.clone(), items.len());
                items.push((key, item));
            }
        }
        match self.repeats > items.len() + SPARE_REPEATS {
            true => Err(ApiError::bad_reply("the list keeps repeating its objects")),
            false => Ok(()),
        }
    }

    pub fn remove(&mut self, key: &Key) {
        let Some(place) = self.places.remove(key) else { return };
        self.listed.items.swap_remove(place);
        if let Some((moved, _)) = self.listed.items.get(place) {
            self.places.insert(moved.clone(), place);
        }
    }

    /// Notes a page that has a successor, and tells whether the list is still getting anywhere.
    fn advances(&mut self, token: &str, has_new_objects: bool) -> Result<bool, ApiError> {
        if !self.tokens.insert(self.places.hasher().hash_one(token)) {
            return Err(ApiError::bad_reply("the list repeats a page"));
        }
        self.empty_pages = if has_new_objects { 0 } else { self.empty_pages + 1 };
        Ok(self.empty_pages < MOST_EMPTY_PAGES)
    }
}

struct Lister<'a> {
    client: &'a Client,
    objects: Collection<'a>,
    options: ListOptions,
}

/// A request for a page, which may have been answered already.
struct PageRequest<'a> {
    token: String,
    reply: MaybeDone<BoxFuture<'a, Result<Reply, ApiError>>>,
}

impl PageRequest<'_> {
    /// Polls this request too while it waits for `other`.
    async fn during<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = pin!(other);
        poll_fn(|cx| {
            let _ = self.reply.poll_unpin(cx);
            other.as_mut().poll(cx)
        })
        .await
    }

    async fn reply(mut self) -> Result<Reply, ApiError> {
        (&mut self.reply).await;
        Pin::new(&mut self.reply).take_output().expect("it is done, and is taken only here")
    }
}

/// Sees each object as its bytes arrive, and makes of it a key and whatever is to be kept.
pub(super) type Take<'a, T> = &'a mut (dyn FnMut(&Item) -> Result<(Key, T), ApiError> + Send);

impl Client {
    /// Lists in pages, at the latest version. `take` sees each object as its bytes arrive.
    pub async fn list<T>(
        &self,
        objects: Collection<'_>,
        options: ListOptions,
        take: Take<'_, T>,
    ) -> Result<Listed<T>, ApiError> {
        let lister = Lister { client: self, objects, options };
        match lister.pages(Some(self.limits.page_size), take).await? {
            Some(listed) => Ok(listed),
            None => (lister.pages(None, take).await?)
                .ok_or_else(|| ApiError::bad_reply("the list's pages lead nowhere")),
        }
    }

    /// As [`list`](Self::list), but asks for the first object alone.
    pub async fn list_first<T>(
        &self,
        objects: Collection<'_>,
        take: Take<'_, T>,
    ) -> Result<Listed<T>, ApiError> {
        let (lister, mut pages) =
            (Lister { client: self, objects, options: ListOptions::default() }, Pages::new());
        let (page, _) =
            lister.read(lister.ask(Some(1), String::new()), None, &mut pages, take).await?;
        Ok(Listed { resource_version: page.resource_version, ..pages.listed })
    }
}

impl Lister<'_> {
    /// `None` if following the pages will not get to the end.
    async fn pages<T>(
        &self,
        limit: Option<u32>,
        take: Take<'_, T>,
    ) -> Result<Option<Listed<T>>, ApiError> {
        let (mut pages, mut next) = (Pages::new(), String::new());
        let (mut tries, mut before, mut ahead) = (0, 0, None::<PageRequest>);
        loop {
            tries += 1;
            let request = ahead.take().filter(|ahead| ahead.token == next);
            let request = request.unwrap_or_else(|| self.ask(limit, next.clone()));
            match self.read(request, limit, &mut pages, take).await {
                Ok((page, following)) => {
                    if next.is_empty() {
                        pages.listed.resource_version = page.resource_version;
                        pages.listed.item_kind = page.item_kind;
                    }
                    if page.next.is_empty() {
                        return Ok(Some(pages.listed));
                    }
                    let count = pages.listed.items.len();
                    if !pages.advances(&page.next, count > before)? {
                        return Ok(None);
                    }
                    (next, tries, before, ahead) = (page.next, 0, count, following);
                }
                // The snapshot expired between pages, and would again. One response cannot expire.
                Err(error) if error.code() == Some(410) && !next.is_empty() && limit.is_some() => {
                    return Ok(None);
                }
                // Starting again would cost the server all the pages so far.
                Err(error)
                    if !next.is_empty()
                        && let Some(wait) = wait_before_retry(&error, tries) =>
                {
                    tokio::time::sleep(wait).await;
                    for (key, _) in pages.listed.items.drain(before..) {
                        pages.places.remove(&key);
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Nothing is sent until the request is polled.
    fn ask(&self, limit: Option<u32>, token: String) -> PageRequest<'_> {
        // No version is asked for, since a server that may answer from its cache ignores the page size.
        let limit = limit.map(|limit| ("limit", limit.to_string()));
        let parameters =
            limit.into_iter().chain((!token.is_empty()).then(|| ("continue", token.clone())));
        let reply = async move {
            let head = self.client.collection(self.objects, true, parameters)?;
            let slow = ResponseTimeout(SLOWEST_RESPONSE.max(self.client.limits.response_timeout()));
            let head = if self.options.expect_slow_server { head.extension(slow) } else { head };
            self.client.send(head, Vec::new()).await
        };
        PageRequest { token, reply: maybe_done(reply.boxed()) }
    }

    /// Reads a page into `pages`. Also returns the request for the next, if that has been made.
    async fn read<T>(
        &self,
        request: PageRequest<'_>,
        limit: Option<u32>,
        pages: &mut Pages<T>,
        take: Take<'_, T>,
    ) -> Result<(PageMeta, Option<PageRequest<'_>>), ApiError> {
        let mut reply = request.reply().await?;
        (pages.listed.pinged, pages.listed.encoding) = (reply.is_pinged(), reply.encoding);
        // On a connection that is not ours, an unread reply could use up the window that this one needs.
        let mut may_ask = self.options.read_ahead && reply.is_pinged();
        let (encoding, mut ahead) = (reply.encoding, None::<PageRequest>);
        let mut items = encoding.format().page_reader(self.client.limits.max_object_size);
        loop {
            let chunk = match &mut ahead {
                Some(ahead) => ahead.during(reply.chunk()).await?,
                None => reply.chunk().await?,
            };
            let Some(chunk) = chunk else { return Ok((items.finish()?, ahead)) };
            items.feed(&chunk, &mut |object| {
                let (key, item) = take(&Item::read(encoding, object))?;
                pages.add(key, item)
            })?;
            if may_ask && let Some(PageMeta { next, .. }) = items.head() {
                may_ask = false;
                ahead = (!next.is_empty()).then(|| self.ask(limit, next));
            }
        }
    }
}

/// `None` if a page that has failed like this, at its `tries`-th try, is not to be asked for again.
fn wait_before_retry(error: &ApiError, tries: usize) -> Option<Duration> {
    let when_busy =
        error.retry_after().or((error.code() == Some(429)).then_some(Duration::from_secs(1)));
    match when_busy {
        Some(wait) => (tries < TRIES_WHEN_BUSY && wait <= LONGEST_BUSY_WAIT).then_some(wait),
        None => (error.is_connection_failure() && tries < TRIES_PER_PAGE).then_some(Duration::ZERO),
    }
}
