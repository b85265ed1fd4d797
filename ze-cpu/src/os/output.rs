//! Writes to stdout and stderr through their file descriptors. `std`'s own handles could deadlock,
//! because the application may hold their lock while it waits for a kernel that prints.

use std::io::{self, Write};
use std::os::fd::BorrowedFd;

use parking_lot::Mutex;

pub(crate) fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    // One text can take several writes. The lock keeps another kernel's text from coming between
    // them.
    static LOCK: Mutex<()> = Mutex::new(());
    let _lock = LOCK.lock();
    Stream(rustix::stdio::stdout()).write_all(bytes)
}

pub(crate) fn write_stderr(bytes: &[u8]) -> io::Result<()> {
    Stream(rustix::stdio::stderr()).write_all(bytes)
}

struct Stream(BorrowedFd<'static>);

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(self.0, bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
