//! A tokio service that keeps serving requests while its worker is killed.
//!
//! It finds the stored vector that is nearest to each query. One thread runs all the clients,
//! because every wait is a future, including the wait for a recovery.

#![forbid(unsafe_code)]

mod common;

use std::io::Write;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;
use ze_safe::{Buffer, Result, Runtime, Stream};

ze_macros::include_kernels!("../kernels/examples/search.spv");

const ROWS: usize = 256;
const WIDTH: usize = 32;
const CLIENTS: usize = 4;
const REQUESTS: usize = 50;
const RETRIES: u32 = 3;

#[derive(Clone)]
struct Service {
    runtime: Runtime,
    kernels: SearchKernels,
    rows: Buffer<f32>,
}

impl Service {
    /// Runs a query, and retries it if the worker fails. All the tasks share one restart.
    async fn nearest(&self, stream: &Stream, query: &[f32]) -> Result<usize> {
        let attempt = || self.try_nearest(stream, query);
        self.runtime.retry_async(RETRIES, attempt).await
    }

    async fn try_nearest(&self, stream: &Stream, query: &[f32]) -> Result<usize> {
        let query = stream.upload_async(query).await?;
        let distances = stream.context().device_buffer_async(ROWS).await?;
        stream.ready().await?;
        self.kernels
            .distances(stream, ROWS, &self.rows, &query, WIDTH as u32, &distances)?;
        let distances: Vec<f32> = stream.download_async(&distances).await?;
        Ok((0..ROWS)
            .min_by(|&a, &b| distances[a].total_cmp(&distances[b]))
            .unwrap_or_default())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = common::spawn()?;
    let context = runtime.default_device()?.context()?;
    let stream = context.stream()?;
    let service = Service {
        runtime,
        kernels: SearchKernels::load(&context)?,
        rows: context.device_buffer(ROWS * WIDTH)?,
    };
    service.rows.set_label("rows"); // for errors
    let mut file = tempfile::NamedTempFile::new()?;
    let rows = Vec::from_iter((0..ROWS).flat_map(row));
    file.write_all(bytemuck::cast_slice(&rows))?;
    stream.write_file(&service.rows, file.path(), 0)?; // a recovery reads the file again

    let mut clients = JoinSet::new();
    for number in 0..CLIENTS {
        let stream = context.stream()?;
        stream.set_label(format!("client {number}")); // for crash reports
        clients.spawn(client(service.clone(), stream, number));
    }
    let slowest = clients
        .join_all()
        .await
        .into_iter()
        .try_fold(Duration::ZERO, |a, b| b.map(|b| a.max(b)))?;
    println!(
        "All {} answers were right, and the slowest took {slowest:.1?}.",
        CLIENTS * REQUESTS
    );

    // If the rows can't come back, a request fails with the reason, and is not retried for ever.
    file.as_file().set_len(0)?;
    common::kill_worker(&service.runtime);
    let result = service.nearest(&stream, &row(0)).await;
    assert!(result.is_err_and(|error| !error.needs_recovery()));
    for error in service.runtime.failed_reloads() {
        println!("\nWith the file emptied, the last recovery reports:");
        common::quote(error);
    }
    Ok(())
}

/// Sends noisy copies of the rows as queries, and returns its highest latency. Client 0 also kills
/// the worker.
async fn client(service: Service, stream: Stream, number: usize) -> Result<Duration> {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let mut slowest = Duration::ZERO;
    for request in 1..=REQUESTS {
        let wanted = random.usize(..ROWS);
        let query = row(wanted).map(|it| it + 0.1 * random.f32());
        let start = Instant::now();
        assert_eq!(service.nearest(&stream, &query).await?, wanted);
        slowest = slowest.max(start.elapsed());

        if number == 0 && request % 15 == 0 {
            println!(
                "request {request}: killing worker {}",
                service.runtime.worker_id().unwrap_or_default()
            );
            common::kill_worker(&service.runtime);
        }
        sleep(Duration::from_millis(random.u64(..3))).await;
    }
    Ok(slowest)
}

fn row(index: usize) -> [f32; WIDTH] {
    let mut random = fastrand::Rng::with_seed(index as u64);
    [(); WIDTH].map(|()| random.f32())
}
