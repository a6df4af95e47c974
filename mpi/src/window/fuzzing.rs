//! What the fuzz targets need of a window's private parts.

use super::Window;
use super::order::{DATA, ORDER, Order};
use crate::Tag;

impl Window {
    /// The tags of an order and of its data, on [`Window::comm`].
    pub const TAGS: [Tag; 2] = [ORDER, DATA];

    /// The packed size of what an order names. With elements that overlap it can be far more than the window has.
    pub fn bytes_named_by(order: &[u8]) -> Option<u128> {
        let (Order::Access { elements, .. }, _) = postcard::take_from_bytes(order).ok()? else { return None };
        Some(elements.count as u128 * elements.datatype().ok()?.size() as u128)
    }
}
