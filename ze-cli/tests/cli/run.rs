//! `ze run`, on the CPU device.

use serde_json::json;

use crate::{Shell, has_a_compiler};

const SAXPY: &str = "run saxpy.spv saxpy --device cpu --global 3";
const ARGUMENTS: &str = "f32:2 in:f32:1,2,3 inout:f32:0.5,0,-inf u32:3";

#[test]
fn outputs_are_printed_as_text_or_json_in_either_mode() {
    for mode in ["", "--in-process"] {
        let line = format!("{SAXPY} {mode} {ARGUMENTS}");
        assert_eq!(
            Shell::new().ze(&line).expect(0, &[]).stdout,
            "argument 2 = [2.5, 4.0, -inf]\n"
        );
        let report = Shell::new()
            .ze(&format!("{line} --json"))
            .expect(0, &[])
            .json();
        assert_eq!(report["outputs"], json!([[2.5, 4.0, "-inf"]]));
    }
}

#[test]
fn profile_adds_the_time_of_the_kernel() {
    let line = format!("{SAXPY} --profile {ARGUMENTS}");
    let rows = [
        "4.0, -inf]\n\n share",
        "100.0%",
        "  saxpy\n",
        "  (upload)\n",
    ];
    Shell::new().ze(&line).expect(0, &rows);
    let outcome = Shell::new().ze(&format!("{line} --json --in-process"));
    let profile = &outcome.expect(0, &[]).json()["profile"];
    assert!(profile["kernel_ns"].as_u64().unwrap() > 0 && profile["omissions"] == json!([]));
}

#[test]
fn local_memory_and_group_sizes_reach_the_kernel() {
    let line = "run selftest.spv group_sums --device cpu --global 4 --local 2 in:u32:1,2,3,4 out:u32:2 local:8";
    Shell::new().ze(line).expect(0, &["[3, 7]"]);
}

