use std::collections::HashSet;
use std::path::Path;
use std::thread;

use super::*;
use crate::protocol::request::{Compile, Source};
use crate::report::diagnosis::Machine;
use crate::types::info::{DeviceProperties, DriverProperties, Uuid};
use crate::types::{DeviceId, DriverChoice};

fn cache(folder: &Path, limit: u64) -> Cache {
    Cache {
        folder: folder.join("caché ze"),
        limit,
        toolchain: Key([0; 32]),
    }
}

fn entry(size: usize) -> Entry {
    Entry {
        binary: (0..size).map(|it| it as u8).collect(),
        log: "warning: spilled".into(),
    }
}

#[test]
fn an_entry_with_any_byte_changed_or_cut_off_is_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, key) = (cache(folder.path(), 1 << 20), &Key([1; 32]));
    assert_eq!(cache.get(key), None);
    cache.put(key, &entry(40));
    assert_eq!(cache.get(key), Some(entry(40)));

    let sound = fs::read(cache.path(key)).unwrap();
    for position in 0..sound.len() {
        let mut damaged = sound.clone();
        damaged[position] ^= 0x10;
        for bytes in [&damaged, &sound[..position]] {
            fs::write(cache.path(key), bytes).unwrap();
            assert_eq!(cache.get(key), None, "at {position}");
        }
    }
    cache.put(key, &entry(40));
    assert_eq!(cache.get(key), Some(entry(40)));
}

#[test]
fn an_entry_of_another_key_or_version_is_a_miss() {
    let key = &Key([1; 32]);
    let mut bytes = entry(8).encode(key);
    assert_eq!(Entry::decode(&Key([2; 32]), &bytes), None);
    bytes[7] += 1;
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(body).to_le_bytes();
    assert_eq!(Entry::decode(key, &bytes), None);
}

#[test]
fn the_least_recently_used_entries_make_room_and_other_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache(folder.path(), 3500);
    let keys = [0, 1, 2, 3, 4].map(|it| Key([it; 32]));
    let backdate = |path: &Path, hours: u64| {
        let time = SystemTime::now() - ABANDONED * hours as u32;
        File::open(path).unwrap().set_modified(time).unwrap();
    };
    for (key, hours) in keys.iter().zip([5, 4, 3]) {
        cache.put(key, &entry(1000));
        backdate(&cache.path(key), hours);
    }
    let others = ["notes.txt", &format!("{PARTIAL_PREFIX}x")].map(|it| cache.folder.join(it));
    for path in &others {
        fs::write(path, [0; 9000]).unwrap();
        backdate(path, 9);
    }
    cache.get(&keys[0]).unwrap();
    cache.put(&keys[3], &entry(1000));
    cache.put(&keys[4], &entry(4000));
    assert_eq!(
        keys.map(|key| cache.get(&key).is_some()),
        [true, false, true, true, false]
    );
    assert_eq!(others.map(|path| path.exists()), [true, false]);
}

#[test]
fn a_reader_never_sees_half_an_entry() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, key, entry) = (cache(folder.path(), 1 << 30), &Key([1; 32]), entry(50_000));
    cache.put(key, &entry);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..30 {
                    cache.put(key, &entry);
                    assert!(cache.get(key).is_some());
                }
            });
        }
    });
    assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 1);
}

#[test]
fn a_folder_that_cannot_be_made_is_only_a_miss() {
    let cache = cache(Path::new("/dev/null"), 1 << 20);
    cache.put(&Key([1; 32]), &entry(8));
    assert_eq!(cache.get(&Key([1; 32])), None);
}

