//! The socket that carries the descriptors of requests and replies, since the rings can't.
//!
//! Each packet is a request's tag with one descriptor. It is sent before its message, so a receiver
//! never waits for it. If it can't be sent or received, the request fails with an error that says so.

use std::collections::BTreeMap;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use parking_lot::Mutex;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

const ONE_FILE: usize = rustix::cmsg_space!(ScmRights(1));

/// The most descriptors that can be ahead of the one that is wanted. The socket holds fewer packets
/// than this by default, and the limit keeps a corrupt worker from using up our descriptors.
const MAX_EARLY: usize = 512;

#[derive(Debug)]
pub struct DescriptorSocket {
    socket: OwnedFd,
    /// The descriptors that overtook their messages, because several threads were sending.
    early: Mutex<BTreeMap<u64, OwnedFd>>,
}

impl DescriptorSocket {
    pub fn new(socket: OwnedFd) -> Self {
        let early = Mutex::default();
        Self { socket, early }
    }

    pub fn send(&self, tag: u64, file: BorrowedFd<'_>) {
        let (mut space, files) = ([MaybeUninit::uninit(); ONE_FILE], [file]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let (tag, flags) = (tag.to_ne_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        let _ = net::sendmsg(&self.socket, &[IoSlice::new(&tag)], &mut control, flags);
    }

    /// Returns the descriptor that was sent with `tag`, if it has arrived.
    pub fn take(&self, tag: u64) -> Option<OwnedFd> {
        let mut early = self.early.lock();
        for _ in early.len()..MAX_EARLY {
            if early.contains_key(&tag) {
                break;
            }
            let (tag, file) = self.receive()?;
            early.extend(file.map(|it| (tag, it)));
        }
        early.remove(&tag)
    }

    /// Receives a packet, if there is one. It has no descriptor if this process has too many.
    fn receive(&self) -> Option<(u64, Option<OwnedFd>)> {
        let (mut space, mut tag) = ([MaybeUninit::uninit(); ONE_FILE], [0; 8]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        net::recvmsg(
            &self.socket,
            &mut [IoSliceMut::new(&mut tag)],
            &mut control,
            flags,
        )
        .ok()?;
        let file = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut files)) => files.next(),
            _ => None,
        };
        Some((u64::from_ne_bytes(tag), file))
    }
}
