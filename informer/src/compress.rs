//! zstd for many small documents that look alike.

use std::sync::OnceLock;

use parking_lot::Mutex;
use zstd::{bulk, zstd_safe};

const LEVEL: i32 = 1;
/// How many documents the dictionary is learnt from. These go without it.
const SAMPLES: usize = 256;
/// Bounds the memory and the time that learning takes.
const LONGEST_SAMPLE: usize = 8 << 10;
const DICTIONARY_SIZE: usize = 32 << 10;

/// One zstd frame. Its header says whether it needs the dictionary.
pub(crate) struct Packed(Box<[u8]>);

pub(crate) struct Compressor {
    packing: Mutex<Packing>,
    plain: Mutex<bulk::Decompressor<'static>>,
    trained: OnceLock<Mutex<bulk::Decompressor<'static>>>,
}

struct Packing {
    context: bulk::Compressor<'static>,
    /// Compressed, as a small cache may never have enough. `None` once learning has been tried.
    samples: Option<Vec<Packed>>,
}

impl Packing {
    fn pack(&mut self, bytes: &[u8]) -> Packed {
        let frame = self.context.compress(bytes).expect("zstd takes any bytes");
        // Copied: shrinking in place would leave a hole after each object.
        Packed(frame.as_slice().into())
    }
}

impl Compressor {
    pub fn new() -> Self {
        let context = bulk::Compressor::new(LEVEL).expect("the level is valid");
        let packing = Mutex::new(Packing { context, samples: Some(Vec::new()) });
        Self { packing, plain: Mutex::default(), trained: OnceLock::new() }
    }

    pub fn pack(&self, bytes: &[u8]) -> Packed {
        let mut packing = self.packing.lock();
        let packed = packing.pack(bytes);
        if let Some(mut samples) = packing.samples.take() {
            samples.push(packing.pack(&bytes[..bytes.len().min(LONGEST_SAMPLE)]));
            if samples.len() < SAMPLES {
                packing.samples = Some(samples);
            } else if let Ok(context) = self.learn(&samples) {
                packing.context = context;
            }
        }
        packed
    }

    /// Fails on documents that are too small to learn from, which then need no dictionary.
    fn learn(&self, samples: &[Packed]) -> std::io::Result<bulk::Compressor<'static>> {
        let samples = Vec::from_iter(samples.iter().map(|sample| self.unpack(sample)));
        let dictionary = zstd::dict::from_samples(&samples, DICTIONARY_SIZE)?;
        let decompressor = bulk::Decompressor::with_dictionary(&dictionary)?;
        self.trained.get_or_init(|| Mutex::new(decompressor));
        bulk::Compressor::with_dictionary(LEVEL, &dictionary)
    }

    pub fn unpack(&self, Packed(frame): &Packed) -> Vec<u8> {
        let trained = zstd_safe::get_dict_id_from_frame(frame).and(self.trained.get());
        let size = zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or(0);
        let bytes = trained.unwrap_or(&self.plain).lock().decompress(frame, size as usize);
        bytes.expect("a compressor is given only its own frames")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packs them all, checks that each reads back, and returns the packed sizes.
    fn round_trip(documents: impl Iterator<Item = Vec<u8>>) -> Vec<usize> {
        let compressor = Compressor::new();
        let packed = Vec::from_iter(documents.map(|bytes| (compressor.pack(&bytes), bytes)));
        for (packed, bytes) in &packed {
            assert_eq!(compressor.unpack(packed), *bytes);
        }
        packed.iter().map(|(packed, _)| packed.0.len()).collect()
    }

    #[test]
    fn the_dictionary_shrinks_later_documents_and_earlier_ones_still_read() {
        let mut rng = fastrand::Rng::with_seed(1);
        let common: String = (0..1000).map(|_| rng.alphanumeric()).collect();
        let sizes = round_trip((0..=SAMPLES).map(|n| format!("{n}{common}{n}").into_bytes()));
        assert!(sizes[SAMPLES] * 10 < sizes[0], "{sizes:?}");
    }

    #[test]
    fn documents_with_nothing_to_learn_from_read_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        round_trip((0..=SAMPLES).map(|_| Vec::new()));
        round_trip((0..=SAMPLES).map(|_| b"{}".to_vec()));
        let lengths = (0..=SAMPLES).map(|n| if n % 128 == 0 { 300_000 } else { 50 });
        round_trip(lengths.map(|length| (0..length).map(|_| rng.u8(..)).collect()));
    }
}
