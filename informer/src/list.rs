//! Paged lists.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
};

use futures::{
    FutureExt,
    future::{BoxFuture, MaybeDone, maybe_done},
};

use crate::{
    ApiError, Query,
    decode::Raw,
    kind::Kind,
    split::{Items, PageMeta},
    wire::{Reply, Wire},
};

/// How often one page is asked for when the connection goes silent. The pages before it are kept.
const TRIES_PER_PAGE: usize = 2;

pub(crate) struct Listed<T> {
    pub items: Vec<T>,
    pub resource_version: String,
    pub pinged: bool,
}

pub(crate) struct Lister<'a> {
    pub wire: &'a Wire,
    pub kind: &'a Kind,
    pub query: &'a Query,
    pub namespace: Option<&'a str>,
    /// Asks for each page while the one before is arriving. That is quicker, and takes one more buffer.
    pub eager: bool,
}

/// A request for a page, which may have been answered already.
struct Asked<'a> {
    token: String,
    reply: MaybeDone<BoxFuture<'a, Result<Reply, ApiError>>>,
}

impl Asked<'_> {
    /// Moves the request along for as long as `other` takes.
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

type Take<'a, T> = &'a mut (dyn FnMut(&Raw) -> T + Send);

impl Lister<'_> {
    /// Lists at the latest version, since a server that may answer from its cache ignores the page size.
    /// `take` sees each object as its bytes arrive.
    pub async fn list<T>(&self, take: Take<'_, T>) -> Result<Listed<T>, ApiError> {
        let mut listed =
            Listed { items: Vec::new(), resource_version: String::new(), pinged: false };
        let (mut limit, mut next) = (Some(self.wire.options.page_size), String::new());
        let (mut tries, mut ahead) = (0, None::<Asked>);
        loop {
            let before = listed.items.len();
            tries += 1;
            let asked = ahead.take().filter(|asked| asked.token == next);
            let asked = asked.unwrap_or_else(|| self.ask(limit, next.clone()));
            match self.read(asked, limit, &mut listed, take).await {
                Ok((page, following)) => {
                    if next.is_empty() {
                        listed.resource_version = page.resource_version;
                    }
                    if page.next.is_empty() {
                        return Ok(listed);
                    }
                    if page.next == next {
                        return Err(ApiError::bad_reply("the list repeats a page"));
                    }
                    (next, tries, ahead) = (page.next, 0, following);
                }
                // The snapshot expired between pages, and would again. One response cannot expire.
                Err(error) if error.code() == Some(410) && !next.is_empty() && limit.is_some() => {
                    listed.items.clear();
                    (limit, next, tries) = (None, String::new(), 0);
                }
                Err(error)
                    if error.is_connection() && !next.is_empty() && tries < TRIES_PER_PAGE =>
                {
                    listed.items.truncate(before);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Nothing is sent until the request is polled.
    fn ask(&self, limit: Option<u32>, token: String) -> Asked<'_> {
        let mut parameters = self.query.parameters();
        parameters.extend(limit.map(|limit| ("limit", limit.to_string())));
        parameters.extend((!token.is_empty()).then(|| ("continue", token.clone())));
        let reply = async move {
            let url = self.kind.url(self.namespace, &[], &parameters)?;
            self.wire.get(&url, self.kind, true, false).await
        };
        Asked { token, reply: maybe_done(reply.boxed()) }
    }

    /// Reads a page into `listed`. Also returns the request for the next, if that has been made.
    async fn read<T>(
        &self,
        asked: Asked<'_>,
        limit: Option<u32>,
        listed: &mut Listed<T>,
        take: Take<'_, T>,
    ) -> Result<(PageMeta, Option<Asked<'_>>), ApiError> {
        let mut reply = asked.reply().await?;
        listed.pinged = reply.is_pinged();
        // On a connection that is not ours, an unread reply could use up the window that this one needs.
        let mut may_ask = self.eager && reply.is_pinged();
        let (mut items, mut ahead) = (Items::new(self.wire.options.max_object_size), None::<Asked>);
        loop {
            let chunk = match &mut ahead {
                Some(ahead) => ahead.during(reply.chunk()).await?,
                None => reply.chunk().await?,
            };
            let Some(chunk) = chunk else { return Ok((items.finish()?, ahead)) };
            items.feed(&chunk, &mut |json| {
                listed.items.push(take(Raw::read(json)?.named()?));
                Ok(())
            })?;
            if may_ask && items.is_past_head() {
                may_ask = false;
                ahead = items.early_next().map(|token| self.ask(limit, token));
            }
        }
    }
}
