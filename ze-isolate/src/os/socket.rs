//! The socket between the application and a worker, which is the worker's standard input.
//!
//! The first packet is the handshake: the crate's version, the file of the rings, the file for host
//! memory, a file that lists the descriptors which the worker inherits, and the socket for
//! [descriptors](super::descriptors). After that, the
//! application sends control messages, and the worker sends only notifications to check the rings.
//! Each side learns that the other has exited when the socket closes.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

/// The size of the ancillary data that passes four descriptors.
const FOUR_FILES: usize = rustix::cmsg_space!(ScmRights(4));

/// One end of a Unix socket pair that preserves packet boundaries.
#[derive(Debug)]
pub struct Socket(pub OwnedFd);

impl Socket {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (one, other) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub fn send_handshake(&self, text: &str, files: [BorrowedFd<'_>; 4]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); FOUR_FILES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let text = [IoSlice::new(text.as_bytes())];
        net::sendmsg(&self.0, &text, &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Reads the handshake from standard input. The application sends it before starting the
    /// worker, so this doesn't wait. Returns `None` if there is no handshake.
    pub fn receive_handshake() -> Option<(String, Vec<OwnedFd>)> {
        let (mut space, mut text) = ([MaybeUninit::uninit(); FOUR_FILES], [0; 128]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        let buffers = &mut [IoSliceMut::new(&mut text)];
        let received = net::recvmsg(rustix::stdio::stdin(), buffers, &mut control, flags).ok()?;
        let RecvAncillaryMessage::ScmRights(files) = control.drain().next()? else {
            return None;
        };
        let text = String::from_utf8_lossy(&text[..received.bytes]);
        Some((text.into_owned(), files.collect()))
    }

    /// Wakes the other side. If the socket is full, the packets already in it will do that.
    #[cold]
    pub fn notify(&self) {
        self.send(&[0]);
    }

    /// Sends a packet, unless the socket is full.
    pub fn send(&self, packet: &[u8]) {
        let _ = net::send(&self.0, packet, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Sleeps until a packet comes. Returns `None` if the other side is gone.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let received = retry_on_intr(|| net::recv(&self.0, &mut *buffer, RecvFlags::empty()));
        let (len, _) = received.ok()?;
        (len > 0).then(|| &buffer[..len])
    }

    /// Consumes one notification, if there is one. Returns `false` if the other side has exited.
    pub fn take_notification(&self) -> bool {
        let received = net::recv(&self.0, &mut [0], RecvFlags::DONTWAIT);
        matches!(received, Ok((1, _)) | Err(Errno::AGAIN | Errno::INTR))
    }
}
