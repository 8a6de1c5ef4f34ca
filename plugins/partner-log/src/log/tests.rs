//! Tests that summarise whole logs in both formats.

use serde_json::{Value, json};

use super::*;

/// An IGC log that covers one minute of longitude along the equator in 60 seconds. That distance is
/// 6378137 m × π / 10800 = 1855.325 m.
const EQUATOR: &str = "AXXX001\n\
    HFDTE311225\n\
    B2359300000000N01000000EA0009000100\n\
    B0000300000000N01001000EA0009000120\n";

fn summary(log: impl AsRef<[u8]>) -> Value {
    // A tiny buffer puts a chunk's end inside every line.
    let input = std::io::BufReader::with_capacity(7, log.as_ref());
    serde_json::to_value(summarise(input).unwrap()).unwrap()
}

/// Returns some fields of the log's summary as an array. `names` is separated by spaces.
fn summary_fields(log: impl AsRef<[u8]>, names: &str) -> Value {
    let summary = summary(log);
    names.split(' ').map(|name| summary[name].clone()).collect()
}

/// Builds an NMEA log, by giving each sentence its `$`, its checksum and a line ending.
fn nmea_log(sentences: &[&str]) -> String {
    let mut log = String::new();
    for body in sentences {
        let checksum = body.bytes().fold(0, |sum, byte| sum ^ byte);
        log += &format!("${body}*{checksum:02X}\r\n");
    }
    log
}

/// Encodes text as little-endian UTF-16, with a byte order mark.
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn an_igc_flight_over_new_year_is_summarised() {
    let expected = json!({
        "format": "igc",
        "fixes": 2,
        "rejectedLines": 0,
        "startedAt": "2025-12-31T23:59:30Z",
        "endedAt": "2026-01-01T00:00:30Z",
        "durationSeconds": 60,
        "distanceKm": 1.855,
        "minAltitudeM": 100,
        "maxAltitudeM": 120,
        "averageSpeedKmh": 111.3,
        "maxSpeedKmh": 111.3,
        "boundingBox": {"south": 0.0, "west": 10.0, "north": 0.0, "east": 10.016667},
    });
    assert_eq!(summary(EQUATOR), expected);
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    for variant in [
        EQUATOR.replace('\n', "\r\n").into_bytes(),
        EQUATOR.replace('\n', "\r").into_bytes(),
        format!(
            "\u{feff}\n{}\0\0\x1a",
            EQUATOR.replace('\n', " \n\n").trim_end()
        )
        .into_bytes(),
        EQUATOR
            .replace("HFDTE311225", "LXXX $GPTXT,a*02\nHFDTEDATE: 311225,01")
            .into_bytes(),
        [b"HFPLTPILOT:Andr\xe9\n", EQUATOR.as_bytes()].concat(),
        utf16(EQUATOR),
    ] {
        assert_eq!(
            summary(&variant),
            summary(EQUATOR),
            "{}",
            variant.escape_ascii()
        );
    }
}

#[test]
fn igc_fixes_follow_validity_sign_and_extensions() {
    let log = "HFDTE010199\nI033636LAD3737LOD3838TDS\n\
        B1159595000000N02000000EV0000000000000\n\
        B1200003000000S07000000WA00010-0012555\n\
        B1200013000000S07000000WV0001009999000\n\
        B1200023000000S07000000WA0001000-20000\n\
        B1200033000000S07000000WA0001000007000\n";
    assert_eq!(
        summary_fields(
            log,
            "fixes rejectedLines startedAt minAltitudeM maxAltitudeM"
        ),
        json!([4, 0, "1999-01-01T12:00:00.5Z", -20, 7])
    );
    assert_eq!(
        summary(log)["boundingBox"],
        json!({"south": -30.000008, "west": -70.000008, "north": -30.0, "east": -70.0})
    );
    assert_eq!(
        summary_fields(
            EQUATOR
                .replace("00100\n", "00000\n")
                .replace("00120", "00000"),
            "minAltitudeM"
        ),
        json!([null])
    );
}

#[test]
fn damaged_and_backward_igc_lines_are_counted_and_left_out() {
    let damage = "B2359590000000N01000000EA0009009999\n\
        B0000319100000N01000000EA0009009999\n\
        B2500000000000N01000000EA0009009999\n\
        B00003200\n\
        ???\n";
    assert_eq!(
        summary_fields(
            format!("{EQUATOR}{damage}"),
            "fixes rejectedLines maxAltitudeM distanceKm"
        ),
        json!([2, 5, 120, 1.855])
    );
}

#[test]
fn a_flight_over_the_antimeridian_keeps_a_small_box() {
    let log = EQUATOR
        .replace("01000000E", "17959500E")
        .replace("01001000E", "17959500W");
    assert_eq!(
        summary_fields(log, "distanceKm boundingBox"),
        json!([1.855, {"south": 0.0, "west": 179.991667, "north": 0.0, "east": -179.991667}])
    );
}

