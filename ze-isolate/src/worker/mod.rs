//! The code that runs in the worker process.
//!
//! The main thread reads the application's messages and passes them to `ze-safe`'s local backend,
//! which has threads of its own for long waits and builds. One more thread reads the socket.

mod core_switcher;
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

use driver::WorkerBackend;
use receiver::Received;
use ze_safe::__private::{Activity, Descriptor, Operation, Reply, Request, SharedFile};

use crate::channel::{
    ApplicationMessage, ControlMessage, ExitReason, Header, SharedMemory, VERSION, decode,
};
use crate::os::descriptors::DescriptorSocket;
use crate::os::socket::Socket;
use crate::os::{crash, current_process, executable, inherited, signals, sigterm};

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
    let (shared, host_memory, socket) = handshake().unwrap_or_else(|problem| {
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
    sigterm::report_to(&header.got_sigterm, socket);
    signals::reset();
    sender::install(shared.clone(), socket);
    header.started_as_worker.store(1, Relaxed);

    let watcher = thread::Builder::new().name("ze-watcher".into());
    let watcher = watcher.spawn(move || watch_socket(socket));
    watcher.expect("the worker could not start a thread");

    let mut driver: Option<WorkerBackend> = None;
    receiver::for_each(
        shared,
        socket,
        #[inline(always)]
        |received| match received {
            Received::SpinWait(wait) => {
                let succeeded =
                    loaded(&driver).spin_wait(wait.point, wait.fails_if_timeline_failed);
                header.spin_wait_results.set(wait.tag, succeeded);
            }
            Received::Launch(launch) => loaded(&driver).launch(launch),
            Received::Replay(replay) => {
                if let Some(reached) = loaded(&driver).replay(replay.at, replay.list) {
                    header.queue_progress.set(reached);
                }
            }
            Received::Backlog(commands) => loaded(&driver).post_all(commands),
            Received::Message(message) => handle(message, &mut driver, header, &host_memory),
        },
    )
}

/// Handles the messages that have no fast path. It is not inlined, which keeps the fast paths
/// small.
#[inline(never)]
fn handle(
    message: ApplicationMessage<'_, '_>,
    driver: &mut Option<WorkerBackend>,
    header: &Header,
    host_memory: &Arc<SharedFile>,
) {
    match message {
        ApplicationMessage::Launch(_)
        | ApplicationMessage::Replay(_)
        | ApplicationMessage::SpinWait(_) => {
            unreachable!("these messages have fast paths")
        }
        ApplicationMessage::Command(command) => loaded(driver).post(&command),
        ApplicationMessage::Request {
            tag,
            blocking,
            mut request,
        } => {
            if let Some(descriptor) = request.to_mut().descriptor_mut() {
                *descriptor = Descriptor::new(sender::DESCRIPTORS.wait().take(tag));
            }
            if let Request::CreateTimeline(created) = &*request {
                header.queue_progress.clear(created.id);
            }
            loaded(driver).request(tag, &request, blocking);
        }
        ApplicationMessage::Start {
            tag,
            choice,
            wait_timeout,
        } => {
            threads::publish_activity(Activity::of(Operation::Start));
            let opened = choice
                .map(|it| WorkerBackend::open(it, wait_timeout, host_memory))
                .transpose();
            sender::reply(
                tag,
                opened.map(|it| *driver = it).map(|()| Reply::Bytes(&[])),
            );
        }
        ApplicationMessage::Call { tag, invocation } => functions::run(tag, &invocation),
        ApplicationMessage::Stop => {
            threads::publish_activity(Activity::of(Operation::Stop));
            drop(driver.take());
            header.crash_record.set_reason(ExitReason::Stopped, 0);
            header.crash_record.mark_complete();
            current_process::exit_now(0)
        }
    }
}

/// Returns the driver, and panics if there is none. The application sends commands and requests
/// only after its `Start` message has loaded a driver.
#[inline(always)]
fn loaded(driver: &Option<WorkerBackend>) -> &WorkerBackend {
    driver.as_ref().expect("the worker has no driver")
}

/// Receives the application's handshake, checks its version, and maps the shared memory. The
/// application shows the error text after "could not start `program` as a worker".
fn handshake() -> Result<(Arc<SharedMemory>, Arc<SharedFile>, Socket), String> {
    // A worker runs any function that its parent names, so it must not have more privileges than
    // its parent.
    if executable::grants_privileges() {
        return Err("a setuid or otherwise privileged program refuses to be a worker".into());
    }
    let (version, files) = Socket::receive_handshake()
        .ok_or("a worker is started by the ze-isolate library, not by hand")?;
    if version != VERSION {
        let problem = format!("the worker uses {VERSION}, but the application uses {version}");
        return Err(problem);
    }
    let [file, host_memory, inherited, descriptors] = <[_; 4]>::try_from(files)
        .map_err(|_| "the handshake is incomplete: the worker may be from another build")?;
    let socket = inherited::close(inherited).and_then(|()| current_process::take_socket());
    let socket = socket.map_err(|error| format!("setting up its descriptors failed: {error}"))?;
    let not_mapped = |error| format!("mapping the shared memory failed: {error}");
    let shared = SharedMemory::map(file.as_fd()).map_err(not_mapped)?;
    let host_memory = SharedFile::open(host_memory).map_err(not_mapped)?;
    sender::DESCRIPTORS.get_or_init(|| DescriptorSocket::new(descriptors));
    Ok((shared, host_memory, socket))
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
