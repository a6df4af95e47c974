//! Asking libfabric what it offers, on the terms that a [`Port`](super::Port) can keep.

use std::ffi::CString;
use std::ptr::{NonNull, null, null_mut};

use railmpi_btl_api::{Error, Settings};
use railmpi_libfabric_sys::{self as sys, Fabric, fi_info};
use serde::{Deserialize, Serialize};

use super::library::{failure, library, string};

/// The version of the interface. Below it EFA leaves the device's RDMA off, and above it structures have grown.
const VERSION: u32 = 1 << 16 | 18;

/// What an endpoint promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Service {
    #[default]
    Reliable,
    Datagram,
}

/// A list of descriptions that libfabric has allocated. Each has all its attribute structures.
pub(super) struct Info(&'static Fabric, NonNull<fi_info>);

// SAFETY: it is plain memory that belongs to no thread.
unsafe impl Send for Info {}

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

    fn query(provider: Option<&str>, service: Service, caps: u64) -> Result<Option<Self>, Error> {
        let library = library()?;
        let provider = provider.and_then(|name| CString::new(name).ok());
        // SAFETY: the hints are libfabric's own allocation, and it frees the name with them.
        unsafe {
            let (hints, mut list) = (Self::copy(library, null())?, null_mut());
            let wanted = &mut *hints.raw();
            let domain = &mut *wanted.domain_attr;
            wanted.caps = caps;
            wanted.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
            if service == Service::Datagram {
                wanted.mode |= sys::FI_MSG_PREFIX;
                (*wanted.ep_attr).type_ = sys::FI_EP_DGRAM;
            } else {
                domain.resource_mgmt = sys::FI_RM_ENABLED;
                (*wanted.ep_attr).type_ = sys::FI_EP_RDM;
            }
            let mut registration = sys::FI_MR_ALLOCATED | sys::FI_MR_ENDPOINT;
            if caps & u64::from(sys::FI_TAGGED) == 0 {
                registration |= sys::FI_MR_LOCAL;
            } else {
                // The provider then registers the program's buffers by itself.
                [(*wanted.tx_attr).msg_order, (*wanted.rx_attr).msg_order] = [sys::FI_ORDER_SAS.into(); 2];
                domain.cq_data_size = size_of::<u32>();
            }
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
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Prefixes {
    pub sending: usize,
    pub receiving: usize,
}

impl Prefixes {
    pub fn longer(self) -> usize {
        self.sending.max(self.receiving)
    }
}

/// What libfabric says of one kind of endpoint on one domain. A list of these is the section `ofi` of a saved survey.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub service: Service,
    pub provider: String,
    pub fabric: String,
    pub domain: String,
    pub address_format: u32,
    pub has_ip_address: bool,
    pub leaves_host: bool,
    pub has_rma: bool,
    pub has_multi_receive: bool,
    /// Zero unless tags were asked for.
    pub tag_bits: u32,
    pub longest_message: usize,
    pub prefixes: Prefixes,
    pub bandwidth_mbs: Option<u32>,
    pub pci: Option<String>,
    pub numa_node: Option<u32>,
}

impl Facts {
    pub fn is_local(&self) -> bool {
        self.domain == "lo" || !self.leaves_host
    }
}

/// Such an endpoint, ready to be opened.
pub struct Description {
    pub facts: Facts,
    pub(super) info: Info,
}

/// Whether a provider keeps a multi-receive buffer until all its messages are whole. Others give it back with the one
/// that began last, and go on writing to it.
fn keeps_buffers(provider: &str, major_version: u32) -> bool {
    ["cxi", "efa", "opx", "psm2", "psm3", "shm", "sockets"].contains(&provider)
        || major_version >= 2 && (provider == "tcp" || provider.ends_with(";ofi_rxm"))
}

/// The capabilities to ask for, best first.
fn wishes(service: Service, settings: &Settings) -> Vec<u64> {
    let multi = if settings.switch(&crate::MULTI_RECEIVE) { sys::FI_MULTI_RECV } else { 0 };
    let mut all = if service == Service::Reliable { vec![sys::FI_RMA | multi, sys::FI_RMA, multi, 0] } else { vec![0] };
    all.dedup();
    all.into_iter().map(|more| u64::from(sys::FI_MSG | more)).collect()
}

impl Description {
    /// What one provider has, or all of them, best first.
    pub fn all(provider: Option<&str>, service: Service, settings: &Settings) -> Result<Vec<Self>, Error> {
        Self::best(provider, service, wishes(service, settings))
    }

    /// The same for endpoints that match tags.
    pub fn all_tagged(provider: Option<&str>, settings: &Settings) -> Result<Vec<Self>, Error> {
        let wishes = wishes(Service::Reliable, settings).into_iter().map(|caps| caps | u64::from(sys::FI_TAGGED));
        Self::best(provider, Service::Reliable, wishes.collect())
    }

    fn best(provider: Option<&str>, service: Service, wishes: Vec<u64>) -> Result<Vec<Self>, Error> {
        for caps in wishes {
            let mut all = Self::list(provider, service, caps)?;
            if all.is_empty() {
                continue;
            }
            // Some providers say that they reach other hosts only when they are asked. usnic refuses the question.
            if service == Service::Reliable {
                all.splice(..0, Self::list(provider, service, caps | sys::FI_REMOTE_COMM | sys::FI_LOCAL_COMM)?);
            }
            return Ok(all);
        }
        Ok(Vec::new())
    }

    fn list(provider: Option<&str>, service: Service, caps: u64) -> Result<Vec<Self>, Error> {
        let Some(list) = Info::query(provider, service, caps)? else { return Ok(Vec::new()) };
        // SAFETY: the entries live as long as `list`.
        unsafe {
            let entries = std::iter::successors(list.raw().as_ref(), |entry| entry.next.as_ref());
            entries.map(|entry| Ok(Self::new(Info::copy(list.0, entry)?, service, caps))).collect()
        }
    }

    /// Multi-receive and tags need the longer one, which datagram providers may lack.
    pub(super) fn queue_format(&self) -> sys::fi_cq_format {
        if self.facts.service == Service::Reliable { sys::FI_CQ_FORMAT_TAGGED } else { sys::FI_CQ_FORMAT_MSG }
    }

    fn new(info: Info, service: Service, asked: u64) -> Self {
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
            let pci = pci
                .map(|it| format!("{:04x}:{:02x}:{:02x}.{:x}", it.domain_id, it.bus_id, it.device_id, it.function_id));
            let node = |pci| std::fs::read_to_string(format!("/sys/bus/pci/devices/{pci}/numa_node")).ok();
            let provider = string(fabric.prov_name);
            let is_multi = asked & u64::from(sys::FI_MULTI_RECV) != 0;
            let facts = Facts {
                service,
                has_multi_receive: is_multi && keeps_buffers(&provider, info.0.fi_version() >> 16),
                provider,
                fabric: string(fabric.name),
                domain: string(domain.name),
                address_format: entry.addr_format,
                has_ip_address: [sys::FI_SOCKADDR_IN, sys::FI_SOCKADDR_IN6].contains(&entry.addr_format),
                leaves_host: service == Service::Datagram
                    || (asked | entry.caps | domain.caps) & sys::FI_REMOTE_COMM != 0,
                has_rma: entry.caps & u64::from(sys::FI_RMA) != 0 && domain.mr_key_size <= 8,
                tag_bits: match endpoint.mem_tag_format {
                    _ if asked & u64::from(sys::FI_TAGGED) == 0 => 0,
                    0 => u64::BITS,
                    format => format.ilog2() + 1,
                },
                longest_message: endpoint.max_msg_size,
                prefixes: Prefixes { sending: prefix((*entry.tx_attr).mode), receiving: prefix((*entry.rx_attr).mode) },
                bandwidth_mbs: link.map(|link| (link.speed / 8_000_000) as u32).filter(|speed| *speed != 0),
                numa_node: pci.as_ref().and_then(node).and_then(|node| node.trim().parse().ok()),
                pci,
            };
            Self { facts, info }
        }
    }
}