#[test]
fn nmea_sentences_of_one_moment_make_one_fix() {
    let log = nmea_log(&[
        "GPRMC,235900,V,,,,,,,060180,,,N",
        "GPGGA,235901,4800.0,N,01100.0,E,0,00,,999,M,,M,,",
        "GNGGA,235959.50,0000.0000,N,01000.0000,E,1,08,0.9,-3.5,M,46.9,M,,",
        "GPGSV,1,1,01,01,40,083,46",
        "PGRMC,A,218.8,100",
        "GNGGA,000059.50,0000.0000,N,01001.0000,E,4,08,0.9,545.4,M,46.9,M,,",
        "GNRMC,000059.5,A,0000.0000,N,01001.0000,E,60.1,90.0,010126,,,R",
        "GNGLL,0000.0000,N,01001.0000,E,000059.50,A,D",
    ]);
    assert_eq!(
        summary_fields(
            log,
            "format fixes rejectedLines startedAt endedAt distanceKm minAltitudeM maxAltitudeM"
        ),
        json!([
            "nmea",
            2,
            0,
            "2025-12-31T23:59:59.5Z",
            "2026-01-01T00:00:59.5Z",
            1.855,
            -3.5,
            545.4
        ])
    );
}

#[test]
fn nmea_lines_with_a_wrong_checksum_or_cut_short_are_rejected() {
    let good = nmea_log(&["GPGGA,120000,0000.0,N,01000.0,E,1,08,0.9,10,M,,M,,"]);
    let log = format!(
        ",M,,*47\n\
         NMEA,{},1700000000\n\
         {}\
         $GPGGA,120002,0000.0,N,01000.0,E,1,08,0.9,30,M,,M,,\n\
         $GPGGA,120003,0000.0,N,01000.0,E,1,08,0.9,4",
        good.trim_end(),
        good.replace("120000", "120001"),
    );
    assert_eq!(
        summary_fields(
            log,
            "fixes rejectedLines minAltitudeM maxAltitudeM startedAt durationSeconds"
        ),
        json!([2, 3, 10, 30, null, 2])
    );
}

#[test]
fn nmea_dates_come_from_zda_span_days_and_may_lag_at_midnight() {
    let rmc = |time, date| format!("GPRMC,{time},A,0000.0,N,01000.0,E,0,0,{date},,");
    let zda = nmea_log(&[
        "GPGNS,120000.2,0000.0,N,01000.0,E,AN,08,0.9,10,,,",
        "GPZDA,120000,04,07,2024,00,00",
    ]);
    assert_eq!(
        summary_fields(zda, "startedAt"),
        json!(["2024-07-04T12:00:00.2Z"])
    );
    let days = nmea_log(&[
        &rmc("235959", "010726"),
        &rmc("000000", "010726"),
        &rmc("000000", "040726"),
        &rmc("000001", "040726"),
        &rmc("120000", "020726"),
    ]);
    assert_eq!(
        summary_fields(days, "fixes rejectedLines endedAt"),
        json!([4, 1, "2026-07-04T00:00:01Z"])
    );
}

#[test]
fn a_log_that_cannot_be_summarised_is_a_validation_failure_with_its_own_code() {
    for (log, code) in [
        (&b"???"[..], "unknown_format"),
        (b"AS\x00\xa5\x17\x01\x02 binary", "unknown_format"),
        (b"Aircraft,Cost\nB1,$12345,6\n", "unknown_format"),
        (b"AXXX\nHFDTE010126\n", "no_fixes"),
        (EQUATOR.replace("311225", "000000").as_bytes(), "no_date"),
    ] {
        let failure = summarise(log).unwrap_err();
        assert_eq!(
            (failure.category.as_deref(), failure.code.as_deref()),
            (Some("validation"), Some(code)),
            "{failure}"
        );
    }
}

#[test]
fn an_empty_file_is_a_transient_failure_since_its_upload_may_have_only_begun() {
    assert_eq!(
        summarise(&b""[..]).unwrap_err().category.as_deref(),
        Some("transient")
    );
}

/// Builds an NMEA log of ten fixes, a second apart. The fix at the second `wrong` has this time and
/// date in place of its own.
fn log_with_wrong_time(wrong: usize, time: &str, date: &str) -> String {
    let mut log = String::new();
    for second in 0..10 {
        let sentence = if second == wrong {
            format!("GPRMC,{time},A,0000.0,N,01000.0,E,0,0,{date},,")
        } else {
            format!("GPRMC,1200{second:02},A,0000.0,N,01000.0,E,0,0,010726,,")
        };
        log += &nmea_log(&[&sentence]);
    }
    log
}

