//! Informers against a real API server, behind proxies that make the faults.

mod bad_input;
mod compact;
mod convergence;
mod lifecycle;
mod lists;
mod namespaces;
mod queries;
mod sharing;
mod subscribers;
mod support;
mod unreadable;
mod watches;
