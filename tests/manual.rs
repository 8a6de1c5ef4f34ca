//! Tests of the manual's links, commands and examples, and of the configuration's schema.

use std::path::{Path, PathBuf};

use crate::support::*;

/// Returns the paths under a folder of the repository that end with `suffix`.
fn files(folder: &str, suffix: &str) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(root().join(folder))
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    all.filter(|path| path.to_string_lossy().ends_with(suffix))
        .collect()
}

/// Returns the path and text of every page of the manual. The README comes first.
fn pages() -> Vec<(PathBuf, String)> {
    let all = [root().join("README.md")]
        .into_iter()
        .chain(files("docs", ".md"));
    all.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap()))
        .collect()
}

/// Returns the contents of each fenced code block in `language`.
pub fn code_blocks(text: &str, language: &str) -> Vec<String> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| {
            block
                .strip_prefix(&format!("{language}\n"))
                .map(str::to_owned)
        })
        .collect()
}

/// Returns the anchor by which a link names a Markdown heading.
fn heading_anchor(heading: &str) -> String {
    let kept = heading
        .trim_start_matches(['#', ' '])
        .chars()
        .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn anchors(page: &Path) -> Vec<String> {
    std::fs::read_to_string(page)
        .unwrap()
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(heading_anchor)
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let pages = pages();
    let mut broken = Vec::new();
    for (page, text) in &pages {
        let local_links = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"));
        for link in local_links {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let resolves = target.exists()
                && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor));
            if !resolves {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    let (_, readme) = &pages[0];
    for (page, _) in &pages[1..] {
        let name = page.file_name().unwrap().display();
        assert_has(readme, &format!("(docs/{name})"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_command_and_flag_that_the_manual_shows_exists() {
    let rig = Rig::new("").await;
    let mut checked = 0;
    for (page, text) in pages() {
        let shell = code_blocks(&text, "sh").join("\n");
        let prose: String = text.split("```").step_by(2).collect();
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
            let flags = words
                .iter()
                .map(|word| word.trim_matches(['[', ']']))
                .filter(|word| word.starts_with("--"));
            for flag in flags {
                assert!(
                    help.split([' ', ',', '\n']).any(|word| word == flag),
                    "{}: {command}",
                    page.display()
                );
            }
            checked += 1;
        }
    }
    assert!(checked > 40, "{checked}");
}

/// Validates files against the configuration's schema. An error holds check-jsonschema's output.
fn validate_against_schema(rig: &Rig, files: &[PathBuf]) -> Result<(), String> {
    rig.write("schema.json", rig.ok("schema"));
    let mut command = std::process::Command::new(required_env("WHARFAGE_TEST_PYTHON"));
    let output = command
        .args(["-m", "check_jsonschema", "--schemafile"])
        .arg(rig.path("schema.json"))
        .args(files)
        .output()
        .unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_manuals_configurations_are_sound_and_the_schema_takes_them_and_no_mistakes() {
    let mut rig = Rig::new("").await;
    let mut examples = Vec::new();
    rig.env.extend([
        ("ADMIN_TOKEN", "a".to_owned()),
        ("ACME_TOKEN", "b".to_owned()),
        ("KAFKA_PASSWORD", "c".to_owned()),
        (
            "EVENT_HUBS_CONNECTION_STRING",
            "Endpoint=sb://127.0.0.1/;SharedAccessKeyName=d;SharedAccessKey=e".to_owned(),
        ),
    ]);
    for name in ["picker.wasm", "acme.wasm"] {
        rig.write(name, test_plugin(0));
    }
    for block in pages()
        .iter()
        .flat_map(|(_, text)| code_blocks(text, "toml"))
    {
        // A block with no queues is not a configuration. It shows a plugin's settings or a test
        // case.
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
    // A file that contains `{{name}}` is a template, which has yet to be filled in.
    let shipped = shipped
        .concat()
        .into_iter()
        .filter(|file| !std::fs::read_to_string(file).unwrap().contains("{{name}}"));
    examples.extend(shipped);
    validate_against_schema(&rig, &examples).unwrap();
    rig.write(
        "bad.toml",
        "queues.q = { prefech = 1, kind = 'lazy', prefetch = 0, max_hold = 5 }\nplugins.p = {}",
    );
    let complaints = validate_against_schema(&rig, &[rig.path("bad.toml")]).unwrap_err();
    for part in [
        "prefech",
        "q.kind",
        "q.prefetch",
        "q.max_hold",
        "'path' is a required",
    ] {
        assert_has(&complaints, part);
    }
}
