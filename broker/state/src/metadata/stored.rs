//! Structs that are stored: rkyv's bytes in an envelope.
//!
//! rkyv has no schema evolution. A struct that has been released never changes; a new layout is a new
//! struct with the next version.

use millrace_wire::envelope::{self, Envelope, EnvelopeError};
use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::Error;
use rkyv::ser::allocator::ArenaHandle;
use rkyv::util::AlignedVec;
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Envelope(#[from] EnvelopeError),
    #[error("a record of type {kind}, version {version}, is not known to this release")]
    Unknown { kind: u16, version: u16 },
    #[error("a record of type {kind}, version {version}, is malformed")]
    Malformed { kind: u16, version: u16 },
}

impl DecodeError {
    pub fn unknown(envelope: &Envelope<'_>) -> Self {
        Self::Unknown { kind: envelope.kind, version: envelope.version }
    }
}

pub trait Stored:
    Sized
    + Archive<
        Archived: for<'a> CheckBytes<HighValidator<'a, Error>> + Deserialize<Self, HighDeserializer<Error>>,
    > + for<'a> Serialize<HighSerializer<AlignedVec, ArenaHandle<'a>, Error>>
{
    /// The envelope's type and version.
    const TAG: (u16, u16);

    /// Appends this value's envelope to `out`.
    fn seal(&self, out: &mut Vec<u8>) {
        let payload = rkyv::to_bytes::<Error>(self).expect("a record is far smaller than rkyv's 2 GiB");
        envelope::seal(Self::TAG.0, Self::TAG.1, &payload, out);
    }

    fn decode(envelope: &Envelope<'_>) -> Result<Self, DecodeError> {
        let (kind, version) = Self::TAG;
        if (envelope.kind, envelope.version) != Self::TAG {
            return Err(DecodeError::unknown(envelope));
        }
        rkyv::from_bytes::<Self, Error>(envelope.payload)
            .map_err(|_| DecodeError::Malformed { kind, version })
    }

    /// Reads the envelope at the front of `bytes`, and returns what follows it too.
    fn open(bytes: &[u8]) -> Result<(Self, &[u8]), DecodeError> {
        let (envelope, rest) = envelope::open(bytes)?;
        Ok((Self::decode(&envelope)?, rest))
    }
}
