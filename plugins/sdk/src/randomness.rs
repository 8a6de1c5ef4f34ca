//! Makes `getrandom` use the host's randomness. `uuid`, `rand` and most other crates get theirs
//! from `getrandom`.

use crate::context;

/// The host returns at most this many bytes at a time.
const MAX_BYTES_PER_CALL: usize = 1 << 20;

fn fill(buffer: &mut [u8]) -> Result<(), getrandom_02::Error> {
    for chunk in buffer.chunks_mut(MAX_BYTES_PER_CALL) {
        chunk.copy_from_slice(&context::random_bytes(chunk.len()));
    }
    Ok(())
}

getrandom_02::register_custom_getrandom!(fill);

/// Versions 0.3 and 0.4 of `getrandom` both call the function of this name.
///
/// # Safety
///
/// `destination` must be valid for writing `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(
    destination: *mut u8,
    length: usize,
) -> Result<(), getrandom::Error> {
    // SAFETY: The caller lends the memory. It may be uninitialised, so it is zeroed first.
    let buffer = unsafe {
        destination.write_bytes(0, length);
        std::slice::from_raw_parts_mut(destination, length)
    };
    fill(buffer).map_err(|_| getrandom::Error::UNEXPECTED)
}
