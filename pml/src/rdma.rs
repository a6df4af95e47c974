//! Hands the memory of buffers to rails.
//!
//! A [`Buffer`]'s maker vouches for its bytes until its request is complete, or its window is concealed. The engine ends
//! every registration and every transfer before either, which is all that the rails' contract asks.

use std::mem::MaybeUninit;

use railmpi_btl_api::{Access, Atomic, Btl, Endpoint, Error, Header, Posted, Region, Remote, Token, Transfer};
use railmpi_datatype::Buffer;

/// Registers a contiguous buffer.
pub(crate) fn register(btl: &mut dyn Btl, memory: &Buffer, access: Access) -> Result<Region, Error> {
    let (rdma, base) = btl.rdma().zip(memory.contiguous()).ok_or_else(|| Error::new("the rail cannot register it"))?;
    // SAFETY: see above.
    unsafe { rdma.register(base, memory.len(), access) }
}

/// Registers a contiguous buffer as a window.
pub(crate) fn expose(btl: &mut dyn Btl, memory: &Buffer) -> Result<Region, Error> {
    let (rdma, base) = btl.rdma().zip(memory.contiguous()).ok_or_else(|| Error::new("the rail cannot register it"))?;
    // SAFETY: see above.
    unsafe { rdma.expose(base, memory.len()) }
}

/// Whether a message had better be registered than copied.
pub(crate) fn is_worth_registering(btl: &mut dyn Btl, memory: &Buffer, access: Access) -> bool {
    btl.rdma()
        .zip(memory.contiguous())
        .is_some_and(|(rdma, base)| rdma.is_worth_registering(base, memory.len(), access))
}

/// Registered bytes, and the place at a peer that they go to or come from.
pub(crate) struct Pinned(Transfer);

impl Pinned {
    /// `region` is what [`register`] gave for `local`, unless the rail needs none for so few bytes.
    pub fn new(local: &Buffer, region: Region, peer: Endpoint, remote: Remote, token: Token) -> Option<Self> {
        Some(Self(Transfer { peer, local: local.contiguous()?, region, remote, len: local.len(), token }))
    }

    pub fn address_for_peers(&self) -> Remote {
        self.0.region.remote
    }

    pub fn put(self, btl: &mut dyn Btl, notice: Option<Header>) -> Posted {
        // SAFETY: see above.
        btl.rdma().map_or(Posted::Refused, |rdma| unsafe { rdma.put(self.0, notice) })
    }

    pub fn atomic(self, btl: &mut dyn Btl, operation: Atomic) -> Posted {
        // SAFETY: see above.
        btl.rdma().map_or(Posted::Refused, |rdma| unsafe { rdma.atomic(self.0, operation) })
    }

    pub fn get(self, btl: &mut dyn Btl) -> Posted {
        // SAFETY: see above.
        btl.rdma().map_or(Posted::Refused, |rdma| unsafe { rdma.get(self.0) })
    }
}

/// Has one of the engine's packers fill the room of a frame, and gives what it has written.
pub(crate) fn packed<'a>(room: &'a mut [MaybeUninit<u8>], pack: &mut dyn FnMut(&mut [MaybeUninit<u8>])) -> &'a [u8] {
    pack(room);
    // SAFETY: as `Btl::send_packed` demands, a packer writes every byte.
    unsafe { room.assume_init_ref() }
}
