//! Asking libfabric what it offers, on the terms that a [`Port`](super::Port) can keep.

use std::ffi::CString;
use std::ptr::{NonNull, null, null_mut};

use railmpi_btl_api::Error;
use railmpi_libfabric_sys::{self as sys, Fabric, fi_info};

use super::library::{failure, library, string};

/// The version of the interface that the bindings were made from.
const VERSION: u32 = 1 << 16 | 17;

/// What an endpoint promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Reliable,
    Datagram,
}

/// A list of descriptions that libfabric has allocated. Each has all its attribute structures.
pub(super) struct Info(&'static Fabric, NonNull<fi_info>);

impl Info {
    /// A copy of one entry, or for null a blank one.
    unsafe fn copy(library: &'static Fabric, entry: *const fi_info) -> Result<Self, Error> {
        // SAFETY: the caller passes null or an entry of libfabric's.
        let copy = NonNull::new(unsafe { library.fi_dupinfo(entry) });
        copy.map(|copy| Self(library, copy)).ok_or_else(|| failure("describe an endpoint", libc::ENOMEM))
    }

    pub fn raw(&self) -> *mut fi_info {
        self.1.as_ptr()
    }

    fn query(provider: Option<&str>, service: Service, caps: u32) -> Result<Option<Self>, Error> {
        let library = library()?;
        let provider = provider.and_then(|name| CString::new(name).ok());
        // SAFETY: the hints are libfabric's own allocation, and it frees the name with them.
        unsafe {
            let (hints, mut list) = (Self::copy(library, null())?, null_mut());
            let wanted = &mut *hints.raw();
            let domain = &mut *wanted.domain_attr;
            wanted.caps = caps.into();
            wanted.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
            if service == Service::Datagram {
                wanted.mode |= sys::FI_MSG_PREFIX;
                (*wanted.ep_attr).type_ = sys::FI_EP_DGRAM;
            } else {
                domain.resource_mgmt = sys::FI_RM_ENABLED;
                (*wanted.ep_attr).type_ = sys::FI_EP_RDM;
            }
            let registration = sys::FI_MR_LOCAL | sys::FI_MR_ALLOCATED | sys::FI_MR_ENDPOINT;
            domain.mr_mode = (registration | sys::FI_MR_VIRT_ADDR | sys::FI_MR_PROV_KEY) as i32;
            domain.threading = sys::FI_THREAD_DOMAIN;
            (*wanted.fabric_attr).prov_name = provider.map_or(null_mut(), |name| libc::strdup(name.as_ptr()));
            match -library.fi_getinfo(library.fi_version().min(VERSION), null(), null(), 0, wanted, &mut list) {
                0 | libc::ENODATA => Ok(NonNull::new(list).map(|list| Self(library, list))),
                code => Err(failure("list libfabric's endpoints", code)),
            }
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list is ours.
        unsafe { self.0.fi_freeinfo(self.raw()) };
    }
}

/// The bytes before each message that belong to the provider. `verbs` has some only when receiving.
#[derive(Clone, Copy)]
pub struct Prefixes {
    pub sending: usize,
    pub receiving: usize,
}

impl Prefixes {
    pub fn longer(self) -> usize {
        self.sending.max(self.receiving)
    }
}

/// One kind of endpoint on one domain.
pub struct Offer {
    pub service: Service,
    pub provider: String,
    pub fabric: String,
    pub domain: String,
    pub address_format: u32,
    pub leaves_host: bool,
    pub has_rma: bool,
    /// Whether transfers advance without calls to the library.
    pub progresses_alone: bool,
    pub longest_message: usize,
    pub prefixes: Prefixes,
    pub bandwidth_mbs: Option<u32>,
    pub pci_address: Option<String>,
    pub(super) info: Info,
}

impl Offer {
    /// What one provider offers, or all of them, best first.
    pub fn all(provider: Option<&str>, service: Service) -> Result<Vec<Self>, Error> {
        let mut list = None;
        if service == Service::Reliable {
            list = Info::query(provider, service, sys::FI_MSG | sys::FI_RMA)?;
        }
        if list.is_none() {
            list = Info::query(provider, service, sys::FI_MSG)?;
        }
        let Some(list) = list else { return Ok(Vec::new()) };
        // SAFETY: the entries live as long as `list`.
        unsafe {
            let entries = std::iter::successors(list.raw().as_ref(), |entry| entry.next.as_ref());
            entries.map(|entry| Ok(Self::new(Info::copy(list.0, entry)?, service))).collect()
        }
    }

    fn new(info: Info, service: Service) -> Self {
        // SAFETY: `info` has its attributes, and the pointers that may be null are checked.
        unsafe {
            let entry = &*info.raw();
            let (fabric, domain, endpoint) = (&*entry.fabric_attr, &*entry.domain_attr, &*entry.ep_attr);
            let link = entry.nic.as_ref().and_then(|nic| nic.link_attr.as_ref());
            let bus = entry.nic.as_ref().and_then(|nic| nic.bus_attr.as_ref());
            let pci = bus.filter(|bus| bus.bus_type == sys::FI_BUS_PCI).map(|bus| bus.attr.pci);
            // The endpoint's own mode counts only where neither direction speaks of a prefix.
            let directed = ((*entry.tx_attr).mode | (*entry.rx_attr).mode) & sys::FI_MSG_PREFIX != 0;
            let prefix = |mode: u64| match if directed { mode } else { entry.mode } & sys::FI_MSG_PREFIX {
                0 => 0,
                _ => endpoint.msg_prefix_size,
            };
            Self {
                service,
                provider: string(fabric.prov_name),
                fabric: string(fabric.name),
                domain: string(domain.name),
                address_format: entry.addr_format,
                leaves_host: (entry.caps | domain.caps) & sys::FI_REMOTE_COMM != 0,
                has_rma: entry.caps & u64::from(sys::FI_RMA) != 0 && domain.mr_key_size <= 8,
                progresses_alone: domain.data_progress == sys::FI_PROGRESS_AUTO,
                longest_message: endpoint.max_msg_size,
                prefixes: Prefixes { sending: prefix((*entry.tx_attr).mode), receiving: prefix((*entry.rx_attr).mode) },
                bandwidth_mbs: link.map(|link| (link.speed / 8_000_000) as u32).filter(|speed| *speed != 0),
                pci_address: pci.map(|pci| {
                    format!("{:04x}:{:02x}:{:02x}.{:x}", pci.domain_id, pci.bus_id, pci.device_id, pci.function_id)
                }),
                info,
            }
        }
    }

    pub fn has_ip_address(&self) -> bool {
        [sys::FI_SOCKADDR_IN, sys::FI_SOCKADDR_IN6].contains(&self.address_format)
    }
}
