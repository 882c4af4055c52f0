//! Follows a Pod's log through the API server, across the restarts of both.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::FutureExt;
use http_body_util::BodyExt;
use jiff::Timestamp;
use tokio::{task::JoinHandle, time::sleep};

use crate::{api::Api, checks::log::Log, record::Record};

const BEFORE_REOPENING: Duration = Duration::from_millis(500);

pub struct PodLog(JoinHandle<Result<()>>);

impl PodLog {
    /// Reads the lines after `since` of the Pod at this path.
    pub fn follow(api: Api, pod: String, log: Log, since: Timestamp, record: Arc<Record>) -> Self {
        Self(tokio::spawn(async move {
            read(&api, &pod, log, since, &record).await.with_context(|| pod.clone())
        }))
    }

    /// Fails if the log has shown something wrong.
    pub fn check(&mut self) -> Result<()> {
        (&mut self.0).now_or_never().transpose()?.unwrap_or(Ok(()))
    }
}

impl Drop for PodLog {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn read(
    api: &Api,
    pod: &str,
    mut log: Log,
    mut last: Timestamp,
    record: &Record,
) -> Result<()> {
    loop {
        // The server takes whole seconds, so some lines come again.
        let (path, seen) =
            (format!("{pod}/log?follow=true&timestamps=true&sinceTime={last:.0}"), last);
        if let Ok(mut body) = api.open(&path).await {
            let mut unread = Vec::new();
            while let Some(Ok(frame)) = body.frame().await {
                unread.extend(frame.into_data().unwrap_or_default());
                let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
                for line in String::from_utf8_lossy(&unread[..whole]).lines() {
                    // A line with no time is the kubelet's own complaint.
                    if let Some((time, text)) = line.split_once(' ')
                        && let Ok(time) = time.parse()
                        && time > seen
                    {
                        last = time;
                        log.line(text, &mut record.facts())?;
                    }
                }
                unread.drain(..whole);
            }
        }
        sleep(BEFORE_REOPENING).await;
    }
}
