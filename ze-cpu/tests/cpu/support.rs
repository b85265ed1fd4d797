//! Helpers for the calls that set a test up.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::ptr::{self, null_mut};
use std::sync::LazyLock;

use ze_sys::*;

pub static API: LazyLock<Api> = LazyLock::new(ze_cpu::api);

pub const NO_EVENT: ze_event_handle_t = null_mut();
pub const FOREVER: u64 = u64::MAX;
pub const BASIC: &[u8] = include_bytes!("../../../kernels/driver/basic.spv");

/// Makes a call, and gives its result.
macro_rules! ze {
    ($name:ident($($argument:expr),*)) => {{
        // SAFETY: the tests pass only pointers that are valid, or that the driver checks.
        unsafe { $crate::support::API.$name($($argument),*) }
    }};
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($($call:tt)*) => {
        assert_eq!(ze!($($call)*), ZE_RESULT_SUCCESS, "{}", $crate::support::last_error())
    };
}

/// Makes a call that must succeed, and gives what it wrote through its last parameter.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut out = Default::default();
        ok!($name($($argument,)* &mut out));
        out
    }};
}

/// Makes a call twice, to get the number of items and then the items.
macro_rules! all {
    ($name:ident($($argument:expr),*)) => {{
        let mut count = 0;
        ok!($name($($argument,)* &mut count, std::ptr::null_mut()));
        let mut items = vec![Default::default(); count as usize];
        ok!($name($($argument,)* &mut count, items.as_mut_ptr()));
        items
    }};
}

/// Makes a call that must be reported as a misuse, in words that include `$text`.
macro_rules! misuse {
    ($name:ident $arguments:tt, $text:expr) => {{
        assert_ne!(ze!($name $arguments), ZE_RESULT_SUCCESS);
        let message = $crate::support::last_error();
        assert!(message.contains($text), "{message}");
        let mut record = ze_cpu::misuses().into_iter();
        assert!(record.any(|it| it.call == Function::$name && it.message == message));
    }};
}

