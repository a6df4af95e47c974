//! Open MPI's extension that says where a process may run.

use std::fs::read_to_string;

use railmpi_ffi::abi::Constants;

use crate::A;

const ROOM: usize = 1024;

/// The processors that a thread may run on, as Linux lists them.
fn allowed(status: &str) -> Option<String> {
    read_to_string(status).ok()?.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).map(String::from)
}

/// Both formats give lists of processors: those of the process, those of this thread, and those of the host.
#[unsafe(no_mangle)]
extern "C" fn OMPI_Affinity_str(
    _format: i32,
    by_launcher: Option<&mut [u8; ROOM]>,
    current: Option<&mut [u8; ROOM]>,
    available: Option<&mut [u8; ROOM]>,
) -> i32 {
    let online = read_to_string("/sys/devices/system/cpu/online").ok();
    let lists = [allowed("/proc/self/status"), allowed("/proc/thread-self/status"), online];
    for (place, list) in [by_launcher, current, available].into_iter().zip(lists) {
        let (Some(place), Some(list)) = (place, list) else { return A::ERR_OTHER };
        place.fill(0);
        place[..ROOM - 1]
            .iter_mut()
            .zip(format!("processors {}", list.trim()).bytes())
            .for_each(|(at, byte)| *at = byte);
    }
    A::SUCCESS
}
