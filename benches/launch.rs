//! Launches, waits and replays: through raw calls, in this process and in a worker.

mod harness;

fn main() -> anyhow::Result<()> {
    harness::run(ze_benches::LAUNCH)
}
