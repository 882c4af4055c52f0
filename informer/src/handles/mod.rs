//! The public handles, and the code that connects an informer's reflectors, store and subscribers.

mod any;
mod builder;
mod factory;
mod index;
mod informer;
#[cfg(test)]
mod model;
mod running;
mod shared;
mod sink;
mod source;
mod subscription;
mod watched;

pub use self::{
    any::{AnyInformer, Cached, WeakInformer},
    builder::InformerBuilder,
    factory::{Factory, Hooks, Informers, Options},
    index::{Index, by_metadata},
    informer::{Informer, NamespacedInformer},
    running::{OnRead, Read, Registration},
    source::Source,
    subscription::Subscription,
    watched::Watched,
};
