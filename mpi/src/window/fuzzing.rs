//! What the fuzz targets need of a window's private parts.

use super::Window;
use super::active_message::{ActiveMessage, DATA, HEADER};
use crate::Tag;

impl Window {
    /// The tags of an active message and of its data, on [`Window::comm`].
    pub const TAGS: [Tag; 2] = [HEADER, DATA];

    /// The packed size of what active messages name. With elements that overlap it can be far more than the window has.
    pub fn bytes_named_by(message: &[u8]) -> Option<u128> {
        let (ActiveMessage::Access { elements, len, .. }, rest) = postcard::take_from_bytes(message).ok()? else {
            return None;
        };
        let own = elements.datatype().map_or(0, |ty| elements.count as u128 * ty.size() as u128);
        Some(own.max(rest.get(len..).and_then(Self::bytes_named_by).unwrap_or(0)))
    }
}
