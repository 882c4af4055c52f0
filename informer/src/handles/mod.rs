//! The public handles, and the code that connects an informer's reflectors, store and subscribers.

mod any;
mod builder;
mod declared;
mod factory;
mod index;
mod informer;
#[cfg(test)]
mod model;
mod originals;
mod own_writes;
mod owners;
mod running;
mod sink;
mod source;
mod subscription;

pub use self::{
    any::AnyInformer,
    builder::InformerBuilder,
    declared::DeclaredReads,
    factory::{Cached, Informers, Options},
    index::Index,
    informer::{Informer, NamespacedInformer},
    own_writes::{Lag, Write},
    owners::{OWNER_ANNOTATION, OWNER_LABEL},
    source::{Registration, Source},
    subscription::Subscription,
};
