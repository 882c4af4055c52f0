//! Paged lists.

use crate::{
    ApiError, Query,
    decode::Raw,
    kind::Kind,
    split::{Items, PageMeta},
    wire::Wire,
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
}

type Take<'a, T> = &'a mut (dyn FnMut(&Raw) -> T + Send);

impl Lister<'_> {
    /// Lists at the latest version, since a server that may answer from its cache ignores the page size.
    /// `take` sees each object as its bytes arrive.
    pub async fn list<T>(&self, take: Take<'_, T>) -> Result<Listed<T>, ApiError> {
        let mut listed =
            Listed { items: Vec::new(), resource_version: String::new(), pinged: false };
        let (mut limit, mut next) = (Some(self.wire.options.page_size), String::new());
        let mut tries = 0;
        loop {
            let before = listed.items.len();
            tries += 1;
            match self.page(limit, &next, &mut listed, take).await {
                Ok(page) => {
                    if next.is_empty() {
                        listed.resource_version = page.resource_version;
                    }
                    if page.next.is_empty() {
                        return Ok(listed);
                    }
                    if page.next == next {
                        return Err(ApiError::bad_reply("the list repeats a page"));
                    }
                    (next, tries) = (page.next, 0);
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

    async fn page<T>(
        &self,
        limit: Option<u32>,
        next: &str,
        listed: &mut Listed<T>,
        take: Take<'_, T>,
    ) -> Result<PageMeta, ApiError> {
        let mut parameters = self.query.parameters();
        parameters.extend(limit.map(|limit| ("limit", limit.to_string())));
        parameters.extend((!next.is_empty()).then(|| ("continue", next.to_owned())));
        let url = self.kind.url(self.namespace, &[], &parameters)?;
        let mut reply = self.wire.get(&url, self.kind, true, false).await?;
        listed.pinged = reply.is_pinged();
        let mut items = Items::new(self.wire.options.max_object_size);
        while let Some(chunk) = reply.chunk().await? {
            items.feed(&chunk, &mut |json| {
                listed.items.push(take(Raw::read(json)?.named()?));
                Ok(())
            })?;
        }
        items.finish()
    }
}
