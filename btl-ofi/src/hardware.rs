//! Finding adapters that need libfabric, from sysfs alone: loading the library takes longer than starting a job.

use std::path::Path;

/// Kernel drivers, and the providers for their adapters, best first.
const DRIVERS: [(&str, &[&str]); 3] = [("efa", &["efa"]), ("usnic_verbs", &["usnic"]), ("hfi1", &["opx", "psm2"])];

/// The providers for the adapters under `classes`, which is `/sys/class`.
pub fn providers(classes: &Path) -> Vec<&'static str> {
    let devices = |class| std::fs::read_dir(classes.join(class)).into_iter().flatten().flatten();
    let drivers: Vec<_> =
        devices("infiniband").filter_map(|device| device.path().join("device/driver").read_link().ok()).collect();
    let present = DRIVERS.iter().filter(|(name, _)| drivers.iter().any(|driver| driver.ends_with(name)));
    let slingshot = devices("cxi").next().map(|_| "cxi");
    slingshot.into_iter().chain(present.flat_map(|(_, providers)| providers.iter().copied())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_adapters_that_verbs_does_not_serve_count() {
        let classes = tempfile::tempdir().unwrap();
        let add = |device: &str, driver: &str| {
            let device = classes.path().join(device).join("device");
            std::fs::create_dir_all(&device).unwrap();
            std::os::unix::fs::symlink(format!("../../bus/pci/drivers/{driver}"), device.join("driver")).unwrap();
            providers(classes.path())
        };
        assert_eq!(add("infiniband/mlx5_0", "mlx5_core"), [""; 0]);
        assert_eq!(add("infiniband/rdmap0s6", "efa"), ["efa"]);
        assert_eq!(add("cxi/cxi0", "cxi_ss1"), ["cxi", "efa"]);
    }
}
