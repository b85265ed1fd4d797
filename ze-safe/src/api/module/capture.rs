//! Captures failed builds, if the runtime has a folder for that.

use std::sync::Arc;

use super::BuildInputs;
use crate::api::Context;
use crate::core::{ModuleOrigin, Session};
use crate::report::capture::{Build, Capture, CaptureFolder, Failure, Kernel, Platform, Source};
use crate::types::Error;

/// What is needed to capture one build.
pub(super) struct BuildCapture<'a> {
    folder: &'a CaptureFolder,
    context: &'a Context,
    session: &'a Session,
    inputs: &'a BuildInputs,
}

impl<'a> BuildCapture<'a> {
    /// Returns `None` if captures are off.
    pub(super) fn new(
        context: &'a Context,
        session: &'a Session,
        inputs: &'a BuildInputs,
    ) -> Option<Self> {
        Some(Self {
            folder: context.shared.runtime.captures.as_ref()?,
            context,
            session,
            inputs,
        })
    }

    /// A compiler that crashes or hangs in this process never lets it write a capture. So one is
    /// written first, and removed when the result is dropped.
    pub(super) fn in_case_the_process_dies(&self) -> Option<impl Send + use<>> {
        let what = (self.session.is_in_process())
            .then(|| self.inputs.describe(self.context.device.name()))?;
        self.folder
            .save_until_dropped(&self.capture(Failure::unfinished(&what)))
    }

    /// Captures the build's failure, unless the session has failed, which has a capture of its own.
    /// `kernel` is the kernel that the driver refused to create.
    pub(super) fn save(&self, error: &mut Error, kernel: Option<&str>) {
        let Some(failure) = Failure::of(error).filter(|_| !error.needs_recovery()) else {
            return;
        };
        let mut capture = self.capture(failure);
        let kernel = kernel.map(|name| Kernel {
            module: 0,
            name: name.into(),
        });
        capture.kernels.extend(kernel.map(|it| (1, it)));
        self.folder.save(&capture, error);
    }

    fn capture(&self, failure: Failure) -> Capture {
        let (device, machine) = (&self.context.device, self.session.health.machine());
        let platform = Platform::new(device.driver().properties(), device.properties(), &machine);
        Capture::of_build(&self.build(), platform, failure)
    }

    /// Describes the module for the capture of a later launch.
    pub(super) fn origin(&self, is_native: bool) -> Arc<ModuleOrigin> {
        Arc::new(ModuleOrigin {
            build: self.build(),
            is_native,
            has_variables: self.inputs.has_global_variables(),
        })
    }

    fn build(&self) -> Build {
        let request = self.inputs.request(self.context.device.id);
        let sources = request.sources.into_iter().map(|it| Source {
            spirv: it.spirv.into(),
            constants: it.constants,
        });
        Build {
            sources: sources.collect(),
            flags: request.flags.into(),
        }
    }
}
