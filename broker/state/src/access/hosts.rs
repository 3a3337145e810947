//! The addresses that an ACL's host stands for.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    All,
    /// The addresses that share this many leading bits with this one.
    Block(IpAddr, u32),
    /// As in Kafka, a name is stored and never resolved.
    None,
}

/// An address's bits, from the top of the number, and how many it has.
fn bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}

impl Hosts {
    pub fn parse(text: &str) -> Self {
        if text == super::ANY {
            return Self::All;
        }
        let (address, length) = text.split_once('/').map_or((text, None), |(it, bits)| (it, Some(bits)));
        let Ok(address) = address.parse::<IpAddr>() else { return Self::None };
        match length.map(str::parse::<u32>) {
            None => Self::Block(address.to_canonical(), bits(address.to_canonical()).1),
            // Callers' addresses are canonical, so a block of IPv4-mapped ones would hold nobody.
            Some(Ok(length)) if length <= bits(address).1 && address == address.to_canonical() => {
                Self::Block(address, length)
            }
            Some(_) => Self::None,
        }
    }

    pub fn contains(self, address: IpAddr) -> bool {
        match self {
            Self::All => true,
            Self::Block(block, length) => {
                let ((ours, our_width), (theirs, their_width)) = (bits(block), bits(address.to_canonical()));
                our_width == their_width && (ours ^ theirs).leading_zeros() >= length
            }
            Self::None => false,
        }
    }
}
