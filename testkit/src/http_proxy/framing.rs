//! Where one event of a watch ends and the next begins.

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};

pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone, Copy)]
pub(super) enum Framing {
    /// JSON: an event on each line.
    Lines,
    /// Protobuf: each event follows its length.
    Lengths,
}

impl Framing {
    pub fn of(response: &HeaderMap) -> Option<Self> {
        match response.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()? {
            "application/json" => Some(Self::Lines),
            PROTOBUF => Some(Self::Lengths),
            _ => None,
        }
    }

    /// The length of the first event, if all of it is there.
    pub fn first_event(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Lines => Some(bytes.iter().position(|&byte| byte == b'\n')? + 1),
            Self::Lengths => {
                let (length, rest) = bytes.split_first_chunk()?;
                Some(rest.get(..u32::from_be_bytes(*length) as usize)?.len() + length.len())
            }
        }
    }

    pub fn frame(self, event: &[u8]) -> Bytes {
        match self {
            Self::Lines => [event, b"\n"].concat().into(),
            Self::Lengths => [&(event.len() as u32).to_be_bytes(), event].concat().into(),
        }
    }
}
