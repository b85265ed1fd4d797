//! The standard streams, by descriptor. The application may hold `std`'s lock on one while it waits
//! for the thread that prints.

use std::io::{self, Write};
use std::os::fd::BorrowedFd;

use parking_lot::Mutex;

pub(crate) fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    // A kernel's text can take several writes, which another's must not come between.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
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
