//! Runs every kind of object and operation at N and at 10N, in both modes, and fails if time or
//! memory grows much faster than the job.

fn main() -> anyhow::Result<()> {
    // Cargo passes on flags that are meant for criterion.
    let arguments = std::env::args().skip(1);
    let filters: Vec<_> = arguments.filter(|it| !it.starts_with('-')).collect();
    ze_benches::check_scaling(&filters)
}
