fn main() -> Result<(), ze_compile::Error> {
    ze_compile::Build::new("opencl").run()
}
