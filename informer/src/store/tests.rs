//! How often objects are decoded, and how many stay so.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use prometheus::IntCounter;
use watchkeep_client::{Encoded, Encoding, Kind};

use super::*;

/// A cache of this many objects is small, and one of `MANY` is large.
const FEW: usize = 2;
const MANY: usize = 100;

struct Rig {
    store: Arc<Store>,
    decodings: Arc<AtomicUsize>,
    /// Each decoded object is a clone of this.
    token: Arc<()>,
}

impl Rig {
    fn new(count: usize) -> Self {
        Self::of(Kind::of::<ConfigMap>(&()), Storage::default(), count)
    }

    fn of(kind: Kind, storage: Storage, count: usize) -> Self {
        let (decodings, token) = (Arc::<AtomicUsize>::default(), Arc::new(()));
        let (counted, weak) = (decodings.clone(), Arc::downgrade(&token));
        let decoder: Decoder = Box::new(move |_| {
            counted.fetch_add(1, Relaxed);
            Ok(Arc::new(weak.upgrade()))
        });
        let codec = Codec::new(
            (String::new(), kind),
            storage,
            decoder,
            None,
            IntCounter::new("a", "a").unwrap(),
        );
        let store = Arc::new(Store { codec, cache: Default::default() });
        let swept = store.clone();
        tokio::spawn(async move { swept.codec.retention.sweep().await });
        let rig = Self { store, decodings, token };
        (0..count).for_each(|n| rig.put(n, Arrival::Unread));
        rig
    }

    fn put(&self, n: usize, arrival: Arrival) {
        let bytes = format!(r#"{{"metadata":{{"name":"{n:03}"}}}}"#).into_bytes().into();
        let json = Encoded { encoding: Encoding::Json, bytes };
        let (key, staged) = self.store.stage(&json.identify(), arrival, false);
        self.store.cache.write().put(key, staged.unwrap(), false, &mut Vec::new());
    }

    fn versions(&self) -> Vec<Arc<Version>> {
        self.store.cache.read().readable(None).map(|(_, version)| version.clone()).collect()
    }

    fn get(&self, version: &Arc<Version>) -> Arc<AnyObject> {
        self.store.decode(version, true).unwrap()
    }

    fn get_each(&self) {
        self.versions().iter().for_each(|version| drop(self.get(version)));
    }

    fn list(&self) -> Vec<Arc<AnyObject>> {
        self.versions().iter().map(|version| self.get(version)).collect()
    }

    /// The decodings since the last call.
    fn decodings(&self) -> usize {
        self.decodings.swap(0, Relaxed)
    }

    fn alive(&self) -> usize {
        Arc::strong_count(&self.token) - 1
    }
}

async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_small_cache_is_decoded_once() {
    let rig = Rig::new(FEW);
    assert_eq!(rig.decodings(), FEW);
    wait(100).await;
    rig.get_each();
    assert_eq!(rig.decodings(), 0);
}

#[tokio::test(start_paused = true)]
async fn passes_over_a_large_cache_do_not_inflate_it() {
    let rig = Rig::new(MANY);
    assert_eq!(rig.decodings(), FEW);
    for _ in 0..10 {
        // A handler's pass, and then that of the syncs, each of which reads its object several times.
        rig.versions().iter().for_each(|version| drop(rig.store.decode(version, false)));
        rig.versions().iter().for_each(|version| (0..5).for_each(|_| drop(rig.get(version))));
        assert!(rig.decodings() <= 2 * MANY);
        assert_eq!(rig.alive(), FEW);
        wait(10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn objects_stay_decoded_only_while_they_are_read_repeatedly() {
    for pass in [Rig::get_each, |rig: &Rig| drop(rig.list())] {
        let rig = Rig::new(MANY + 1);
        for _ in 0..5 {
            pass(&rig);
            rig.put(MANY, Arrival::Watched);
        }
        rig.decodings();
        for _ in 0..20 {
            pass(&rig);
            wait(3).await;
        }
        assert!(rig.decodings() <= FEW);
        assert_eq!(rig.alive(), MANY + 1);
        wait(20).await;
        assert!(rig.alive() <= FEW, "{}", rig.alive());
    }
}

#[tokio::test(start_paused = true)]
async fn lists_share_the_objects_that_a_caller_holds_and_those_go_afterwards() {
    let rig = Rig::new(MANY);
    let held = rig.list();
    wait(100).await;
    assert!(rig.list().iter().zip(&held).all(|(again, first)| Arc::ptr_eq(again, first)));
    drop(held);
    wait(21).await;
    assert_eq!(rig.alive(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_replaced_version_is_freed_at_once() {
    let rig = Rig::new(1);
    (0..MANY).for_each(|_| rig.put(0, Arrival::Watched));
    assert_eq!(rig.alive(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_bytes_are_kept_of_a_transformed_or_confidential_object() {
    let transformed =
        Storage { transform: Some(std::any::TypeId::of::<()>()), ..Storage::default() };
    let (plain, secret) = (Kind::of::<ConfigMap>(&()), Kind::of::<Secret>(&()));
    for rig in [Rig::of(plain, transformed, MANY), Rig::of(secret, Storage::default(), MANY)] {
        wait(100).await;
        rig.get_each();
        assert_eq!(rig.decodings(), MANY);
        assert!(rig.versions().iter().all(|version| version.compressed.is_none()));
    }
}
