//! Checks a reply against its request, so that nothing above the seam meets an absurd one.

use ze_safe::seam::{Reply, Request};

use crate::channel::Corrupt;

/// The reply that a request calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    Done,
    Inventory,
    Telemetry,
    Binary,
    KernelNames,
    Kernel,
    GroupSize,
    Reached,
    /// Bytes, of this length if one is given.
    Bytes(Option<u64>),
    Elapsed,
    /// None at all: another worker has the request.
    Elsewhere,
}

impl Expected {
    #[inline]
    pub fn of(request: &Request<'_>) -> Self {
        match request {
            Request::Inventory => Self::Inventory,
            Request::Telemetry(_) => Self::Telemetry,
            Request::Compile(_) => Self::Binary,
            Request::LoadModule { .. } => Self::KernelNames,
            Request::CreateKernel { .. } => Self::Kernel,
            Request::SuggestGroupSize { .. } => Self::GroupSize,
            Request::Poll(_) => Self::Reached,
            Request::Download { from, .. } => Self::Bytes(Some(from.len)),
            Request::Elapsed(_) => Self::Elapsed,
            _ => Self::Done,
        }
    }

    #[inline]
    pub fn check(self, reply: &Reply<'_>) -> Result<(), Corrupt> {
        let sensible = match (self, reply) {
            (Self::Inventory, Reply::Inventory(inventory)) => inventory.is_consistent(),
            (Self::GroupSize, Reply::GroupSize(size)) => !size.contains(&0),
            (Self::Bytes(len), Reply::Bytes(bytes)) => {
                len.is_none_or(|len| len == bytes.len() as u64)
            }
            (Self::Done, Reply::Done)
            | (Self::Telemetry, Reply::Telemetry(_))
            | (Self::Binary, Reply::Binary { .. })
            | (Self::KernelNames, Reply::KernelNames(_))
            | (Self::Kernel, Reply::Kernel(_))
            | (Self::Reached, Reply::Reached(_))
            | (Self::Elapsed, Reply::Elapsed(_)) => true,
            _ => false,
        };
        let absurd = Corrupt("it sent a reply that doesn't fit its request");
        sensible.then_some(()).ok_or(absurd)
    }
}

#[cfg(test)]
mod tests {
    use ze_safe::seam::{DeviceEntry, Inventory};

    use super::*;

    fn accepts(change: fn(&mut Vec<DeviceEntry>)) -> bool {
        let mut inventory = Inventory {
            drivers: vec![Default::default()],
            devices: vec![DeviceEntry {
                driver: 0,
                parent: None,
                peers: Vec::new(),
                properties: Default::default(),
                request_timeout: None,
            }],
        };
        change(&mut inventory.devices);
        let reply = Reply::Inventory(inventory.into());
        Expected::Inventory.check(&reply).is_ok()
    }

    #[test]
    fn inventory_must_have_a_device_and_indices_in_range() {
        assert!(accepts(|_| ()));
        assert!(!accepts(Vec::clear));
        assert!(!accepts(|devices| devices[0].driver = 1));
        assert!(!accepts(|devices| devices[0].parent = Some(0)));
        assert!(!accepts(|devices| devices[0].peers.push(1)));
    }

    #[test]
    fn download_must_have_its_length() {
        let expected = Expected::Bytes(Some(2));
        assert!(expected.check(&Reply::Bytes(&[1, 2])).is_ok());
        assert!(expected.check(&Reply::Bytes(&[1])).is_err());
        assert!(expected.check(&Reply::Done).is_err());
    }
}
