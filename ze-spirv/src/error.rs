use std::fmt;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why some bytes are not a module that a Level Zero driver can build.
///
/// The message says what the bytes are, then what to do on a `help:` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    what: String,
    help: &'static str,
}

/// What was found in place of a usable module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No bytes at all.
    Empty,
    /// A module that was cut off before its end.
    Truncated,
    /// Source code, such as OpenCL C.
    Source,
    /// SPIR-V assembly text.
    Assembly,
    /// LLVM bitcode or IR text.
    Llvm,
    /// An ELF file or an archive of them, such as a binary compiled for a device.
    NativeBinary,
    /// SPIR-V for Vulkan or OpenGL.
    Shader,
    /// Anything else that is not SPIR-V.
    NotSpirv,
    /// A version of SPIR-V other than 1.0 to 1.6.
    UnsupportedVersion,
    /// SPIR-V that breaks the rules of the format.
    Malformed,
    /// A module with no kernel and no export.
    NoKernels,
    /// A module beyond [the limits](crate#limits).
    TooLarge,
}

impl Error {
    /// What was found in place of a usable module.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, what: impl Into<String>, help: &'static str) -> Self {
        let what = what.into();
        Self { kind, what, help }
    }

    pub(crate) fn truncated(how: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Truncated,
            format!("the SPIR-V module is cut off: {how}"),
            "copy or compile it again, and check that the step which wrote it finished",
        )
    }

    pub(crate) fn malformed(how: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Malformed,
            format!("the SPIR-V module is damaged: {how}"),
            "compile it again, and copy it as binary data; `spirv-val` can tell more",
        )
    }

    pub(crate) fn shader() -> Self {
        Self::new(
            ErrorKind::Shader,
            "this SPIR-V module is a Vulkan or OpenGL shader, which Level Zero can't run",
            "write the kernel in OpenCL C or SYCL, and compile it for the `spir64` target",
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  help:   {}", self.what, self.help)
    }
}

impl std::error::Error for Error {}