#[test]
fn a_wrong_time_rejects_only_its_own_fix() {
    for (time, date) in [
        ("130000", "010726"),
        ("090000", ""),
        ("120005", "010736"),
        ("120005", "010716"),
    ] {
        for wrong in [1, 5, 8] {
            assert_eq!(
                summary_fields(
                    log_with_wrong_time(wrong, time, date),
                    "fixes rejectedLines durationSeconds"
                ),
                json!([9, 1, 9]),
                "{wrong} {time} {date}"
            );
        }
    }
    assert_eq!(
        summary_fields(
            log_with_wrong_time(0, "150000", "010726"),
            "fixes startedAt"
        ),
        json!([9, "2026-07-01T12:00:01Z"])
    );
    assert_eq!(
        summary_fields(log_with_wrong_time(9, "120009", "010736"), "fixes endedAt"),
        json!([9, "2026-07-01T12:00:08Z"])
    );
}

/// Builds an IGC log with a fix each second, flying north at 0.006′ a second, which is 40 km/h.
/// `error` gives how far each fix is off to the north, in thousandths of a minute.
fn northward_log(fixes: i64, error: impl Fn(i64) -> i64) -> String {
    let mut log = "AXXX001\nHFDTE050126\n".to_owned();
    for second in 0..fixes {
        let time = format!("10{:02}{:02}", second / 60, second % 60);
        let latitude = 50 * 60_000 + 6 * second + error(second);
        let degrees = latitude / 60_000;
        let thousandths = latitude % 60_000;
        log += &format!("B{time}{degrees:02}{thousandths:05}N00800000EA0100001000\n");
    }
    log
}

#[test]
fn positions_that_no_aircraft_could_reach_are_rejected_wherever_they_are() {
    let fields = "fixes rejectedLines distanceKm maxSpeedKmh";
    let off_by = |error: i64, wrong: std::ops::Range<i64>| {
        northward_log(20, |second| if wrong.contains(&second) { error } else { 0 })
    };
    let far = -25 * 60_000;
    assert_eq!(
        summary_fields(off_by(far, 10..11), fields),
        json!([19, 1, 0.211, 40.0])
    );
    assert_eq!(
        summary_fields(off_by(far, 0..1), fields),
        json!([19, 1, 0.2, 40.0])
    );
    assert_eq!(
        summary_fields(off_by(far, 0..4), fields),
        json!([16, 4, 0.167, 40.0])
    );
    assert_eq!(
        summary_fields(off_by(far, 19..20), fields),
        json!([19, 1, 0.2, 40.0])
    );
    // By the end of these eight fixes, an aircraft could have covered the 3.7 km.
    assert_eq!(
        summary_fields(off_by(2000, 6..14), fields),
        json!([12, 8, 0.211, 40.0])
    );
    assert_eq!(summary(off_by(far, 10..11))["boundingBox"]["south"], 50.0);
}

#[test]
fn a_jump_that_lasts_keeps_both_parts_and_adds_no_distance() {
    let log = northward_log(200, |second| if second >= 100 { 60_000 } else { 0 });
    assert_eq!(
        summary_fields(log, "fixes rejectedLines distanceKm maxSpeedKmh"),
        json!([200, 0, 2.203, 40.0])
    );
}

#[test]
fn top_speed_is_free_of_spikes_and_jitter() {
    let top_speed = |log: String| summary(log)["maxSpeedKmh"].as_f64().unwrap();
    for spike in 0..31 {
        let speed = top_speed(northward_log(
            31,
            |second| if second == spike { 150 } else { 0 },
        ));
        assert!(
            (40.0..49.0).contains(&speed),
            "{speed} km/h with a spike at {spike}"
        );
    }
    // A parked aircraft whose receiver wanders 2 m to and fro, ten times a second.
    let parked = (0..300).map(|tenth| {
        let time = format!("1000{:02}.{}", tenth / 10, tenth % 10);
        nmea_log(&[&format!(
            "GPRMC,{time},A,5000.00{},N,00800.0,E,0,0,050126,,",
            tenth % 2
        )])
    });
    assert!(top_speed(parked.collect()) < 2.0);
}

#[test]
fn a_date_that_is_off_by_a_week_rollover_is_corrected() {
    for wrong in [0..5, 15..20] {
        let sentence = |second: i32| {
            let date = if wrong.contains(&second) {
                "220506"
            } else {
                "050126"
            };
            nmea_log(&[&format!(
                "GPRMC,1000{second:02},A,5000.0,N,00800.0,E,0,0,{date},,"
            )])
        };
        assert_eq!(
            summary_fields(
                (0..20).map(sentence).collect::<String>(),
                "fixes durationSeconds startedAt"
            ),
            json!([20, 19, "2026-01-05T10:00:00Z"])
        );
    }
}

#[test]
fn sentences_are_found_after_binary_messages() {
    for binary in [&b"\xb5b\x01\x02\x1c\0$\x11*\x11\x0e\xb0"[..], &[0x11; 3000]] {
        let sentence = |second| {
            nmea_log(&[&format!(
                "GPRMC,1000{second:02},A,5000.0,N,00800.0,E,0,0,050126,,"
            )])
        };
        let log: Vec<u8> = (0..10)
            .flat_map(|second| [binary, sentence(second).as_bytes()].concat())
            .collect();
        assert_eq!(summary_fields(log, "fixes"), json!([10]));
    }
}
