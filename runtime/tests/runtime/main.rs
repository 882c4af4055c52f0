//! The runtime through its public API: on a real API server, or on the paused clock where only time matters.

mod apply;
mod blog;
mod client;
mod connection;
mod context;
mod events;
mod example;
mod finalizers;
mod isolation;
mod lifecycle;
mod logs;
mod observability;
mod own_writes;
mod owners;
mod pages;
mod ports;
mod priority;
mod retries;
mod secrets;
mod support;
mod triggers;