#[test]
fn whatever_changes_the_binary_changes_the_key() {
    type Change = fn(&mut Cache, &mut Compile<'_>, &mut DriverProperties, &mut DeviceProperties);
    let key = |change: Change| {
        let source = Source {
            spirv: b"abcd",
            constants: vec![(1, 2)],
        };
        let mut build = Compile {
            device: DeviceId(0),
            sources: vec![source],
            flags: "",
        };
        let (mut cache, mut driver, mut device) = (
            cache(Path::new("/"), 0),
            Default::default(),
            Default::default(),
        );
        change(&mut cache, &mut build, &mut driver, &mut device);
        cache.key(true, &build, &driver, &device).to_string()
    };
    let changes: [Change; _] = [
        |_, _, _, _| {},
        |cache, _, _, _| cache.toolchain = Key([1; 32]),
        |_, build, _, _| build.flags = "-g",
        |_, build, _, _| build.sources[0].spirv = b"abce",
        |_, build, _, _| build.sources[0].constants = vec![(2, 2)],
        |_, build, _, _| build.sources[0].constants = vec![(1, 3)],
        |_, build, _, _| build.sources.push(build.sources[0].clone()),
        |_, _, driver, _| driver.version = 1,
        |_, _, _, device| device.device_id = 1,
        |_, _, _, device| device.uuid = Uuid::from_bytes([1; 16]),
    ];
    assert_eq!(HashSet::from(changes.map(key)).len(), changes.len());
    assert_eq!(
        key(|_, _, driver, _| driver.uuid = Uuid::from_bytes([1; 16])),
        key(changes[0])
    );
}

#[test]
fn neither_mode_finds_the_others_entry_or_one_of_unknown_origin() {
    let build = Compile {
        device: DeviceId(0),
        sources: Vec::new(),
        flags: "",
    };
    let (cache, driver, device) = (
        cache(Path::new("/"), 0),
        Default::default(),
        Default::default(),
    );
    let key = |in_process| cache.key(in_process, &build, &driver, &device).to_string();
    // Version 0.1.0 gave this build the same key in both modes.
    let released = "4ae47d228390739d2e7b22e4db0476e3f8fecd523ae0caf1c9af8cc4d99a6368";
    assert_eq!(
        HashSet::from([key(true), key(false), released.into()]).len(),
        3
    );
}

#[test]
fn a_new_driver_compiler_or_setting_changes_the_key() {
    let root = tempfile::tempdir().unwrap();
    let with = |variables: &[(&str, &str)]| {
        key::toolchain(&Machine::at(root.path().into()).with_variables(variables.iter().copied()))
    };
    let (debug, inject) = (("NEOReadDebugKeys", "1"), ("InjectApiBuildOptions", "-g"));
    assert_eq!(with(&[]), with(&[("PWD", "/"), inject]));
    assert_ne!(with(&[]), with(&[("IGC_ForceOCLSIMDWidth", "16")]));
    assert_ne!(with(&[debug]), with(&[debug, inject]));
    // The driver reads this one even without `NEOReadDebugKeys`.
    assert_ne!(with(&[]), with(&[("OverrideDefaultFP64Settings", "1")]));

    let other = [("ZE_ENABLE_ALT_DRIVERS", "/missing.so,/opt/mine.so")];
    for file in [
        "usr/lib/libigc.so.2",
        "usr/lib/libze_intel_gpu.so.1",
        "usr/lib/libze_intel_gpu_legacy1.so.1",
        "opt/mine.so",
        "proc/self/cwd/neo.config",
    ] {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "old").unwrap();
        let before = with(&other);
        fs::write(&path, "newer").unwrap();
        assert_ne!(with(&other), before, "{file}");
    }
}

#[test]
fn the_builder_wins_over_the_variable_which_wins_over_the_default() {
    let folder = |told: Option<Option<&str>>, driver, variables: &[(&str, &str)]| {
        let settings = CacheSettings {
            folder: told.map(|it| it.map(PathBuf::from)),
        };
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
        settings
            .choose_folder(driver, variable)
            .map(|it| it.display().to_string())
    };
    let (system, cpu) = (DriverChoice::System, DriverChoice::Cpu);
    let (home, asked) = (("HOME", "/h"), ("ZE_SAFE_CACHE", "/v"));
    assert_eq!(folder(None, system, &[home]).unwrap(), "/h/.cache/ze-safe");
    assert_eq!(
        folder(None, system, &[home, ("XDG_CACHE_HOME", "/x")]).unwrap(),
        "/x/ze-safe"
    );
    assert_eq!(folder(None, cpu, &[home, asked]).unwrap(), "/v");
    assert_eq!(folder(Some(Some("/b")), system, &[asked]).unwrap(), "/b");
    assert_eq!(folder(Some(None), system, &[asked]), None);
    assert_eq!(
        folder(None, system, &[home, ("ZE_SAFE_CACHE", "OFF")]),
        None
    );
    assert_eq!(folder(None, cpu, &[home]), None);
    assert_eq!(folder(None, system, &[]), None);
}

#[test]
fn a_limit_is_a_number_with_a_unit() {
    let parse = |text: &str| settings::parse_limit(text.into()).ok();
    assert_eq!(
        ["77", "4k", "512 MiB", "2GB"].map(parse),
        [77, 4096, 512 << 20, 2 << 30].map(Some)
    );
    assert_eq!(
        ["big", "-1", "1.5G", "99999999999999G"].map(parse),
        [None; 4]
    );
}

#[test]
fn the_shim_of_ze_exec_does_not_change_the_key() {
    let root = tempfile::tempdir().unwrap();
    let with = |variables: &[(&str, &str)]| {
        key::toolchain(&Machine::at(root.path().into()).with_variables(variables.iter().copied()))
    };
    let watched = |drivers| {
        with(&[
            (Machine::DRIVERS, "/tmp/ze-exec-a/libze_exec_shim0.so"),
            (Machine::USERS_DRIVERS, drivers),
            (Machine::DIRECT_CALLS, "0"),
        ])
    };
    assert_eq!(watched(""), with(&[]));
    assert_eq!(watched("mine.so"), with(&[(Machine::DRIVERS, "mine.so")]));
    assert_ne!(watched("mine.so"), watched(""));
}
