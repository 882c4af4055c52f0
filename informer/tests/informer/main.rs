//! Informers against a real API server, behind proxies that make the faults.

mod bad_input;
mod catch_up;
mod convergence;
mod formats;
mod large;
mod lifecycle;
mod lists;
mod locks;
mod namespaces;
mod no_progress;
mod queries;
mod rollback;
mod sharing;
mod streams;
mod subscribers;
mod support;
mod unreadable;
mod watches;
