//! Devices and sub-devices.

use std::fmt;

use crate::api::{Context, Driver, Runtime};
use crate::core::ContextShared;
use crate::protocol::{DeviceEntry, request};
use crate::types::info::{
    ArithmeticProperties, DeviceProperties, IpVersion, MatrixShape, Telemetry,
};
use crate::types::{DeviceId, Error, Result};

/// A GPU, one of its tiles, or the CPU device.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// let device = runtime.default_device()?;
/// println!("{} has {} execution units", device.name(), device.properties().execution_units);
///
/// // The UUID identifies the device, however the devices are numbered.
/// assert_eq!(runtime.device_by_uuid(device.properties().uuid)?, device);
/// assert_eq!(device.context()?.device(), &device);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ze_device_handle_t")]
pub struct Device {
    runtime: Runtime,
    pub(crate) id: DeviceId,
}

impl Device {
    pub(crate) fn new(runtime: &Runtime, id: DeviceId) -> Self {
        Self {
            runtime: runtime.clone(),
            id,
        }
    }

    /// Creates a context for work on this device.
    #[doc(alias = "zeContextCreate")]
    pub fn context(&self) -> Result<Context> {
        Ok(Context {
            shared: ContextShared::new(self.runtime.shared(), self.id)?,
            device: self.clone(),
        })
    }

    /// Returns the device's name, such as "Intel(R) Arc(TM) A770 Graphics".
    pub fn name(&self) -> &str {
        &self.properties().name
    }

    /// Returns the device's properties and limits, as its driver reports them.
    #[doc(
        alias = "zeDeviceGetProperties",
        alias = "zeDeviceGetComputeProperties"
    )]
    #[inline]
    pub fn properties(&self) -> &DeviceProperties {
        &self.entry().properties
    }

    /// Returns the optional arithmetic that kernels may use: integer dot products, bfloat16
    /// conversions and atomics on floats.
    pub fn arithmetic(&self) -> &ArithmeticProperties {
        &self.entry().features.arithmetic
    }

    /// Returns the products that the device's matrix units compute, or an empty list if it has no
    /// such units. The CPU device lists those of both an Arc B580 and an A770.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the driver doesn't report matrix units. Intel's does from
    /// release 23.48.
    ///
    /// # Examples
    /// ```
    /// # #[cfg(feature = "cpu")] {
    /// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
    /// use ze_safe::info::MatrixElement;
    ///
    /// let device = runtime.default_device()?;
    /// let shapes = device.matrix_shapes().unwrap_or_default();
    /// let kernel = match shapes.iter().find(|shape| shape.input == MatrixElement::I8) {
    ///     Some(shape) => format!("matmul_xmx_{}", shape.n),
    ///     None if device.arithmetic().integer_dot_product => "matmul_dp4a".into(),
    ///     None => "matmul".into(),
    /// };
    /// # assert_eq!(kernel, "matmul_xmx_16");
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    #[doc(alias = "xmx", alias = "dpas", alias = "tensor cores")]
    pub fn matrix_shapes(&self) -> Result<&[MatrixShape]> {
        let shapes = self.entry().features.matrix_shapes.as_deref();
        shapes.ok_or_else(|| self.unreported("matrix units", "23.48"))
    }

    /// Returns the version of the GPU's design, which tells its generation better than its name.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device is not an Intel GPU, or if Intel's driver is older than
    /// release 23.13.
    #[doc(alias = "compute_capability")]
    pub fn ip_version(&self) -> Result<IpVersion> {
        let version = self.entry().features.ip_version;
        version.ok_or_else(|| self.unreported("IP version", "23.13"))
    }

    fn unreported(&self, fact: &str, release: &str) -> Error {
        Error::unsupported(
            format!("reading the {fact} of {}", self.name()),
            format!("an Intel GPU, with release {release} or later of its driver"),
        )
    }

    /// Reads the device's sensors. Readings that the driver doesn't provide are left empty.
    ///
    /// With the driver in your process, make the first call while no other thread is opening files or
    /// sockets. During that call Intel's driver closes one descriptor twice, which can close another
    /// thread's new file. With a worker, your files are not affected.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the driver lacks sysman, Level Zero's
    /// system management API.
    #[doc(alias = "sysman", alias = "zesInit")]
    pub fn telemetry(&self) -> Result<Telemetry> {
        let request = request::ReadTelemetry { device: self.id };
        Ok(*self.runtime.shared().session().request_blocking(request)?)
    }

    /// Returns the driver of this device.
    pub fn driver(&self) -> Driver {
        Driver::new(&self.runtime, self.entry().driver)
    }

    /// Returns the runtime that this device belongs to.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Returns the device's sub-devices, such as its tiles. Most devices have none.
    #[doc(alias = "zeDeviceGetSubDevices")]
    pub fn sub_devices(&self) -> Vec<Self> {
        let devices = self.runtime.all_devices();
        devices
            .filter(|device| device.entry().parent == Some(self.id.0))
            .collect()
    }

    /// Returns the device that this is a sub-device of, or `None` for a root device.
    pub fn parent(&self) -> Option<Self> {
        self.entry()
            .parent
            .map(|index| Self::new(&self.runtime, DeviceId(index)))
    }

    /// Whether work on this device can use buffers that are on `other`.
    #[doc(alias = "zeDeviceCanAccessPeer")]
    pub fn can_access(&self, other: &Self) -> bool {
        self.runtime.is_same(&other.runtime)
            && (self.root() == other.root() || self.entry().peers.contains(&other.id.0))
    }

    /// Whether this is `other`, or one of its sub-devices at any depth.
    #[inline]
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.id == other.id || self.parent().is_some_and(|parent| parent.is_within(other))
    }

    fn root(&self) -> DeviceId {
        self.parent().map_or(self.id, |parent| parent.root())
    }

    #[inline]
    fn entry(&self) -> &DeviceEntry {
        self.runtime.inventory().device(self.id)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.runtime.is_same(&other.runtime) && self.id == other.id
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("name", &self.name())
            .field("uuid", &self.properties().uuid)
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "compile")]
impl crate::toolchain::CompileOptions {
    /// Compiles for this device. The source then sees the device's extension and feature macros,
    /// such as `cl_khr_fp64`, and `0.1` is a `float` if the device has no `double`. The SPIR-V may
    /// not build for other devices.
    ///
    /// ```no_run
    /// use ze_safe::{CompileOptions, Runtime, Spirv};
    ///
    /// let device = Runtime::load()?.default_device()?;
    /// let options = CompileOptions::from("-DTILE=16").device(&device);
    /// let spirv = Spirv::compile_file("matmul.cl", options)?;
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    pub fn device(self, device: &Device) -> Self {
        self.target(device.properties())
    }
}