pub fn last_error() -> String {
    let mut text = ptr::null();
    if ze!(zeDriverGetLastErrorDescription(null_mut(), &mut text)) != ZE_RESULT_SUCCESS {
        return String::new();
    }
    // SAFETY: the driver gives a C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

pub fn text(chars: &[std::ffi::c_char]) -> String {
    let chars = chars.iter().take_while(|&&it| it != 0);
    chars.map(|&it| char::from(it as u8)).collect()
}

pub fn driver() -> ze_driver_handle_t {
    ok!(zeInit(0));
    all!(zeDriverGet())[0]
}

pub fn groups(count: u32) -> ze_group_count_t {
    ze_group_count_t {
        groupCountX: count,
        groupCountY: 1,
        groupCountZ: 1,
    }
}

pub fn module_desc(bytes: &[u8]) -> ze_module_desc_t {
    ze_module_desc_t {
        inputSize: bytes.len(),
        pInputModule: bytes.as_ptr(),
        ..Default::default()
    }
}

pub fn set_argument<T>(kernel: ze_kernel_handle_t, index: u32, value: T) {
    let value = (&raw const value).cast();
    ok!(zeKernelSetArgumentValue(
        kernel,
        index,
        size_of::<T>(),
        value
    ));
}

/// A context with an in-order immediate list. It destroys what was made through it, newest first.
pub struct Rig {
    pub device: ze_device_handle_t,
    pub context: ze_context_handle_t,
    pub list: ze_command_list_handle_t,
    pub cleanup: RefCell<Vec<Box<dyn FnOnce()>>>,
}

/// Makes the rig destroy an object when it is dropped. If the test has already destroyed the
/// object, the driver only returns an error.
macro_rules! owned {
    ($rig:expr, $handle:expr, $destroy:ident($($before:expr),*)) => {{
        let handle = $handle;
        let destroy = move || _ = ze!($destroy($($before,)* handle));
        $rig.cleanup.borrow_mut().push(Box::new(destroy));
        handle
    }};
}

impl Rig {
    pub fn new() -> Self {
        let driver = driver();
        let mut rig = Self {
            device: all!(zeDeviceGet(driver))[0],
            context: null_mut(),
            list: null_mut(),
            cleanup: RefCell::default(),
        };
        let context = get!(zeContextCreate(driver, &Default::default()));
        rig.context = owned!(rig, context, zeContextDestroy());
        rig.list = rig.immediate(ZE_COMMAND_QUEUE_FLAG_IN_ORDER, 0);
        rig
    }

    pub fn immediate(&self, flags: u32, ordinal: u32) -> ze_command_list_handle_t {
        self.immediate_with(ze_command_queue_desc_t {
            flags,
            ordinal,
            ..Default::default()
        })
    }

    pub fn immediate_with(&self, desc: ze_command_queue_desc_t) -> ze_command_list_handle_t {
        let list = get!(zeCommandListCreateImmediate(
            self.context,
            self.device,
            &desc
        ));
        owned!(self, list, zeCommandListDestroy())
    }

    pub fn regular(&self, ordinal: u32) -> ze_command_list_handle_t {
        let desc = ze_command_list_desc_t {
            commandQueueGroupOrdinal: ordinal,
            ..Default::default()
        };
        let list = get!(zeCommandListCreate(self.context, self.device, &desc));
        owned!(self, list, zeCommandListDestroy())
    }

    pub fn queue(&self) -> (ze_command_queue_handle_t, ze_fence_handle_t) {
        let queue = get!(zeCommandQueueCreate(
            self.context,
            self.device,
            &Default::default()
        ));
        owned!(self, queue, zeCommandQueueDestroy());
        let fence = get!(zeFenceCreate(queue, &Default::default()));
        (queue, owned!(self, fence, zeFenceDestroy()))
    }

    pub fn pool(&self, flags: u32) -> ze_event_pool_handle_t {
        let desc = ze_event_pool_desc_t {
            flags: flags | ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: 2,
            ..Default::default()
        };
        let pool = get!(zeEventPoolCreate(self.context, &desc, 0, null_mut()));
        owned!(self, pool, zeEventPoolDestroy())
    }

    pub fn event_in(&self, pool: ze_event_pool_handle_t) -> ze_event_handle_t {
        let event = get!(zeEventCreate(pool, &Default::default()));
        owned!(self, event, zeEventDestroy())
    }

    pub fn event(&self) -> ze_event_handle_t {
        self.event_in(self.pool(0))
    }

    /// Holds back what is appended to `list` next, until the event that it returns is signalled.
    pub fn block_on_host_event(&self, list: ze_command_list_handle_t) -> ze_event_handle_t {
        let mut host_event = self.event();
        ok!(zeCommandListAppendWaitOnEvents(list, 1, &mut host_event));
        host_event
    }

    pub fn device_memory(&self, size: usize) -> *mut c_void {
        self.device_memory_with(&Default::default(), size)
    }

    pub fn device_memory_with(
        &self,
        desc: &ze_device_mem_alloc_desc_t,
        size: usize,
    ) -> *mut c_void {
        self.own(get!(zeMemAllocDevice(
            self.context,
            desc,
            size,
            0,
            self.device
        )))
    }

    /// 5 GiB of device memory.
    pub fn huge_memory(&self) -> *mut c_void {
        let limits = ze_relaxed_allocation_limits_exp_desc_t {
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Default::default()
        };
        let desc = ze_device_mem_alloc_desc_t {
            pNext: (&raw const limits).cast(),
            ..Default::default()
        };
        self.device_memory_with(&desc, 5 << 30)
    }

    pub fn host_memory(&self, size: usize) -> *mut c_void {
        self.own(get!(zeMemAllocHost(
            self.context,
            &Default::default(),
            size,
            0
        )))
    }

    pub fn own(&self, memory: *mut c_void) -> *mut c_void {
        let context = self.context;
        owned!(self, memory, zeMemFree(context))
    }

    pub fn synchronize(&self) {
        ok!(zeCommandListHostSynchronize(self.list, FOREVER));
    }

    pub fn copy(&self, to: *mut c_void, from: *const c_void, size: usize) {
        ok!(zeCommandListAppendMemoryCopy(
            self.list,
            to,
            from,
            size,
            null_mut(),
            0,
            null_mut()
        ));
        self.synchronize();
    }

    pub fn upload<T>(&self, data: &[T]) -> *mut c_void {
        let memory = self.device_memory(size_of_val(data));
        self.copy(memory, data.as_ptr().cast(), size_of_val(data));
        memory
    }

    pub fn download<T: Clone + Default>(&self, from: *const c_void, count: usize) -> Vec<T> {
        let mut data = vec![T::default(); count];
        self.copy(data.as_mut_ptr().cast(), from, count * size_of::<T>());
        data
    }

    pub fn module(&self, desc: &ze_module_desc_t) -> ze_module_handle_t {
        let mut module = null_mut();
        ok!(zeModuleCreate(
            self.context,
            self.device,
            desc,
            &mut module,
            null_mut()
        ));
        owned!(self, module, zeModuleDestroy())
    }

    pub fn kernel_in(&self, module: ze_module_handle_t, name: &CStr) -> ze_kernel_handle_t {
        let kernel = get!(zeKernelCreate(module, &kernel_desc(name)));
        owned!(self, kernel, zeKernelDestroy())
    }

    pub fn kernel(&self, name: &CStr) -> ze_kernel_handle_t {
        self.kernel_in(self.module(&module_desc(BASIC)), name)
    }

    /// The kernel that sets `out[index]` to `value`, with its arguments set.
    pub fn store(&self, out: *mut c_void, index: u64, value: u32) -> ze_kernel_handle_t {
        let kernel = self.kernel(c"store");
        set_argument(kernel, 0, out);
        set_argument(kernel, 1, index);
        set_argument(kernel, 2, value);
        kernel
    }

    /// Runs one group, and gives the result of waiting for it.
    pub fn run(&self, kernel: ze_kernel_handle_t) -> ze_result_t {
        launch(self.list, kernel);
        ze!(zeCommandListHostSynchronize(self.list, FOREVER))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.cleanup.take().into_iter().rev().for_each(|it| it());
    }
}

pub fn kernel_desc(name: &CStr) -> ze_kernel_desc_t {
    ze_kernel_desc_t {
        pKernelName: name.as_ptr(),
        ..Default::default()
    }
}

pub fn launch(list: ze_command_list_handle_t, kernel: ze_kernel_handle_t) {
    ok!(zeCommandListAppendLaunchKernel(
        list,
        kernel,
        &groups(1),
        null_mut(),
        0,
        null_mut()
    ));
}

pub fn fill(list: ze_command_list_handle_t, to: *mut c_void, pattern: &[u8], size: usize) {
    let (length, pattern) = (pattern.len(), pattern.as_ptr().cast());
    ok!(zeCommandListAppendMemoryFill(
        list,
        to,
        pattern,
        length,
        size,
        null_mut(),
        0,
        null_mut()
    ));
}

pub fn region([x, y, z]: [u32; 3], [width, height, depth]: [u32; 3]) -> ze_copy_region_t {
    ze_copy_region_t {
        originX: x,
        originY: y,
        originZ: z,
        width,
        height,
        depth,
    }
}

/// Reads a byte as the host does.
pub fn peek(memory: *const c_void) -> u8 {
    // SAFETY: the memory is mapped, or else the test expects the fault.
    unsafe { memory.cast::<u8>().read_volatile() }
}

/// The byte that fills fresh memory. `cargo xtask test` turns the optional checks on.
pub fn fresh_byte() -> u8 {
    match std::env::var("ZE_CPU_CHECKS").as_deref() {
        Err(_) | Ok("" | "-all") => 0xA5,
        Ok(_) => 0xFF,
    }
}

/// Makes the first call that Intel's loader does, after which the driver prints more of its errors.
pub fn act_as_loader() {
    unsafe extern "C" {
        fn zeGetGlobalProcAddrTable(
            version: ze_api_version_t,
            table: *mut ze_global_dditable_t,
        ) -> ze_result_t;
    }
    // SAFETY: the table is as long as that of any version.
    _ = unsafe { zeGetGlobalProcAddrTable(ZE_API_VERSION_1_0, &mut Default::default()) };
}
