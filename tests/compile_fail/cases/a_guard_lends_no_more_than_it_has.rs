use ze_safe::{Result, SharedBuffer};

fn guard_outlives_its_buffer(buffer: SharedBuffer<f32>) -> Result<f32> {
    let guard = buffer.read()?;
    drop(buffer);
    Ok(guard[0])
}

fn slice_outlives_its_guard(buffer: &SharedBuffer<f32>) -> Result<f32> {
    let guard = buffer.read()?;
    let elements: &[f32] = &guard;
    drop(guard);
    Ok(elements[0])
}

fn write_through_a_read_guard(buffer: &SharedBuffer<f32>) -> Result<()> {
    buffer.read()?[0] = 1.0;
    Ok(())
}

fn main() {}
