//! Why a kernel was stopped.

use std::fmt;

use super::code::Line;
use super::error::write_notes;

/// The error of a launch that did not finish. Its message says what happened, where, and what to
/// try.
#[derive(Debug)]
pub struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    kernel: String,
    cause: Cause,
    notes: Vec<(&'static str, String)>,
    /// The notes on a second access, which come after all those on the first.
    related: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    OutOfBounds,
    Misaligned,
    Freed,
    Null,
    Unallocated,
    Indirect,
    ConstantWrite,
    DivergentBarrier,
    DivergentSubGroup,
    PartialSubGroup,
    UnpairedSubGroup,
    Unreachable,
    Assertion,
    LocalRace,
    GlobalRace,
    Uninitialised,
    UndefinedShuffle,
    AsyncCopy,
    InvalidLaunch,
    Cancelled,
}

impl Cause {
    /// Returns what the kernel did, and the advice for the `help:` line.
    fn description(self) -> (&'static str, &'static str) {
        match self {
            Self::OutOfBounds => (
                "accessed memory out of bounds",
                "check the index against the buffer's length, and the grid's size",
            ),
            Self::Misaligned => (
                "made a misaligned access",
                "align the pointer to its type, or use vloadn and vstoren",
            ),
            Self::Freed => (
                "accessed freed memory",
                "wait for the kernel before freeing what it uses",
            ),
            Self::Null => (
                "accessed memory through a null pointer",
                "pass a buffer, or test the pointer in the kernel",
            ),
            Self::Unallocated => (
                "accessed an address outside every allocation",
                "a kernel can only use memory that was allocated in its context",
            ),
            Self::Indirect => (
                "followed a stored pointer without indirect access",
                "call zeKernelSetIndirectAccess with the flag for this kind of memory",
            ),
            Self::ConstantWrite => (
                "wrote to constant memory",
                "declare the memory `global` if the kernel must change it",
            ),
            Self::DivergentBarrier => (
                "reached a divergent barrier",
                "every work item of a group must reach the same barriers and group operations",
            ),
            Self::DivergentSubGroup => (
                "reached a divergent sub-group barrier or operation",
                "every work item of a sub-group must reach it together",
            ),
            Self::UnpairedSubGroup => (
                "ran a split matrix product in only one sub-group of a pair",
                "sub-groups 2n and 2n + 1 must reach it together, so a group needs an even number \
                 of sub-groups",
            ),
            Self::PartialSubGroup => (
                "ran a matrix operation in a partial sub-group",
                "make the group's size a multiple of the sub-group's, which \
                 `intel_reqd_sub_group_size` sets",
            ),
            Self::Unreachable => (
                "executed OpUnreachable",
                "look for undefined behaviour that the compiler assumed would never happen",
            ),
            Self::Assertion => (
                "failed an assertion",
                "check the kernel's arguments and inputs against the asserted condition",
            ),
            Self::LocalRace => (
                "has a data race on local memory",
                "put barrier(CLK_LOCAL_MEM_FENCE) between the two accesses, or make both atomic",
            ),
            Self::GlobalRace => (
                "has a data race on global memory",
                "make both accesses atomic, give each work item its own element, or within a group \
                 put barrier(CLK_GLOBAL_MEM_FENCE) between them",
            ),
            Self::Uninitialised => (
                "used the value of an uninitialised read",
                "write the memory before reading it, on every path and in every work item",
            ),
            Self::UndefinedShuffle => (
                "used the undefined result of a shuffle or broadcast",
                "keep the index below the size of the sub-group or group, and have the work item \
                 at that index make the same call",
            ),
            Self::AsyncCopy => (
                "misused an asynchronous copy",
                "every work item must start the copy with the same arguments, and call \
                 wait_group_events before the memory is used",
            ),
            Self::InvalidLaunch => (
                "can't be launched like this",
                "match the kernel's signature and the device's limits",
            ),
            Self::Cancelled => ("was cancelled", "its results are incomplete"),
        }
    }
}

impl Fault {
    #[cold]
    pub(super) fn new(cause: Cause) -> Self {
        Self(Box::new(Details {
            kernel: String::new(),
            cause,
            notes: Vec::new(),
            related: Vec::new(),
        }))
    }

    #[cold]
    pub(super) fn note(mut self, label: &'static str, text: &dyn fmt::Display) -> Self {
        self.0.notes.push((label, text.to_string()));
        self
    }

    #[cold]
    pub(super) fn related(mut self, label: &'static str, text: &dyn fmt::Display) -> Self {
        self.0.related.push((label, text.to_string()));
        self
    }

    /// Completes the report with the kernel's name and the advice.
    pub(super) fn in_kernel(mut self, name: &str) -> Self {
        name.clone_into(&mut self.0.kernel);
        let has = |label| self.0.notes.iter().any(|note| note.0 == label);
        if has("work item") && !has("at") {
            self = self.related(
                "note",
                &"compiling with `-g` adds source lines to this report",
            );
        }
        self.0.notes.append(&mut self.0.related);
        let (_, help) = self.0.cause.description();
        self.note("help", &help)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "kernel `{}` {}",
            self.0.kernel,
            self.0.cause.description().0
        )?;
        write_notes(f, &self.0.notes)
    }
}

impl std::error::Error for Fault {}

/// A fault, and the lane that caused it.
pub(super) struct Trap {
    pub lane: usize,
    pub fault: Fault,
}

impl Trap {
    pub fn new(lane: usize, cause: Cause) -> Self {
        let fault = Fault::new(cause);
        Self { lane, fault }
    }

    /// Adds the source line to the report, if it is known.
    pub fn at(mut self, label: &'static str, line: Option<&Line>) -> Self {
        if let Some(line) = line {
            self.fault = self.fault.note(label, line);
        }
        self
    }
}
