//! Checks the tables of `docs/configuration.md` against the settings. `MILLRACE_UPDATE_DOCS=1` rewrites them.

use super::setting::NO_LIMIT;
use super::{Allowed, BROKER, Section, Setting, Support, TOPIC, Table, is_dynamic};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
const UPDATE: &str = "MILLRACE_UPDATE_DOCS=1 cargo test --workspace --lib settings::reference";

fn code_list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

fn default(setting: &Setting) -> String {
    match setting.default {
        None => "unset".into(),
        Some("") => "empty".into(),
        Some(NO_LIMIT) => "2^63 - 1".into(),
        Some(text) => format!("`{text}`"),
    }
}

fn values(Setting { kind, allowed, .. }: &Setting) -> String {
    match *allowed {
        Allowed::Any | Allowed::Replicas | Allowed::ConnectionCounts => kind.to_string(),
        Allowed::Between(min, i64::MAX) => format!("{kind}, from {min}"),
        Allowed::Between(min, max) => format!("{kind}, {min} to {max}"),
        Allowed::OneOf(words) | Allowed::OneOfAnyCase(words) => {
            format!("{kind}: {}", code_list(words.to_vec()))
        }
        Allowed::GzipLevel => format!("{kind}, 1 to 9 or -1"),
    }
}

/// `last` gives the cell under `last_title`.
fn honoured(section: &Section, last_title: &str, last: impl Fn(&Setting) -> String) -> String {
    let rows = section.settings().map(|it| {
        format!("| `{}` | {} | {} | {} | {} |\n", it.name, default(&it), values(&it), it.doc, last(&it))
    });
    let head = format!("| Setting | Default | Values | Meaning | {last_title} |\n|---|---|---|---|---|\n");
    head + &rows.collect::<String>()
}

fn unhonoured(table: &Table, owner: &str) -> String {
    let (mut ignored, mut refused) = (String::new(), String::new());
    for section in &table.sections {
        let (rows, reason) = match section.support {
            Support::Honoured => continue,
            Support::Ignored(reason) => (&mut ignored, reason),
            Support::Refused(reason) => (&mut refused, reason),
        };
        *rows += &format!("| {reason} | {} |\n", code_list(section.settings().map(|it| it.name)));
    }
    format!(
        "\n### Ignored {owner} settings\n\n| Why | Settings |\n|---|---|\n{ignored}\
         \n### Refused {owner} settings\n\n| Why | Settings |\n|---|---|\n{refused}"
    )
}

fn reference() -> String {
    let is_honoured = |section: &&&Section| section.support == Support::Honoured;
    let mut text = String::from("\n## Broker settings\n");
    for section in BROKER.sections.iter().filter(is_honoured) {
        let live = |setting: &Setting| if is_dynamic(setting.name) { "yes" } else { "no" }.to_owned();
        text += &format!("\n### {}\n\n{}", section.title, honoured(section, "Live", live));
    }
    text += &unhonoured(&BROKER, "broker");
    for (index, section) in TOPIC.sections.iter().filter(is_honoured).enumerate() {
        let level = if index == 0 { "##" } else { "###" };
        let inherited = |setting: &Setting| code_list(setting.inherits.to_vec());
        text += &format!("\n{level} {}\n\n{}", section.title, honoured(section, "Default from", inherited));
    }
    text + &unhonoured(&TOPIC, "topic")
}

#[test]
fn the_manual_lists_every_setting_as_it_is() {
    let marker = format!("<!-- The rest is written by: {UPDATE} -->\n");
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, tables) = page.split_once(&marker).expect("the page has its marker");
    if std::env::var_os("MILLRACE_UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, format!("{prose}{marker}{}", reference())).unwrap();
    } else {
        assert!(tables == reference(), "docs/configuration.md is out of date. Run: {UPDATE}");
    }
}
