//! The manual's links, commands and examples, and the configuration's schema.

use std::path::{Path, PathBuf};

use crate::support::*;

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(root().join(folder))
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    all.filter(|path| path.to_string_lossy().ends_with(ending))
        .collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let all = [root().join("README.md")]
        .into_iter()
        .chain(files("docs", ".md"));
    all.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap()))
        .collect()
}

pub fn blocks(text: &str, language: &str) -> Vec<String> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| {
            block
                .strip_prefix(&format!("{language}\n"))
                .map(str::to_owned)
        })
        .collect()
}

fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    std::fs::read_to_string(page)
        .unwrap()
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (pages, mut broken) = (pages(), Vec::new());
    for (page, text) in &pages {
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            if !target.exists()
                || !anchor.is_empty() && !anchors(&target).iter().any(|one| one == anchor)
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    pages[1..].iter().for_each(|(page, _)| {
        assert_has(
            &pages[0].1,
            &format!("(docs/{})", page.file_name().unwrap().display()),
        )
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn every_command_and_flag_that_the_manual_shows_exists() {
    let (rig, mut tried) = (Rig::new("").await, 0);
    for (page, text) in pages() {
        let (shell, prose) = (
            blocks(&text, "sh").join("\n"),
            text.split("```").step_by(2).collect::<String>(),
        );
        let commands = shell
            .split(['\n', '|', '&'])
            .chain(prose.split('`').skip(1).step_by(2));
        for command in commands.filter_map(|command| command.trim().strip_prefix("wharfage ")) {
            let words: Vec<_> = command
                .split(['#', '>'])
                .next()
                .unwrap()
                .split_whitespace()
                .collect();
            let names = words
                .iter()
                .take_while(|word| word.chars().all(|c| c.is_ascii_lowercase()))
                .take(2);
            let mut path = String::new();
            let mut help = rig.ok("-h");
            for name in names {
                if help.contains("Commands:") {
                    path = format!("{path} {name}");
                    help = rig.ok(&format!("{path} -h"));
                }
            }
            for flag in words
                .iter()
                .map(|word| word.trim_matches(['[', ']']))
                .filter(|word| word.starts_with("--"))
            {
                assert!(
                    help.split([' ', ',', '\n']).any(|word| word == flag),
                    "{}: {command}",
                    page.display()
                );
            }
            tried += 1;
        }
    }
    assert!(tried > 40, "{tried}");
}

/// Runs check-jsonschema.
fn fit_the_schema(rig: &Rig, files: &[PathBuf]) -> Result<(), String> {
    rig.write("schema.json", rig.ok("schema"));
    let mut command = std::process::Command::new(from_script("WHARFAGE_TEST_PYTHON"));
    let ran = command
        .args(["-m", "check_jsonschema", "--schemafile"])
        .arg(rig.path("schema.json"))
        .args(files)
        .output()
        .unwrap();
    if ran.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_manuals_configurations_are_sound_and_the_schema_takes_them_and_no_mistakes() {
    let (mut rig, mut examples) = (Rig::new("").await, Vec::new());
    rig.env.extend([
        ("ADMIN_TOKEN", "a".to_owned()),
        ("ACME_TOKEN", "b".to_owned()),
    ]);
    ["picker.wasm", "acme.wasm"]
        .iter()
        .for_each(|name| rig.write(name, test_plugin(0)));
    for block in pages().iter().flat_map(|(_, text)| blocks(text, "toml")) {
        // The others are a plugin's settings, and a case.
        if block.parse::<toml::Table>().unwrap().contains_key("queues") {
            let name = format!("example-{}.toml", examples.len());
            rig.write(&name, block);
            assert_has(rig.ok(&format!("check --config {name}")), "is sound");
            examples.push(rig.path(&name));
        }
    }
    assert!(examples.len() >= 4);

    let shipped = [
        files("config", ".toml"),
        files("deploy", "wharfage.toml"),
        files("runtime/assets", "wharfage.toml"),
    ];
    let shipped = shipped
        .concat()
        .into_iter()
        .filter(|file| !std::fs::read_to_string(file).unwrap().contains("{{name}}"));
    examples.extend(shipped.chain(files("runtime/src", "every_key.toml")));
    fit_the_schema(&rig, &examples).unwrap();
    rig.write(
        "bad.toml",
        "queues.q = { prefech = 1, kind = 'lazy', prefetch = 0, max_hold = 5 }\nplugins.p = {}",
    );
    let complaints = fit_the_schema(&rig, &[rig.path("bad.toml")]).unwrap_err();
    [
        "prefech",
        "q.kind",
        "q.prefetch",
        "q.max_hold",
        "'path' is a required",
    ]
    .iter()
    .for_each(|part| assert_has(&complaints, part));
}