#[test]
fn each_kind_of_file_gives_the_same_result() {
    let raw = [1.0f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
    let header =
        b"\x93NUMPY\x01\x00\x3a\x00{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }\n";
    let utf16: Vec<u8> = "\u{feff}1\r\n2\r\n3\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let shell = Shell::new()
        .with_file("x.npy", [&header[..], &raw].concat())
        .with_file("x.bin", &raw)
        .with_file("x:é.csv", "1;2;3")
        .with_file("x.txt", utf16);
    for file in ["x.npy", "x.bin", "x:é.csv", "x.txt"] {
        shell
            .ze(&format!("{SAXPY} f32:2 in:f32:@{file} out:f32:3 u32:3"))
            .expect(0, &["[2.0, 4.0, 6.0]"]);
    }
}

#[test]
fn a_source_runs_with_vectors_structs_and_printf() {
    if !has_a_compiler() {
        return;
    }
    let source = "\u{feff}typedef struct { int a, b; } pair;\r
        kernel void k(float3 v, pair p, global long *sum, global int *none, global float *z) {\r
            printf(\"hello\\n\"); *sum = p.a + p.b + N + !none; *z = v.z; }\r\n";
    let shell = Shell::new().with_file("mes noyaux/é.cl", source);
    let rest = "k --device cpu --global 1 --options -DN=100 --json f32:1,2,3 i32:4,5 out:i64:1 null out:f32:1";
    let outcome = shell
        .ze_with(
            ["run", "mes noyaux/é.cl"]
                .into_iter()
                .chain(rest.split(' ')),
        )
        .expect(0, &["hello"]);
    assert_eq!(outcome.json()["outputs"], json!([[110], [3.0]]));
    assert_eq!(outcome.json()["names"], json!(["sum", "z"]));
}

#[test]
fn a_wrong_call_exits_with_2_and_names_the_mistake() {
    let shell = Shell::new()
        .with_file("odd.bin", [0; 5])
        .with_file("x.txt", "1\n2,5\n3");
    for (line, text) in [
        (format!("run saxpy.spv saxpy {ARGUMENTS}"), "--global"),
        (format!("{SAXPY},1,1,1 {ARGUMENTS}"), "one to three"),
        (format!("{SAXPY} --local 2 {ARGUMENTS}"), "don't divide"),
        (format!("{SAXPY} f32:2"), "wrong argument 1"),
        (
            format!("{SAXPY} i32:2 in:f32:1 out:f32:1 u32:1"),
            "wrong argument 0",
        ),
        (format!("{SAXPY} f32:2 f32:1,2,3,4,5"), "write `in:f32:"),
        (
            format!("{SAXPY} f32:2 in:f32:@absent"),
            "argument 1: absent: could not read it",
        ),
        (format!("{SAXPY} f32:2 in:f32:@odd.bin"), "5 bytes"),
        (
            format!("{SAXPY} f32:2 in:f32:@x.txt"),
            "x.txt: line 2: `2,5`",
        ),
        (
            "run saxpy.spv saxpi --device cpu --global 1".into(),
            "`saxpy`",
        ),
        (
            "run x.txt k --device cpu --global 1".into(),
            "expected a SPIR-V module",
        ),
        (
            "run absent.cl k --device cpu --global 1".into(),
            "absent.cl",
        ),
        (
            "run saxpy.spv saxpy --device tpu --global 1".into(),
            "`cpu`, `gpu` or a number",
        ),
    ] {
        assert_eq!(shell.ze(&line).expect(2, &[text]).stdout, "");
    }
}

#[test]
fn a_buffer_of_another_type_gets_a_warning() {
    let line = format!("{SAXPY} f32:2 in:i32:1,2,3 out:f32:3 u32:3");
    Shell::new()
        .ze(&line)
        .expect(0, &["warning: argument 1 holds `i32` values"]);
}

#[test]
fn a_failure_exits_with_1_and_its_report() {
    Shell::new()
        .ze(&format!("{SAXPY} f32:2 in:f32:1 out:f32:3 u32:3"))
        .expect(1, &["out of bounds"]);
    let shell = Shell::new().with_variable("ZE_CPU_FAULTS", "zeCommandListAppendLaunchKernel=segv");
    let report = shell
        .ze(&format!("{SAXPY} --json {ARGUMENTS}"))
        .expect(1, &["error: "])
        .json();
    assert_eq!(
        report["detail"]["crashed"]["call"],
        "zeCommandListAppendLaunchKernel"
    );
}

#[test]
fn a_small_bar_is_worked_around_aloud_or_else_foretold() {
    let shell = Shell::new()
        .with_small_bar("ffff:00:00.0")
        .with_variable("ZE_CPU_FAULTS", "small_bar");
    let line = format!("{SAXPY} {ARGUMENTS}");
    shell.ze(&line).expect(
        0,
        &[
            "warning: the GPU worker runs with NEOReadDebugKeys=1",
            "[2.5, ",
        ],
    );
    let foretold = "warning: the GPU driver is likely to crash\n  cause:  the PCI BAR";
    shell
        .ze(&format!("{line} --in-process"))
        .expect(-1, &[foretold]);
    shell
        .with_variable("ZE_SAFE_WORKAROUNDS", "off")
        .ze(&line)
        .expect(1, &[foretold, "SIGBUS"]);
}

#[test]
fn json_stays_json_when_the_command_line_is_wrong() {
    for (line, problem) in [
        ("run --json".to_owned(), "the following required arguments"),
        (format!("{SAXPY} --json --local x"), "invalid value 'x'"),
        (
            format!("{SAXPY} --json --local 2"),
            "groups of 2 don't divide 3",
        ),
        (
            format!("{SAXPY} --json --local 0"),
            "groups of 0 don't divide 3",
        ),
        (
            format!("{SAXPY} --json in:f32:@"),
            "argument 0: no file follows",
        ),
    ] {
        let report = Shell::new().ze(&line).expect(2, &[problem]).json();
        assert!(
            report["error"].as_str().unwrap().starts_with(problem),
            "{report}"
        );
    }
    let script = Shell::new()
        .ze("completions bash --json")
        .expect(0, &[])
        .json();
    assert!(script.as_str().unwrap().contains("selftest"));
    Shell::new().ze("run --json --help").expect(0, &["Usage"]);
}

#[test]
fn a_huge_file_is_refused_unread() {
    let shell = Shell::new();
    let file = std::fs::File::create(shell.folder.path().join("huge.npy")).unwrap();
    file.set_len(17 << 30).unwrap();
    let texts = ["larger than 16 GiB", "use the `ze-safe` library"];
    shell
        .ze(&format!("{SAXPY} in:f32:@huge.npy"))
        .expect(2, &texts);
}

#[test]
fn a_report_has_source_lines_without_being_asked() {
    if !has_a_compiler() {
        return;
    }
    let source = "kernel void k(global uint *o, local uint *tile) {
        tile[get_local_id(0)] = o[0];
        o[get_local_id(0) + 1] = tile[0]; }";
    Shell::new()
        .with_file("race.cl", source)
        .with_variable("ZE_CPU_CHECKS", "all")
        .ze("run race.cl k --device cpu --global 2 --local 2 out:u32:3 local:8")
        .expect(1, &["data race", "race.cl:3\n", "race.cl:2\n"]);
}

#[test]
fn a_mistyped_setting_is_reported_once() {
    let shell = Shell::new().with_variable("ZE_CPU_CHECKS", "race");
    for mode in ["", "--in-process"] {
        let line = format!("run saxpy.spv saxpy --device cpu --global 1 {mode}");
        let outcome = shell.ze(&line).expect(2, &[]);
        for text in ["`race` is not a check", "help:"] {
            assert_eq!(
                outcome.stderr.matches(text).count(),
                1,
                "{}",
                outcome.stderr
            );
        }
    }
}

#[test]
fn a_block_of_sixteen_shorts_keeps_its_layout() {
    if !has_a_compiler() {
        return;
    }
    let source = "__attribute__((intel_reqd_sub_group_size(8)))
        kernel void k(global const ushort *from, global ushort *to) {
            ushort16 block = intel_sub_group_block_read_us16(from);
            intel_sub_group_block_write_us16(to, block.sfedcba9876543210);
        }";
    let numbers: String = (0..128).map(|it| format!("{it} ")).collect();
    let outcome = Shell::new()
        .with_file("k.cl", source)
        .with_file("in.txt", numbers)
        .ze("run k.cl k --device cpu --global 8 --local 8 --json in:u16:@in.txt out:u16:128");
    let reversed = Vec::from_iter((0..128).map(|it| (15 - it / 8) * 8 + it % 8));
    assert_eq!(outcome.expect(0, &[]).json()["outputs"], json!([reversed]));
}
