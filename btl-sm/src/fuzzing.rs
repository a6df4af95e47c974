//! What the fuzz targets need of this crate's private parts.

use crate::address::Address;

/// Reads an address and writes it again. Connecting is left out, as it would open descriptors of any process.
pub fn rewrite_address(bytes: &[u8]) -> Option<Vec<u8>> {
    let address = Address::parse(bytes).ok()?;
    std::hint::black_box((address.owner(), address.ticket()));
    Some(bytemuck::bytes_of(&address.to_words()).to_vec())
}
