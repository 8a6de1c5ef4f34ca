//! Tests that plugins of the released commit 81ad669 still work, as they were built and after an
//! upgrade. formats/plugins-81ad669.tar.gz has their source, each with that commit's SDK.

use std::{path::Path, process::Command};

use crate::{
    languages::{as_author, run_as_author},
    support::*,
};

/// Contract 1.0 promised a response's bytes as the server sent them.
fn gets_a_decompressed_rate(folder: &Path, language: &str) -> bool {
    let case = "[[cases]]
        name = 'compressed'
        body = { type = 'INVOICE_RECEIVED', id = 'F', currency = 'PLN', cents = 1, customer.email = 'a@example.com' }
        http = [{ url = '*', headers.content-encoding = 'gzip', body_file = 'rate.gz' }]";
    std::fs::write(folder.join("compressed.toml"), case).unwrap();
    std::fs::write(folder.join("rate.gz"), gzip(&br#"{"euros": 1}"#[..])).unwrap();
    let mut command = as_author(
        env!("CARGO_BIN_EXE_wharfage"),
        folder,
        "plugin test compressed.toml",
    );
    command
        .env("EXAMPLE", language)
        .output()
        .unwrap()
        .status
        .success()
}

/// `plugin` is a folder in the archive, and `cases` is the folder that has its tests.toml.
fn it_passes_its_cases_with_its_own_sdk_and_with_the_new_one(
    plugin: &str,
    cases: &str,
    count: usize,
) {
    let unpacked = tempfile::tempdir().unwrap();
    let archive = root().join("tests/formats/plugins-81ad669.tar.gz");
    let mut tar = Command::new("tar");
    assert!(
        tar.arg("-xmf")
            .arg(archive)
            .current_dir(&unpacked)
            .status()
            .unwrap()
            .success()
    );
    let folder = unpacked.path().join(plugin);
    if plugin == "picker" {
        // With the same versions as the repository's own plugins, cargo compiles none of them
        // again.
        std::fs::copy(root().join("plugins/Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    }
    let language = plugin.rsplit('/').next().unwrap();
    let build_and_test = |version: &str| {
        run_as_author(&folder, "plugin build", &[]);
        let inspected: Value =
            serde_json::from_str(&run_as_author(&folder, "plugin inspect --json", &[])).unwrap();
        let wasm = std::fs::read(folder.join(inspected["file"].as_str().unwrap())).unwrap();
        let export = format!("wharfage:plugin/handler@{version}");
        assert!(String::from_utf8_lossy(&wasm).contains(&export), "{export}");
        let printed = run_as_author(
            &unpacked.path().join(cases),
            "plugin test",
            &[("EXAMPLE", language)],
        );
        assert_has(printed, &format!("{count} passed, 0 failed"));
        if cases == "invoice" {
            let folder = unpacked.path().join(cases);
            assert_eq!(
                gets_a_decompressed_rate(&folder, language),
                version != "1.0.0"
            );
        }
    };

    build_and_test("1.0.0");
    std::fs::write(folder.join("sdk/notes.txt"), "mine").unwrap();
    assert_has(
        run_as_author(&folder, "plugin upgrade", &[]),
        "upgraded the SDK",
    );
    build_and_test("1.1.0");

    assert!(folder.join(".sdk-before-upgrade/notes.txt").exists());
    assert_has(
        run_as_author(&folder, "plugin upgrade", &[]),
        "is up to date",
    );
}

#[test]
fn rust() {
    it_passes_its_cases_with_its_own_sdk_and_with_the_new_one("picker", "picker", 5);
}

#[test]
fn python() {
    it_passes_its_cases_with_its_own_sdk_and_with_the_new_one("invoice/python", "invoice", 11);
}

#[test]
fn javascript() {
    it_passes_its_cases_with_its_own_sdk_and_with_the_new_one("invoice/js", "invoice", 11);
}
