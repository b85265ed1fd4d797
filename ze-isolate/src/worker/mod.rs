//! The worker's side.
//!
//! The main thread reads the orders, and hands them to `ze-safe`'s native backend, whose own threads
//! take the waits and builds. One more thread watches the socket.

mod core_migration;
mod driver;
pub mod entry;
pub mod functions;
mod observer;
mod panics;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;
mod threads;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use driver::Driver;
use ze_safe::seam::{Activity, Reply, Verb};

use crate::channel::{ControlMessage, ExitReason, HostMessage, SharedMemory, VERSION, decode};
use crate::os::socket::Socket;
use crate::os::{crash, current_process, executable, inherited, signals};

/// Serves the application that started this process as a worker, and ends the process with it.
///
/// This is all of `ze worker`. Call it first thing in the `main` of a program that is given to
/// [`Builder::worker_program`](crate::Builder::worker_program). In a process that was started in any
/// other way, or by another version of this crate, it says so and exits with status 2, having closed
/// nothing. Otherwise it closes the descriptors that this process inherited from the application.
pub fn serve() -> ! {
    let (shared, socket) = handshake().unwrap_or_else(|problem| {
        eprintln!("{problem}");
        current_process::exit_now(2)
    });
    let header = Box::leak(Box::new(shared.clone())).header();
    let socket = &*Box::leak(Box::new(socket));
    let core_dumps = header.core_dumps.load(Relaxed) != 0;
    current_process::configure_as_worker(core_dumps);
    threads::install(header);
    crash::install(&header.crash_record, core_dumps);
    panics::install();
    signals::reset();
    sender::install(shared.clone(), socket);
    header.initialized.store(1, Relaxed);

    let watcher = thread::Builder::new().name("ze-watcher".into());
    let watcher = watcher.spawn(move || watch_socket(socket));
    watcher.expect("the system refuses the worker a thread");

    let mut driver: Option<Driver> = None;
    receiver::for_each(shared, socket, |message| match (message, &driver) {
        (HostMessage::Launch(launch), Some(driver)) => driver.launch(launch.into_parts()),
        (HostMessage::Command(mut command), Some(driver)) => driver.post(command.to_mut()),
        (
            HostMessage::PollWait {
                tag,
                point,
                inherit,
            },
            Some(driver),
        ) => {
            header
                .poll_results
                .set(tag, driver.poll_wait(point, inherit));
        }
        (
            HostMessage::Request {
                tag,
                blocking,
                request,
            },
            Some(driver),
        ) => {
            driver.request(tag, &request, blocking);
        }
        (
            HostMessage::Start {
                tag,
                driver: choice,
            },
            None,
        ) => {
            threads::begin(Activity::of(Verb::Start));
            let opened = choice.map(Driver::open).transpose();
            sender::reply(tag, opened.map(|it| driver = it).map(|()| Reply::Done));
        }
        (HostMessage::Call { tag, invocation }, _) => functions::run(tag, &invocation),
        (HostMessage::Stop, _) => {
            threads::begin(Activity::of(Verb::Stop));
            drop(driver.take());
            header.crash_record.set_reason(ExitReason::Stopped, 0);
            header.crash_record.mark_complete();
            current_process::exit_now(0)
        }
        (message, _) => panic!("the worker was not ready for {message:?}"),
    })
}

fn handshake() -> Result<(Arc<SharedMemory>, Socket), String> {
    // A worker runs any function that it is told to, so it must have no more rights than its parent.
    if executable::grants_privileges() {
        return Err("a setuid or otherwise privileged program refuses to be a worker".into());
    }
    let (version, files) = Socket::receive_handshake()
        .ok_or("a worker is started by the ze-isolate library, not by hand")?;
    if version != VERSION {
        return Err(format!(
            "it has {VERSION}, and the application has {version}"
        ));
    }
    let [file, inherited] = <[_; 2]>::try_from(files)
        .map_err(|_| "it did not receive the application's files: it may be of another build")?;
    let socket = inherited::close(inherited).and_then(|()| current_process::take_socket());
    let socket = socket.map_err(|error| format!("it could not set up its descriptors: {error}"))?;
    let shared = SharedMemory::map(file.as_fd());
    let shared = shared.map_err(|error| format!("it could not map the shared memory: {error}"))?;
    Ok((shared, socket))
}

/// Takes what can't wait for its turn in the ring, until the application hangs up.
fn watch_socket(socket: &Socket) {
    let mut buffer = [0; 32];
    while let Some(packet) = socket.receive(&mut buffer) {
        let ControlMessage::CaptureBacktrace { thread } =
            decode(packet).expect("the application sends only asides");
        crash::capture_backtrace(thread);
    }
    current_process::exit_now(0)
}
