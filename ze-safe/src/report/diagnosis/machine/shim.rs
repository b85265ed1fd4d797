//! Looks past the shim that `ze exec` puts in front of each driver.
//!
//! The shim's path is new in each run. It must not reach the key of a cached build, and a diagnosis
//! must not take it for the user's choice of driver.

use super::Machine;

impl Machine {
    /// The loader's list of drivers, which replaces its own search.
    pub const DRIVERS: &str = "ZE_ENABLE_ALT_DRIVERS";
    /// The value that [`DRIVERS`](Self::DRIVERS) had before `ze exec` replaced it.
    pub const USERS_DRIVERS: &str = "_ZE_EXEC_DRIVERS";
    /// At 0, this keeps the loader from finding the real functions through the driver's handles.
    pub const DIRECT_CALLS: &str = "ZE_ENABLE_LOADER_DRIVER_DDI_PATH";
    /// How the file name of each copy of the shim starts.
    pub const SHIM_PREFIX: &str = "libze_exec_shim";

    /// Gives the variables the values that they would have without `ze exec`.
    pub(super) fn forget_shims(&mut self) {
        let is_shim = |path: &&str| {
            let name = path.rsplit('/').next();
            name.is_some_and(|it| it.starts_with(Self::SHIM_PREFIX))
        };
        let listed = self.variable(Self::DRIVERS).unwrap_or_default();
        let (shims, added): (Vec<_>, Vec<_>) = listed.split(',').partition(is_shim);
        if shims.is_empty() {
            return;
        }
        let drivers = self.variable(Self::USERS_DRIVERS).into_iter().chain(added);
        match Vec::from_iter(drivers).join(",") {
            drivers if drivers.is_empty() => self.variables.remove(Self::DRIVERS),
            drivers => self.variables.insert(Self::DRIVERS.into(), drivers),
        };
        self.variables.remove(Self::DIRECT_CALLS);
    }
}
