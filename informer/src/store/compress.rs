//! zstd compression of many small, similar objects, with a dictionary trained on the first ones.

use std::{
    cell::RefCell,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use watchkeep_client::{Encoded, Encoding};
use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict};

const LEVEL: i32 = 1;
/// How many objects the dictionary is trained on. Those objects are compressed without it.
const SAMPLES: usize = 256;
/// Bounds the memory and the time that training takes.
const LONGEST_SAMPLE: usize = 8 << 10;
const DICTIONARY_SIZE: usize = 32 << 10;

thread_local! {
    // Contexts are large, so all caches share them, and no reader waits for another's.
    static COMPRESSION: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSION: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// One zstd frame. Its header says whether it needs the dictionary.
pub(super) struct Compressed(Box<[u8]>, Encoding);

pub(super) struct Compressor {
    /// Kept compressed, as a small cache never collects enough to train on. `None` once training has been tried.
    samples: Mutex<Option<Vec<Compressed>>>,
    dictionary: OnceLock<(CDict<'static>, DDict<'static>)>,
}

impl Compressor {
    pub fn new() -> Self {
        Self { samples: Mutex::new(Some(Vec::new())), dictionary: OnceLock::new() }
    }

    /// Only an object that `is_new` is a sample, so that updates of a few objects cause no training.
    pub fn compress(&self, Encoded { encoding, bytes }: &Encoded, is_new: bool) -> Compressed {
        let compressed = self.frame(bytes, *encoding);
        let enough = self.samples.lock().take_if(|samples| {
            let sample = &bytes[..bytes.len().min(LONGEST_SAMPLE)];
            samples.extend(is_new.then(|| self.frame(sample, *encoding)));
            samples.len() == SAMPLES
        });
        enough.inspect(|samples| self.train(samples));
        compressed
    }

    fn frame(&self, bytes: &[u8], encoding: Encoding) -> Compressed {
        let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
        let written = COMPRESSION.with_borrow_mut(|context| match self.dictionary.get() {
            Some((dictionary, _)) => context.compress_using_cdict(&mut frame, bytes, dictionary),
            None => context.compress(&mut frame, bytes, LEVEL),
        });
        written.expect("zstd takes any bytes");
        // Copy the frame, because shrinking its buffer in place would fragment the heap.
        Compressed(frame.as_slice().into(), encoding)
    }

    fn train(&self, samples: &[Compressed]) {
        let samples = Vec::from_iter(samples.iter().map(|sample| self.decompress(sample).bytes));
        // This fails if the samples are too small, and such objects need no dictionary.
        if let Ok(trained) = zstd::dict::from_samples(&samples, DICTIONARY_SIZE) {
            self.dictionary
                .get_or_init(|| (CDict::create(&trained, LEVEL), DDict::create(&trained)));
        }
    }

    pub fn decompress(&self, Compressed(frame, encoding): &Compressed) -> Encoded<'static> {
        let dictionary = zstd_safe::get_dict_id_from_frame(frame).and(self.dictionary.get());
        let size = zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or(0);
        let mut bytes = Vec::with_capacity(size as usize);
        let written = DECOMPRESSION.with_borrow_mut(|context| match dictionary {
            Some((_, dictionary)) => context.decompress_using_ddict(&mut bytes, frame, dictionary),
            None => context.decompress(&mut bytes, frame),
        });
        written.expect("a compressor is given only its own frames");
        Encoded { encoding: *encoding, bytes: bytes.into() }
    }
}

/// Compresses the bytes in one cache's [attachments](super::Attach), with a dictionary of their own.
#[derive(derive_more::Debug)]
#[debug("Packer")]
pub struct Packer(Arc<Compressor>);

/// What a [`Packer`] has compressed.
#[derive(derive_more::Debug)]
#[debug("Packed")]
pub struct Packed(Compressed, Arc<Compressor>);

impl Packer {
    pub(super) fn new() -> Self {
        Self(Arc::new(Compressor::new()))
    }

    /// Compresses these bytes.
    pub fn pack(&self, encoded: &Encoded) -> Packed {
        Packed(self.0.compress(encoded, true), self.0.clone())
    }
}

impl Packed {
    /// The bytes as they were.
    pub fn unpack(&self) -> Encoded<'static> {
        self.1.decompress(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(documents: impl Iterator<Item = Vec<u8>>) -> Vec<usize> {
        let compressor = Compressor::new();
        let compress = |bytes: &[u8]| {
            compressor.compress(&Encoded { encoding: Encoding::Json, bytes: bytes.into() }, true)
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
