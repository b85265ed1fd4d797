use ze_safe::__private::{Backend, Command, Connector};
use ze_safe::{Spirv, Stream};

fn trust(spirv: Spirv) -> Spirv {
    spirv.trusted()
}

fn run_raw(stream: &Stream) {
    let _ = stream.run_raw(|_| Ok(()), &[], &[]);
}

fn call_the_seam(backend: &dyn Backend, command: &Command<'_>) {
    let _ = backend.post(command);
}

#[derive(Debug)]
struct Mine;

impl Connector for Mine {
    fn connect(
        &self,
        _: std::sync::Arc<ze_safe::__private::Health>,
        _: Option<(&ze_safe::Error, u32)>,
    ) -> ze_safe::Result<Box<dyn Backend>> {
        unimplemented!()
    }
}

fn main() {}
