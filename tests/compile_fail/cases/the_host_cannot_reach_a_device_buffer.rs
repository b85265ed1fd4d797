fn misuse(buffer: &ze_safe::Buffer<f32>) {
    let _ = buffer.read();
    let _ = buffer.write();
    let _ = buffer[0];
}

fn main() {}
