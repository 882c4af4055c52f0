//! Sorts what the audit logs show.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use watchkeep_testkit::Request;

use super::leadership::Leadership;
use crate::{
    program::{NAMESPACE, Program},
    record::Facts,
};

#[derive(Default)]
pub struct Audit {
    pub leadership: Arc<Mutex<Leadership>>,
    /// They wait for the history of the Lease to reach their time.
    pub unjudged: Vec<Request>,
    /// The last by the controllers or the examples, other than a heartbeat or the Lease.
    pub last_write: Option<String>,
    /// The requests of the partitions, while they are collected.
    pub of_partitions: Option<Vec<Request>>,
}

impl Audit {
    /// Fails if one of the controllers' replicas has written without leading.
    pub fn note(&mut self, requests: Vec<(Program, Request)>, facts: &mut Facts) -> Result<()> {
        for (program, request) in requests {
            // A list of one object only asks for the server's version.
            facts.paged_lists += u64::from(request.verb == "list" && !has(&request, "limit=1"));
            facts.streamed_lists += u64::from(has(&request, "sendInitialEvents=true"));
            match program {
                Program::Partitions => self.of_partitions.iter_mut().for_each(|all| {
                    all.push(request.clone());
                }),
                _ if !request.is_write() => {}
                Program::Examples => self.last_write = Some(format!("{request:?}")),
                // The Lease, and the election's Events.
                Program::Controllers if request.namespace == NAMESPACE => {}
                Program::Controllers => {
                    if request.resource != "verrazzanomanagedclusters" {
                        self.last_write = Some(format!("{request:?}"));
                    }
                    self.unjudged.push(request);
                }
            }
        }
        let mut leadership = self.leadership.lock();
        let due = leadership.known_until;
        for write in self.unjudged.extract_if(.., |write| write.received < due) {
            facts.audited_writes += 1;
            let what = format!("{write:?} ({})", write.name);
            leadership.write(sender(&write), write.received, what)?;
        }
        Ok(())
    }
}

/// The identity with which a replica stands for election, from its User-Agent.
pub fn sender(request: &Request) -> &str {
    request.user_agent.rsplit_once('(').unwrap_or_default().1.trim_end_matches(')')
}

fn has(request: &Request, parameter: &str) -> bool {
    request.uri.split(['?', '&']).any(|part| part == parameter)
}
