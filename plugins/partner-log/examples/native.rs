//! Usage: native FILE TIMES
//!
//! Summarises a flight log TIMES times with the plugin's own code, outside the sandbox, and prints
//! how many seconds that took. The benchmark compares this with the time inside the sandbox.

use std::{error::Error, fs::File, hint::black_box, io::BufReader, time::Instant};

// The plugin is a `cdylib`, which cannot be linked to, so its modules are compiled in again here.
#[allow(dead_code)]
#[path = "../src"]
mod source {
    pub mod clock;
    pub mod digits;
    pub mod flight;
    pub mod igc;
    pub mod lines;
    pub mod log;
    pub mod nmea;
    pub mod position;
    pub mod speed;
    pub mod track;
}
use source::{clock, digits, flight, igc, lines, log, nmea, position, speed, track};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().collect();
    let [_, file, times] = &args[..] else {
        return Err("usage: FILE TIMES".into());
    };
    let started = Instant::now();
    for _ in 0..times.parse()? {
        let input = BufReader::with_capacity(1 << 16, File::open(file)?);
        black_box(log::summarise(input).map_err(|failure| failure.reason)?);
    }
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
