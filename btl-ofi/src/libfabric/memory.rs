//! Registering memory in the way that the domain's mode bits ask for.

use std::ffi::c_void;
use std::ptr::null_mut;

use railmpi_btl_api::registration::Pin;
use railmpi_btl_api::{Access, Error, host};
use railmpi_libfabric_sys::{self as sys, fid, fid_domain, fid_mr};

use super::Description;
use super::library::check;
use super::objects::{Objects, close};

#[derive(Clone, Copy)]
pub struct Registration {
    pub object: *mut fid,
    pub descriptor: *mut c_void,
    pub key: u64,
    /// What peers call the first byte.
    pub address: u64,
}

/// It must not outlive the objects that it was made from.
pub struct Registrar {
    domain: *mut fid_domain,
    endpoint: *mut fid,
    mode: u32,
    key_mask: u64,
}

impl Registrar {
    pub fn new(description: &Description, objects: &Objects) -> Self {
        // SAFETY: a description has its attributes.
        let domain = unsafe { &*(*description.info.raw()).domain_attr };
        // The highest key of all stands for none.
        let key_mask = u64::MAX >> (65 - 8 * domain.mr_key_size.clamp(1, 8));
        Self { domain: objects.domain, endpoint: objects.endpoint.cast(), mode: domain.mr_mode as u32, key_mask }
    }

    pub fn wants_local_buffers(&self) -> bool {
        self.mode & sys::FI_MR_LOCAL != 0
    }

    /// Whether registering pins pages, and so is worth a cache.
    pub fn pins(&self) -> bool {
        self.mode & (sys::FI_MR_LOCAL | sys::FI_MR_ALLOCATED) != 0
    }

    pub fn register(&mut self, base: *mut u8, len: usize, rights: u32) -> Result<Registration, Error> {
        let (domain, mut region) = (self.domain, null_mut::<fid_mr>());
        // Where the key is ours to choose, a random one keeps strangers from naming the memory.
        let key = if self.mode & sys::FI_MR_PROV_KEY == 0 { host::secret() & self.key_mask } else { 0 };
        // SAFETY: the domain and the endpoint are open, and registering touches no byte.
        unsafe {
            let (owner, base) = (domain.cast(), base.cast());
            let code = call!(domain, mr.reg(owner, base, len, rights.into(), 0, key, 0, &mut region, null_mut()));
            check("register memory", code)?;
            let object = region.cast::<fid>();
            if self.mode & sys::FI_MR_ENDPOINT != 0 {
                let enable = || call!(object, ops.control(object, sys::FI_ENABLE as i32, null_mut()));
                check("bind registered memory", call!(object, ops.bind(object, self.endpoint, 0)))
                    .and_then(|()| check("enable registered memory", enable()))
                    .inspect_err(|_| _ = close(object))?;
            }
            let address = if self.mode & sys::FI_MR_VIRT_ADDR == 0 { 0 } else { base.addr() as u64 };
            Ok(Registration { object, descriptor: (*region).mem_desc, key: (*region).key, address })
        }
    }
}

impl Pin for Registrar {
    type Key = Registration;

    fn pin(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Registration, Error> {
        let changing = if access == Access::ReadWrite { sys::FI_READ | sys::FI_REMOTE_WRITE } else { 0 };
        self.register(base, len, sys::FI_WRITE | sys::FI_REMOTE_READ | changing)
    }

    fn unpin(&mut self, registration: Registration) {
        // SAFETY: the cache ends each registration once.
        unsafe { close(registration.object) };
    }
}
