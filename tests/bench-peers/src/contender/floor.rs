//! The least that any JSON client must do: read the bytes and keep them. It uses kube's own client.

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client, Resource,
    api::{ListParams, WatchParams},
    client::Body,
    core::{ListMeta, Request},
};
use memchr::{memchr, memmem};
use serde::Deserialize;

use super::{
    Job, Sample,
    tally::{SENT, Tally},
};
use crate::checksum::{Checksum, Summed};

/// The default of the other contenders.
const PAGE_SIZE: u32 = 500;

pub async fn run(job: &Job, config: kube::Config) -> Result<Sample> {
    let client = Client::try_from(config)?;
    let requests = Request::new(Pod::url_path(&(), Some(&job.namespace)));

    let meter = job.meter()?;
    let (mut pages, mut parameters) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
    let version = loop {
        let page = send(&client, requests.list(&parameters)?).await?.collect_bytes().await?;
        let metadata = page_metadata(&page)?;
        pages.push(page);
        parameters.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            break metadata.resource_version.unwrap_or_default();
        }
    };
    let cost = meter.stop()?;

    if let Some(updates) = job.updates {
        let body = send(&client, requests.watch(&WatchParams::default(), &version)?).await?;
        let tally = Tally::new(job.objects, updates);
        tally.listed(job.objects);
        let (sample, lines) = tokio::try_join!(tally.measure(), follow(body, &tally, updates))?;
        return Ok(Sample { checksum: events_checksum(&lines)?, ..sample });
    }

    #[derive(Deserialize)]
    struct Page {
        items: Vec<Pod>,
    }
    let of_page = |page: &[u8]| {
        Ok(serde_json::from_slice::<Page>(page)?.items.iter().map(Pod::checksum).sum::<Checksum>())
    };
    let checksum = pages.iter().map(|page| of_page(page)).sum::<Result<_>>()?;
    Ok(Sample { cost, checksum, ..Sample::default() })
}

async fn send(client: &Client, request: http::Request<Vec<u8>>) -> Result<Body> {
    let response = client.send(request.map(Body::from)).await?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    Ok(response.into_body())
}

/// Reads only what comes before the items.
fn page_metadata(page: &[u8]) -> Result<ListMeta> {
    #[derive(Deserialize)]
    struct Head {
        metadata: ListMeta,
    }
    let end = memmem::find(page, br#","items":"#).context("a page has no items")?;
    Ok(serde_json::from_slice::<Head>(&[&page[..end], b"}"].concat())?.metadata)
}

/// Keeps each event's line, and reads nothing of it but the time it was sent.
async fn follow(mut body: Body, tally: &Tally, updates: usize) -> Result<Vec<Vec<u8>>> {
    let stamp = format!(r#""{SENT}":""#);
    let (mut lines, mut pending) = (Vec::new(), Vec::new());
    while lines.len() < updates {
        let frame = body.frame().await.context("the watch ended")??;
        pending.extend_from_slice(&frame.into_data().unwrap_or_default());
        while let Some(end) = memchr(b'\n', &pending) {
            let rest = pending.split_off(end + 1);
            let line = std::mem::replace(&mut pending, rest);
            // A bookmark has none.
            let Some(at) = memmem::find(&line, stamp.as_bytes()) else { continue };
            let digits = line[at + stamp.len()..].split(|byte| *byte == b'"').next();
            tally
                .updated(str::from_utf8(digits.unwrap_or_default())?.parse()?, Checksum::default());
            lines.push(line);
        }
    }
    Ok(lines)
}

fn events_checksum(lines: &[Vec<u8>]) -> Result<Checksum> {
    #[derive(Deserialize)]
    struct Event {
        object: Pod,
    }
    lines.iter().map(|line| Ok(serde_json::from_slice::<Event>(line)?.object.checksum())).sum()
}
