//! zstd compression of many small, similar objects, with a dictionary trained on the first ones.

use std::sync::OnceLock;

use parking_lot::Mutex;
use watchkeep_client::{Encoded, Encoding};
use zstd::{bulk, zstd_safe};

const LEVEL: i32 = 1;
/// How many objects the dictionary is trained on. Those objects are compressed without it.
const SAMPLES: usize = 256;
/// Bounds the memory and the time that training takes.
const LONGEST_SAMPLE: usize = 8 << 10;
const DICTIONARY_SIZE: usize = 32 << 10;

/// One zstd frame. Its header says whether it needs the dictionary.
pub(crate) struct Compressed(Box<[u8]>, Encoding);

pub(crate) struct Compressor {
    compression: Mutex<Compression>,
    plain: Mutex<bulk::Decompressor<'static>>,
    trained: OnceLock<Mutex<bulk::Decompressor<'static>>>,
}

struct Compression {
    context: bulk::Compressor<'static>,
    /// Kept compressed, as a small cache may never collect enough to train on. `None` once training has been tried.
    samples: Option<Vec<Compressed>>,
}

impl Compression {
    fn compress(&mut self, bytes: &[u8], encoding: Encoding) -> Compressed {
        let frame = self.context.compress(bytes).expect("zstd takes any bytes");
        // Copy the frame, because shrinking its buffer in place would fragment the heap.
        Compressed(frame.as_slice().into(), encoding)
    }
}

impl Compressor {
    pub fn new() -> Self {
        let context = bulk::Compressor::new(LEVEL).expect("the level is valid");
        let compression = Mutex::new(Compression { context, samples: Some(Vec::new()) });
        Self { compression, plain: Mutex::default(), trained: OnceLock::new() }
    }

    pub fn compress(&self, Encoded { encoding, bytes }: &Encoded) -> Compressed {
        let mut compression = self.compression.lock();
        let compressed = compression.compress(bytes, *encoding);
        if let Some(mut samples) = compression.samples.take() {
            samples
                .push(compression.compress(&bytes[..bytes.len().min(LONGEST_SAMPLE)], *encoding));
            if samples.len() < SAMPLES {
                compression.samples = Some(samples);
            } else if let Ok(context) = self.train(&samples) {
                compression.context = context;
            }
        }
        compressed
    }

    /// Trains the dictionary. Fails if the samples are too small, and such objects need no dictionary.
    fn train(&self, samples: &[Compressed]) -> std::io::Result<bulk::Compressor<'static>> {
        let samples = Vec::from_iter(samples.iter().map(|sample| self.decompress(sample).bytes));
        let dictionary = zstd::dict::from_samples(&samples, DICTIONARY_SIZE)?;
        let decompressor = bulk::Decompressor::with_dictionary(&dictionary)?;
        self.trained.get_or_init(|| Mutex::new(decompressor));
        bulk::Compressor::with_dictionary(LEVEL, &dictionary)
    }

    pub fn decompress(&self, Compressed(frame, encoding): &Compressed) -> Encoded<'static> {
        let trained = zstd_safe::get_dict_id_from_frame(frame).and(self.trained.get());
        let size = zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or(0);
        let bytes = trained.unwrap_or(&self.plain).lock().decompress(frame, size as usize);
        let bytes = bytes.expect("a compressor is given only its own frames").into();
        Encoded { encoding: *encoding, bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(documents: impl Iterator<Item = Vec<u8>>) -> Vec<usize> {
        let compressor = Compressor::new();
        let compress = |bytes: &[u8]| {
            compressor.compress(&Encoded { encoding: Encoding::Json, bytes: bytes.into() })
        };
        let compressed = Vec::from_iter(documents.map(|bytes| (compress(&bytes), bytes)));
        for (compressed, bytes) in &compressed {
            assert_eq!(compressor.decompress(compressed).bytes, *bytes);
        }
        compressed.iter().map(|(compressed, _)| compressed.0.len()).collect()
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
