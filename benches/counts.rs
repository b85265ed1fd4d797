//! Prints the figures that are counted rather than timed: allocations, system calls, wake-ups and
//! memory.

use ze_benches::{COUNTS, CountingAllocator};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn main() -> anyhow::Result<()> {
    // Cargo passes on flags and filters that are meant for criterion.
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let filter = arguments.first().filter(|it| !it.starts_with('-'));
    let wanted = |name: &str| filter.is_none_or(|it| name.contains(it));
    let driver = ze_benches::driver()?;
    for (_, count) in COUNTS.iter().filter(|(name, _)| wanted(name)) {
        for figure in count(driver)? {
            let target = figure.target.map(|it| format!("(at most {it})"));
            let (value, unit) = (format!("{:.1}", figure.value), figure.unit);
            let amount = format!("{} {unit}", value.trim_end_matches(".0"));
            println!(
                "{:<56}{amount:<14}{}",
                figure.name,
                target.unwrap_or_default()
            );
        }
    }
    Ok(())
}
