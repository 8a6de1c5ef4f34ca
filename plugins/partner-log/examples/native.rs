//! Usage: native FILE TIMES
//!
//! Prints how many seconds the plugin's own code takes to summarise a log so often, without a sandbox. For the benchmark.

use std::{error::Error, fs::File, hint::black_box, io::BufReader, time::Instant};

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
    let [_, file, times] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: FILE TIMES".into());
    };
    let began = Instant::now();
    for _ in 0..times.parse()? {
        let input = BufReader::with_capacity(1 << 16, File::open(file)?);
        black_box(log::summarise(input).map_err(|failure| failure.reason)?);
    }
    println!("{}", began.elapsed().as_secs_f64());
    Ok(())
}
