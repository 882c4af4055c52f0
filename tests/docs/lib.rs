//! Compiles the programs in the README and the docs, as doc tests.
#![cfg(doctest)]

#[doc = include_str!("../../README.md")]
struct Readme;

#[doc = include_str!("../../docs/authors/guide.md")]
struct Guide;

#[doc = include_str!("../../docs/authors/status.md")]
struct Status;

#[doc = include_str!("../../docs/authors/children.md")]
struct Children;

#[doc = include_str!("../../docs/authors/webhooks.md")]
struct Webhooks;

#[doc = include_str!("../../docs/authors/shipping.md")]
struct Shipping;

#[doc = include_str!("../../docs/authors/caches.md")]
struct Caches;

#[doc = include_str!("../../docs/authors/scopes.md")]
struct Scopes;

#[doc = include_str!("../../docs/authors/testing.md")]
struct Testing;

#[doc = include_str!("../../docs/authors/coming-from.md")]
struct ComingFrom;

#[doc = include_str!("../../docs/authors/manifests.md")]
struct Manifests;
