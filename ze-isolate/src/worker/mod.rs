//! The worker's side.
//!
//! The main thread reads the orders, and hands them to `ze-safe`'s native backend, whose own threads
//! take the waits and builds. One more thread watches the socket.

mod driver;
mod elbow;
pub mod entry;
pub mod functions;
mod notices;
mod orders;
mod panics;
mod publisher;
#[cfg(test)]
mod tests;
mod threads;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use driver::Driver;
use ze_safe::seam::{Activity, Reply, Verb};

use crate::channel::{Aside, Ending, GREETING, Order, Shared, decode};
use crate::os::socket::Socket;
use crate::os::{crash, image, inherited, signals, this};

/// Serves the application that started this process as a worker, and ends the process with it.
///
/// This is all of `ze worker`. Call it first thing in the `main` of a program that is given to
/// [`Builder::worker_program`](crate::Builder::worker_program). In a process that was started in any
/// other way, or by another version of this crate, it says so and exits with status 2, having closed
/// nothing. Otherwise it closes the descriptors that this process inherited from the application.
pub fn serve() -> ! {
    let (shared, socket) = accept().unwrap_or_else(|problem| {
        eprintln!("{problem}");
        this::leave(2)
    });
    let header = Box::leak(Box::new(shared.clone())).header();
    let socket = &*Box::leak(Box::new(socket));
    let core_dumps = header.core_dumps.load(Relaxed) != 0;
    this::settle_in(core_dumps);
    threads::install(header);
    crash::install(&header.epitaph, core_dumps);
    panics::install();
    signals::reset();
    notices::install(shared.clone(), socket);
    header.entered.store(1, Relaxed);

    let watcher = thread::Builder::new().name("ze-watcher".into());
    let watcher = watcher.spawn(move || watch(socket));
    watcher.expect("the system refuses the worker a thread");

    let mut driver: Option<Driver> = None;
    orders::for_each(shared, socket, |order| match (order, &driver) {
        (Order::Launch(launch), Some(driver)) => driver.launch(launch.unfold()),
        (Order::Command(mut command), Some(driver)) => driver.post(command.to_mut()),
        (
            Order::Glance {
                tag,
                point,
                inherit,
            },
            Some(driver),
        ) => {
            header
                .glances
                .answer(tag, driver.has_succeeded(point, inherit));
        }
        (
            Order::Request {
                tag,
                urgent,
                request,
            },
            Some(driver),
        ) => {
            driver.request(tag, &request, urgent);
        }
        (
            Order::Start {
                tag,
                driver: choice,
            },
            None,
        ) => {
            threads::begin(Activity::of(Verb::Start));
            let opened = choice.map(Driver::open).transpose();
            notices::answer(tag, opened.map(|it| driver = it).map(|()| Reply::Done));
        }
        (Order::Call { tag, invocation }, _) => functions::run(tag, &invocation),
        (Order::Stop, _) => {
            threads::begin(Activity::of(Verb::Stop));
            drop(driver.take());
            header.epitaph.set_ending(Ending::Stopped, 0);
            header.epitaph.seal();
            this::leave(0)
        }
        (order, _) => panic!("the worker was not ready for {order:?}"),
    })
}

fn accept() -> Result<(Arc<Shared>, Socket), String> {
    // A worker runs any function that it is told to, so it must have no more rights than its parent.
    if image::grants_privileges() {
        return Err("a setuid or otherwise privileged program refuses to be a worker".into());
    }
    let (greeting, files) = Socket::receive_greeting()
        .ok_or("a worker is started by the ze-isolate library, not by hand")?;
    if greeting != GREETING {
        return Err(format!(
            "it has {GREETING}, and the application has {greeting}"
        ));
    }
    let [file, inherited] = <[_; 2]>::try_from(files)
        .map_err(|_| "it did not receive the application's files: it may be of another build")?;
    let socket = inherited::close(inherited).and_then(|()| this::take_socket());
    let socket = socket.map_err(|error| format!("it could not set up its descriptors: {error}"))?;
    let shared = Shared::map(file.as_fd());
    let shared = shared.map_err(|error| format!("it could not map the shared memory: {error}"))?;
    Ok((shared, socket))
}

/// Takes what can't wait for its turn in the ring, until the application hangs up.
fn watch(socket: &Socket) {
    let mut buffer = [0; 32];
    while let Some(packet) = socket.receive(&mut buffer) {
        let Aside::Probe { thread } = decode(packet).expect("the application sends only asides");
        crash::probe(thread);
    }
    this::leave(0)
}
