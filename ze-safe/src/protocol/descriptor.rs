//! File descriptors in messages.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Reply, Request};
use crate::types::{Error, Result};

/// A dma-buf in a request or a reply. It is not encoded with its message, so a decoded one is empty
/// until the receiver puts in the descriptor that came through a socket.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Descriptor {
    #[serde(skip)]
    file: Option<Arc<OwnedFd>>,
}

impl Descriptor {
    /// Takes ownership of a descriptor, if there is one.
    pub fn new(file: Option<OwnedFd>) -> Self {
        let file = file.map(Arc::new);
        Self { file }
    }

    /// Makes a descriptor of its own for a file.
    pub(crate) fn duplicate(file: BorrowedFd<'_>) -> Result<Self> {
        Ok(Self::new(Some(duplicate(file)?)))
    }

    /// Returns the descriptor.
    ///
    /// # Errors
    /// If it didn't arrive with its message.
    pub fn get(&self) -> Result<BorrowedFd<'_>> {
        let missing = || no_descriptor("it did not arrive in the other process");
        self.file.as_ref().map(|it| it.as_fd()).ok_or_else(missing)
    }

    /// Returns a new descriptor for the same file.
    pub(crate) fn to_owned(&self) -> Result<OwnedFd> {
        duplicate(self.get()?)
    }
}

fn duplicate(file: BorrowedFd<'_>) -> Result<OwnedFd> {
    file.try_clone_to_owned().map_err(no_descriptor)
}

fn no_descriptor(problem: impl std::fmt::Display) -> Error {
    Error::invalid(
        format!("could not pass on the descriptor of a dma-buf: {problem}"),
        "raise the limit on open files with `ulimit -n`, or share fewer buffers at once",
    )
}

impl Request<'_> {
    /// The descriptor that has to travel with this request.
    pub fn descriptor(&self) -> Option<&Descriptor> {
        match self {
            Self::Import(it) => Some(&it.file),
            _ => None,
        }
    }

    /// As [`descriptor`](Self::descriptor), for the receiver to fill in.
    pub fn descriptor_mut(&mut self) -> Option<&mut Descriptor> {
        match self {
            Self::Import(it) => Some(&mut it.file),
            _ => None,
        }
    }
}

impl Reply<'_> {
    /// The descriptor that has to travel with this reply.
    pub fn descriptor_mut(&mut self) -> Option<&mut Descriptor> {
        match self {
            Self::AllocateExportable(it) => Some(it),
            _ => None,
        }
    }
}
