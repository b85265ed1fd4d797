//! Drivers, devices and their properties.

use ze_safe::Error;
use ze_safe::info::{DeviceKind, FloatAtomics, IpVersion, Uuid, Version};
use ze_workspace::{Gpu, assert_error, in_both_modes, skip, test_driver};

in_both_modes!(
    fn device_describes_itself(gpu: &Gpu) {
        let device = gpu.context.device();
        let properties = device.properties();
        let (kind, name, fp64) = match test_driver().as_str() {
            "cpu" => (DeviceKind::Cpu, "ze-cpu", true),
            "old" | "a770" => (DeviceKind::DiscreteGpu, "Intel", false),
            "b580" => (DeviceKind::DiscreteGpu, "Intel", true),
            _ => (properties.kind, "Intel", properties.module.fp64),
        };
        assert_eq!((properties.kind, properties.module.fp64), (kind, fp64));
        assert!(device.name().contains(name), "{device:?}");
        assert!(
            properties.compute.max_total_group_size >= 256
                && properties.compute.max_local_memory >= 32 << 10
        );
        assert!(properties.compute.sub_group_sizes.contains(&16));
        assert!(
            properties.memory[0].size >= properties.max_allocation && properties.max_allocation > 0
        );
        assert!(!properties.caches.is_empty());
        assert!(
            properties
                .queue_groups
                .iter()
                .any(|group| group.compute && group.engines > 0)
        );
        assert!(properties.module.spirv_version >= Version::new(1, 2));
        assert!(
            properties
                .pci
                .as_ref()
                .is_none_or(|pci| pci.address.contains(':'))
        );
    }

    fn device_reports_its_design_and_matrix_units(gpu: &Gpu) {
        let device = gpu.context.device();
        let narrow = "i4 to i32 8x8x64, i8 to i32 8x8x32, f16 to f32 8x8x16, bf16 to f32 8x8x16";
        let wide = "i4 to i32 8x16x64, i8 to i32 8x16x32, f16 to f32 8x16x16, f16 to f16 8x16x16, \
                    bf16 to f32 8x16x16, bf16 to bf16 8x16x16, tf32 to f32 8x16x8";
        let (version, shapes) = match test_driver().as_str() {
            "cpu" => (None, Some(format!("{wide}, {narrow}"))),
            "old" => (None, None),
            "a770" => (Some(IpVersion::new(12, 55, 8)), Some(narrow.into())),
            "b580" => (Some(IpVersion::new(20, 1, 0)), Some(wide.into())),
            _ => {
                skip("the features of this card are not known");
                return Ok(());
            }
        };
        match version {
            Some(version) => assert_eq!(device.ip_version()?, version),
            None => assert_error!(device.ip_version(), Error::Unsupported { .. }, "23.13"),
        }
        match shapes {
            Some(shapes) => {
                let listed = device.matrix_shapes()?.iter().map(ToString::to_string);
                assert_eq!(listed.collect::<Vec<_>>().join(", "), shapes);
            }
            None => assert_error!(device.matrix_shapes(), Error::Unsupported { .. }, "23.48"),
        }
    }

    fn device_reports_its_optional_arithmetic(gpu: &Gpu) {
        let has = gpu.context.device().arithmetic();
        let show = |it: FloatAtomics| {
            let global = [it.global_load_store, it.global_add, it.global_min_max];
            let local = [it.local_load_store, it.local_add, it.local_min_max];
            let letters = global.into_iter().chain(local).zip("SAMsam".chars());
            letters.filter(|it| it.0).map(|it| it.1).collect::<String>()
        };
        let (is_reported, atomics) = match test_driver().as_str() {
            "cpu" => (true, ["SAMsam", "SAMsam", "SAMsam"]),
            "old" => (false, ["", "A", ""]),
            "a770" => (true, ["SMsm", "SAMsam", ""]),
            "b580" => (true, ["SMsm", "SAMsam", "SAMsam"]),
            _ => {
                skip("the features of this card are not known");
                return Ok(());
            }
        };
        assert_eq!(
            (has.integer_dot_product, has.bf16_conversions),
            (is_reported, is_reported)
        );
        assert_eq!(
            [has.fp16_atomics, has.fp32_atomics, has.fp64_atomics].map(show),
            atomics
        );
    }

    fn driver_describes_itself(gpu: &Gpu) {
        let driver = gpu.context.device().driver();
        assert!(gpu.runtime.drivers().contains(&driver));
        assert!(driver.devices().contains(gpu.context.device()));
        assert!(
            driver
                .properties()
                .has_extension("ZE_experimental_module_program")
        );
        let version = driver.properties().api_version;
        match test_driver().as_str() {
            "old" => assert_eq!(version, Version::new(1, 3)),
            "gpu" => assert!(version >= Version::new(1, 0)),
            _ => assert!(version > Version::new(1, 3)),
        }
    }

    fn device_is_selected_by_index_name_or_uuid(gpu: &Gpu) {
        let first = gpu.runtime.device(0)?;
        assert_eq!(
            gpu.runtime.device_by_name(&first.name().to_uppercase())?,
            first
        );
        assert_eq!(
            gpu.runtime
                .device_by_uuid(first.properties().uuid.to_string().parse()?)?,
            first
        );
        assert_error!(
            gpu.runtime.device(99),
            Error::NoDevice { .. },
            "number 99",
            first.name()
        );
        assert_error!(
            gpu.runtime.device_by_name("GeForce"),
            Error::NoDevice { .. },
            "\"GeForce\""
        );
        assert_error!(
            gpu.runtime.device_by_uuid(Uuid::from_bytes([7; 16])),
            Error::NoDevice { .. },
            "07070707-"
        );
        assert_error!("1234".parse::<Uuid>(), Error::Invalid { .. }, "not a UUID");
    }

    fn sub_device_runs_its_parents_kernels(gpu: &Gpu) {
        let Some(part) = gpu
            .runtime
            .devices()
            .iter()
            .find_map(|device| device.sub_devices().pop())
        else {
            skip("no device here has sub-devices");
            return Ok(());
        };
        let parent = gpu.context.on(&part.parent().unwrap())?;
        let saxpy = parent.module(&gpu.spirv("saxpy"))?.kernel("saxpy")?;
        let stream = parent.on(&part)?.stream()?;
        let x = stream.upload(&[1.0f32; 8])?;
        stream.launch(&saxpy, 8, (2.0f32, &x, &x, 8u32))?;
        gpu.assert_values(&stream.download(&x)?, &[3.0; 8]);
        assert_error!(
            gpu.stream.launch(&saxpy, 8, (2.0f32, &x, &x, 8u32)),
            Error::Invalid { .. },
            "was built for"
        );
    }

    fn buffers_are_copied_between_devices(gpu: &Gpu) {
        let Ok(other) = gpu.runtime.device(1) else {
            skip("there is only one device");
            return Ok(());
        };
        let (near, far) = (
            gpu.stream.upload(&[1u32, 2, 3])?,
            gpu.context.on(&other)?.device_buffer(3)?,
        );
        if gpu.context.device().can_access(&other) {
            gpu.stream.copy(&near, &far)?;
            gpu.assert_values(&far.context().stream()?.download(&far)?, &[1, 2, 3]);
        } else {
            assert_error!(
                gpu.stream.copy(&near, &far),
                Error::Unsupported { .. },
                "host buffer"
            );
        }
    }

    fn telemetry_is_read_or_unsupported(gpu: &Gpu) {
        let _buffer = gpu.context.device_buffer::<u8>(1 << 20)?;
        match gpu.context.device().telemetry() {
            Ok(telemetry) if test_driver() == "cpu" => assert!(telemetry.memory[0].used >= 1 << 20),
            Ok(telemetry) => assert!(
                telemetry
                    .memory
                    .iter()
                    .all(|memory| memory.used <= memory.size)
            ),
            result => {
                assert_ne!(test_driver(), "cpu");
                assert_error!(result, Error::Unsupported { .. }, "needs");
            }
        }
    }
);
