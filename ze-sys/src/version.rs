//! The headers' macros for version numbers.
#![allow(non_snake_case)]

/// Packs a version as [`ze_api_version_t`](crate::ze_api_version_t) and extensions do.
pub const fn ZE_MAKE_VERSION(major: u32, minor: u32) -> u32 {
    (major << 16) | (minor & 0xffff)
}

/// The major number of a packed version.
pub const fn ZE_MAJOR_VERSION(version: u32) -> u32 {
    version >> 16
}

/// The minor number of a packed version.
pub const fn ZE_MINOR_VERSION(version: u32) -> u32 {
    version & 0xffff
}
