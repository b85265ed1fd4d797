//! Allocation, transfers, start-up and recovery.

mod harness;

fn main() -> anyhow::Result<()> {
    harness::run(ze_benches::RUNTIME)
}
