//! The host's own file descriptors and memory: how much it may have, and whether it has run short.
//! Such a shortage is no fault of the message that was being handled.

use std::{error::Error, fs::File, io};

use rustix::{
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// With fewer descriptors free than this, the process counts as out of them, because other tasks
/// may have held the last one a moment ago.
const SPARE_DESCRIPTORS: usize = 8;

/// Returns whether `error` is the system refusing this process a file descriptor or memory.
pub fn is_shortage(error: &(dyn Error + 'static)) -> bool {
    let errno = error
        .downcast_ref::<Errno>()
        .copied()
        .or_else(|| Errno::from_io_error(error.downcast_ref()?));
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

/// Returns whether the process is out of file descriptors, or nearly so. Name lookups, database
/// drivers and plugins each report that in their own words, so asking the system is the only way
/// that works for all of them.
pub fn lacks_descriptors() -> bool {
    // Every failed run comes here, and copying a descriptor is much cheaper than opening a file.
    let spares = File::open("/dev/null").and_then(|file| {
        let copies = (1..SPARE_DESCRIPTORS).map(|_| file.try_clone());
        copies.collect::<io::Result<Vec<_>>>()
    });
    spares.is_err_and(|error| is_shortage(&error))
}

/// Raises the limit on open files as far as the process may. Each distinct plugin keeps its cached
/// code open, and the usual limit is only 1,024.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, the host works within the limit that it has.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// Returns the memory limit of the process's container or service, or else the machine's memory.
pub fn memory_limit() -> Option<usize> {
    let id = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[id]),
        false,
        ProcessRefreshKind::nothing(),
    );
    let group = system
        .process(id)
        .and_then(|process| process.cgroup_limits());
    let bytes = group.map_or(system.total_memory(), |group| group.total_memory);
    usize::try_from(bytes).ok().filter(|bytes| *bytes > 0)
}

/// Returns the machine's name, which tells one replica from another.
pub fn host_name() -> String {
    System::host_name().unwrap_or_else(|_| "an unnamed machine".to_owned())
}
