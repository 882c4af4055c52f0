//! A rate-limited work queue with the semantics of client-go's `workqueue`, for any key type.
//!
//! # Guarantees
//!
//! - **Fair.** Keys are delivered in the order they were added, unless you ask for [lanes](Builder::lanes).
//! - **Deduplicated.** A key that is added many times before it is delivered is delivered once.
//! - **Exclusive.** No two workers have the same key at the same time.
//! - **Lossless.** Any number of adds while a key is being worked on cause exactly one more delivery.
//! - **One deadline per key.** Of several [delays](Queue::add_after) the earliest wins. Only
//!   [`cancel_delay`](Queue::cancel_delay) and shutdown cancel it.
//! - **Cancel-safe.** Dropping a [`get`](Queue::get) loses neither a key nor a wake-up.
//! - **Bounded.** Memory grows with the number of distinct keys, not of adds. The queue spawns no task.
//!
//! # A worker loop
//!
//! The comments show the Go that each line stands for.
//!
//! ```
//! use watchkeep_workqueue::Queue;
//!
//! async fn process_next_item(queue: &Queue<String>) -> bool {
//!     let Some(key) = queue.get().await else {     // key, quit := queue.Get()
//!         return false;                            // if quit { return false }
//!     };                                           // defer queue.Done(key)
//!     let result = sync(&key).await;               // err := sync(key)
//!     if result.is_ok() {                          // if err == nil {
//!         queue.forget(&key);                      //     queue.Forget(key)
//!     } else if queue.num_requeues(&key) < 5 {     // } else if queue.NumRequeues(key) < 5 {
//!         queue.add_rate_limited(key.clone());     //     queue.AddRateLimited(key)
//!     } else {                                     // } else {
//!         queue.forget(&key);                      //     queue.Forget(key)
//!         eprintln!("dropping {}", *key);          //     log.Printf("dropping %s", key)
//!     }                                            // }
//!     true                                         // return true
//! }
//!
//! async fn sync(key: &str) -> Result<(), &'static str> {
//!     if key == "broken" { Err("cannot sync") } else { Ok(()) }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let queue = Queue::new();
//! queue.add("fine".to_owned());
//! queue.add("broken".to_owned());
//!
//! // One success, then a first try and five retries.
//! for _ in 0..7 {
//!     assert!(process_next_item(&queue).await);
//! }
//! assert!(queue.snapshot().is_empty());
//!
//! queue.shut_down();
//! assert!(!process_next_item(&queue).await);
//! # }
//! ```
//!
//! There is no `Done` to call: dropping the [`Work`] does it, also on a panic or a cancellation.
//!
//! # Time
//!
//! Delays and [limiters](limiter) read tokio's clock, so `tokio::time::pause` controls them. A paused clock exists only
//! inside its runtime; other threads see real time. Only a `get` that waits while a delay is pending needs a runtime.

pub mod limiter;

mod keys;
mod metrics;
mod queue;
mod shared;
mod state;
mod work;

pub use limiter::RateLimiter;
pub use metrics::QueueMetrics;
#[doc(no_inline)]
pub use prometheus;
pub use queue::{Builder, Queue};
pub use state::{KeyState, Lane};
pub use work::{Hold, Work};
