use std::{
    ops::Deref,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::{OnceCell, Semaphore, SemaphorePermit},
};

use crate::{Builder, ControlPlane, Result};

/// Each control plane takes about 250 MB.
const TESTS_AT_ONCE: usize = 4;

/// One test's right to hold leases, shared by all of them.
type Seat = OnceCell<Option<SemaphorePermit<'static>>>;

/// Control planes that the tests of one binary take turns with. Keep it in a static.
///
/// ```
/// use watchkeep_testkit::{ControlPlane, Pool};
///
/// static POOL: Pool = Pool::new();
/// static WITH_BOOKMARKS: Pool = Pool::with(|| ControlPlane::builder().progress_notify(true));
/// ```
#[derive(Debug)]
pub struct Pool {
    builder: fn() -> Builder,
    idle: Mutex<Vec<ControlPlane>>,
    shared: OnceCell<ControlPlane>,
    free_seats: Semaphore,
    /// By runtime, as each test has its own.
    seats: Mutex<Vec<(runtime::Id, Weak<Seat>)>>,
}

impl Pool {
    /// A pool of control planes with the default settings. Each starts when first needed.
    pub const fn new() -> Self {
        Self::with(ControlPlane::builder)
    }

    /// A pool of control planes with the given settings.
    pub const fn with(builder: fn() -> Builder) -> Self {
        Self {
            builder,
            idle: Mutex::new(Vec::new()),
            shared: OnceCell::const_new(),
            free_seats: Semaphore::const_new(TESTS_AT_ONCE),
            seats: Mutex::new(Vec::new()),
        }
    }

    /// Gives sole use of a running control plane until the lease is dropped.
    ///
    /// It holds whatever earlier tests left, so start with [`ControlPlane::fresh_namespace`] or
    /// [`ControlPlane::purge`]. Four tests can hold leases at once, and further ones wait their
    /// turn. A test that holds one lease never waits for a second. Cancelling gives up the turn,
    /// and stops a control plane that was being readied for it.
    pub async fn lease(&'static self) -> Result<Lease> {
        let seat = self.seat();
        // The semaphore is never closed.
        seat.get_or_init(|| async { self.free_seats.acquire().await.ok() }).await;
        let idle = self.idle.lock().pop();
        let plane = match idle {
            // The last test may have left the server stopped.
            Some(plane) if plane.start_server().await.is_ok() => plane,
            _ => (self.builder)().start().await?,
        };
        Ok(Lease { plane, pool: self, _seat: seat })
    }

    /// One control plane, never leased, for all tests that keep to namespaces and CRDs of their own.
    ///
    /// Such tests must not stop the server or purge a kind that others use.
    pub async fn shared(&self) -> Result<ControlPlane> {
        self.shared.get_or_try_init(|| (self.builder)().start()).await.cloned()
    }

    fn seat(&self) -> Arc<Seat> {
        let here = runtime::Handle::current().id();
        let mut seats = self.seats.lock();
        seats.retain(|(_, seat)| seat.strong_count() > 0);
        let held = seats.iter().find_map(|(owner, seat)| seat.upgrade().filter(|_| *owner == here));
        held.unwrap_or_else(|| {
            let seat = Arc::default();
            seats.push((here, Arc::downgrade(&seat)));
            seat
        })
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self::new()
    }
}

/// Sole use of a [`ControlPlane`], to which it dereferences.
///
/// Drop it after whatever talks to the server: declare it first in a test, and last in a struct.
#[derive(Debug)]
pub struct Lease {
    plane: ControlPlane,
    pool: &'static Pool,
    _seat: Arc<Seat>,
}

impl Deref for Lease {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.idle.lock().push(self.plane.clone());
    }
}
