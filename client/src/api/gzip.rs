//! Expands a compressed body a little at a time, so that the limits on its content also bound the memory that it takes.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;

use crate::ApiError;

pub(super) struct Gunzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    input: Bytes,
}

fn damaged(_: io::Error) -> ApiError {
    ApiError::bad_reply("the body's gzip is damaged or cut short")
}

impl Gunzip {
    pub fn new() -> Self {
        Self { decoder: MultiGzDecoder::new(Vec::new()), input: Bytes::new() }
    }

    /// Call it only after [`next`](Self::next) has returned `None`.
    pub fn push(&mut self, compressed: Bytes) {
        self.input = compressed;
    }

    /// More of the content, or `None` if that needs more input. One write fills at most the decoder's 32 KiB buffer.
    pub fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        while self.input.has_remaining() && self.decoder.get_ref().is_empty() {
            match self.decoder.write(&self.input).map_err(damaged)? {
                0 => return Err(damaged(io::ErrorKind::WriteZero.into())),
                used => self.input.advance(used),
            }
        }
        Ok(self.take())
    }

    /// The rest of the content, once the input has ended and its checksum is right.
    pub fn finish(mut self) -> Result<Option<Bytes>, ApiError> {
        self.decoder.try_finish().map_err(damaged)?;
        Ok(self.take())
    }

    fn take(&mut self) -> Option<Bytes> {
        Some(std::mem::take(self.decoder.get_mut()).into()).filter(Bytes::has_remaining)
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};

    use super::*;

    fn compress(content: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(content).unwrap();
        encoder.finish().unwrap()
    }

    fn expand(compressed: &[u8], chunk_size: usize) -> Result<Vec<Bytes>, ApiError> {
        let (mut gunzip, mut pieces) = (Gunzip::new(), Vec::new());
        for chunk in compressed.chunks(chunk_size) {
            gunzip.push(Bytes::copy_from_slice(chunk));
            while let Some(piece) = gunzip.next()? {
                pieces.push(piece);
            }
        }
        pieces.extend(gunzip.finish()?);
        Ok(pieces)
    }

    #[test]
    fn a_chunk_that_expands_a_thousandfold_comes_in_small_pieces() {
        let content = vec![b' '; 4 << 20];
        for chunk_size in [1, 100, usize::MAX] {
            let pieces = expand(&compress(&content), chunk_size).unwrap();
            assert!(pieces.iter().all(|piece| piece.len() <= 128 << 10));
            assert!(pieces.concat() == content);
        }
    }

    #[test]
    fn a_body_that_is_cut_or_changed_anywhere_is_an_error_or_the_same() {
        let content = b"one Pod, another Pod, and a third Pod";
        let compressed = compress(content);
        for at in 0..compressed.len() {
            assert!(expand(&compressed[..at], 7).is_err(), "cut at {at}");
            let mut changed = compressed.clone();
            changed[at] ^= 0x10;
            assert!(expand(&changed, 7).ok().is_none_or(|pieces| pieces.concat() == content));
        }
    }
}
