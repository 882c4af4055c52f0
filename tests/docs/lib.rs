//! Compiles the programs in the README and the docs, as doc tests.
#![cfg(doctest)]

#[doc = include_str!("../../README.md")]
struct Readme;

#[doc = include_str!("../../docs/guide.md")]
struct Guide;

#[doc = include_str!("../../docs/children.md")]
struct Children;

#[doc = include_str!("../../docs/webhooks.md")]
struct Webhooks;

#[doc = include_str!("../../docs/shipping.md")]
struct Shipping;
