//! Detects that the host itself has run short of file descriptors or memory. Such a shortage is no
//! fault of the message that was being handled.

use std::{error::Error, fs::File, io};

use rustix::io::Errno;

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
    let spares: io::Result<Vec<_>> = (0..SPARE_DESCRIPTORS)
        .map(|_| File::open("/dev/null"))
        .collect();
    spares.is_err_and(|error| is_shortage(&error))
}
