//! Logs where a release's variables and a version's images part ways.

use std::collections::HashSet;

use parking_lot::Mutex;
use watchkeep::Key;

use super::{image::Image, release::Release, types::Status};

#[derive(Default)]
pub struct Warnings {
    /// The versions whose kept images have been named, as that stays true from sync to sync.
    told: Mutex<HashSet<Key>>,
}

impl Warnings {
    /// Call it once the status has gone from `old` to `new`, which may be the same.
    pub fn after_sync(&self, key: &Key, release: &Release, old: &Status, new: &Status) {
        let version = &release.version;
        if let Some(remembered) = old.container_image_version_defaults.get(version) {
            let kept = remembered.missing_from(&release.images);
            if !kept.is_empty() && self.told.lock().insert(key.clone()) {
                let images = names(&kept);
                tracing::warn!(
                    version,
                    images,
                    "no variable sets these remembered images; keeping them"
                );
            }
            let now = new.container_image_version_defaults.get(version);
            for (&image, was) in remembered.single.iter().filter(|(_, was)| !was.is_empty()) {
                if let Some(now) = now.and_then(|now| now.get(image)).filter(|now| now != was) {
                    tracing::warn!(version, %image, was, now, "a variable replaces a remembered image");
                }
            }
        }
        let withdrawn = old.container_images.missing_from(&new.container_images);
        if !withdrawn.is_empty() {
            let images = names(&withdrawn);
            tracing::warn!(images, "the target lacks these images, which are no longer published");
        }
    }

    pub fn forget(&self, key: &Key) {
        self.told.lock().remove(key);
    }
}

fn names(images: &[Image]) -> String {
    Vec::from_iter(images.iter().map(Image::to_string)).join(",")
}
