//! The safe API, in both modes, on the driver that `ZE_TEST_DRIVER` names.

mod devices;
