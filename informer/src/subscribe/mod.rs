//! Delivers a cache's events to handlers and streams.

mod backlog;
mod dispatch;
mod filter;

pub(crate) use self::{
    backlog::Backlog,
    dispatch::{BATCH, Dispatcher, Handler},
    filter::SubscriberFilter,
};
