//! The code that runs in the worker process.
//!
//! The main thread reads the application's messages and passes them to `ze-safe`'s native backend,
//! which has threads of its own for long waits and builds. One more thread reads the socket.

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

/// Runs this process as a worker for the application that started it, and exits when that
/// application no longer needs it.
///
/// The `ze worker` command only calls this function. Call it at the start of `main` in a program
/// that is given to [`Builder::worker_program`](crate::Builder::worker_program). It closes the
/// descriptors that this process inherited from the application.
///
/// If the process was not started as a worker, or was started by another version of this crate,
/// this prints an error and exits with status 2, without closing any descriptor.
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
    watcher.expect("the worker could not start a thread");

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
        (message, _) => panic!("the worker received an unexpected message: {message:?}"),
    })
}

/// Receives the application's handshake, checks its version, and maps the shared memory. The
/// application shows the error text after "could not start `program` as a worker".
fn handshake() -> Result<(Arc<SharedMemory>, Socket), String> {
    // A worker runs any function that its parent names, so it must not have more privileges than
    // its parent.
    if executable::grants_privileges() {
        return Err("a setuid or otherwise privileged program refuses to be a worker".into());
    }
    let (version, files) = Socket::receive_handshake()
        .ok_or("a worker is started by the ze-isolate library, not by hand")?;
    if version != VERSION {
        return Err(format!(
            "the worker uses {VERSION}, but the application uses {version}"
        ));
    }
    let [file, inherited] = <[_; 2]>::try_from(files)
        .map_err(|_| "the handshake is incomplete: the worker may be from another build")?;
    let socket = inherited::close(inherited).and_then(|()| current_process::take_socket());
    let socket =
        socket.map_err(|error| format!("the worker could not set up its descriptors: {error}"))?;
    let shared = SharedMemory::map(file.as_fd());
    let shared =
        shared.map_err(|error| format!("the worker could not map the shared memory: {error}"))?;
    Ok((shared, socket))
}

/// Handles control messages, and exits the process when the application closes the socket.
fn watch_socket(socket: &Socket) {
    let mut buffer = [0; 32];
    while let Some(packet) = socket.receive(&mut buffer) {
        let ControlMessage::CaptureBacktrace { thread } =
            decode(packet).expect("the application sent an invalid control message");
        crash::capture_backtrace(thread);
    }
    current_process::exit_now(0)
}
