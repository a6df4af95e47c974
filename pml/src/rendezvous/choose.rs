//! Which protocol moves a payload that is contiguous at both ends.

use railmpi_btl_api::Features;

use crate::Engine;
use crate::lane::LaneId;
use crate::params::Protocol;
use crate::wire::Offer;

#[derive(Default)]
pub(crate) struct Chooser {}

impl Engine {
    pub(super) fn choose(&mut self, lane: LaneId, offer: &Offer) -> Protocol {
        let features = self.state.lanes[lane].features;
        let get = offer.has(Offer::REGISTERED) && features.contains(Features::GET);
        let put = features.contains(Features::PUT);
        match self.state.config.protocol {
            Some(Protocol::Copy) => Protocol::Copy,
            Some(Protocol::Split) if get && put => Protocol::Split,
            Some(Protocol::Put) if put => Protocol::Put,
            _ if get => Protocol::Get,
            _ if put && !features.contains(Features::CPU_COPY) => Protocol::Put,
            _ => Protocol::Copy,
        }
    }
}
