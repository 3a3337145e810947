//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use regex::{Captures, Regex};

use super::{Lookup, TlsError, value};

const KEY: &str = "ssl.principal.mapping.rules";

pub struct Rules(Vec<Rule>);

enum Rule {
    Default,
    Replace { whole: Regex, pattern: Regex, replacement: String, case: fn(&str) -> String },
}

impl Rules {
    pub fn read(get: Lookup) -> Result<Self, TlsError> {
        let text = value(get, KEY).unwrap_or("DEFAULT".into());
        let (mut rest, mut rules) = (text.as_str(), Vec::new());
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if rest.is_empty() {
                return Ok(Self(rules));
            }
            let (rule, after) = parse(rest).map_err(|why| TlsError::new(KEY, why))?;
            rules.push(rule);
            rest = after;
        }
    }

    /// By the first rule that matches.
    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace { whole, pattern, replacement, case } => {
                whole.is_match(subject).then(|| case(&replace_all(pattern, subject, replacement)))
            }
        })
    }
}

/// The first rule, and what follows it.
fn parse(text: &str) -> Result<(Rule, &str), String> {
    let malformed = || format!("{text:?} does not begin with DEFAULT or RULE:PATTERN/REPLACEMENT/[L|U]");
    let (rule, rest) = if let Some(rest) = text.strip_prefix("DEFAULT") {
        (Rule::Default, rest)
    } else {
        let (pattern, rest) = text.strip_prefix("RULE:").and_then(until_slash).ok_or_else(malformed)?;
        let (replacement, rest) = until_slash(rest).ok_or_else(malformed)?;
        let (case, rest): (fn(&str) -> String, _) = match rest.split_at_checked(1) {
            Some(("L", rest)) => (str::to_lowercase, rest),
            Some(("U", rest)) => (str::to_uppercase, rest),
            _ => (str::to_owned, rest),
        };
        let compile = |text: &str| {
            Regex::new(text).map_err(|error| {
                let error = error.to_string();
                let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                format!("the pattern {pattern:?} is not supported: {why}")
            })
        };
        let (pattern, whole) = (compile(pattern)?, compile(&format!(r"\A(?:{pattern})\z"))?);
        (Rule::Replace { whole, pattern, replacement: replacement.into(), case }, rest)
    };
    let is_ended = rest.trim_start().chars().next().is_none_or(|next| next == ',');
    if is_ended { Ok((rule, rest)) } else { Err(malformed()) }
}

fn until_slash(text: &str) -> Option<(&str, &str)> {
    let mut characters = text.char_indices();
    loop {
        match characters.next()? {
            (at, '/') => return Some((&text[..at], &text[at + 1..])),
            (_, '\\') => drop(characters.next()),
            _ => {}
        }
    }
}

/// Unlike the regex crate, Java also replaces an empty match right behind another match.
fn replace_all(pattern: &Regex, text: &str, replacement: &str) -> String {
    let (mut out, mut copied, mut from) = (String::new(), 0, 0);
    while from <= text.len()
        && let Some(groups) = pattern.captures_at(text, from)
    {
        let found = groups.get_match();
        out.push_str(&text[copied..found.start()]);
        expand(&groups, replacement, &mut out);
        copied = found.end();
        let step = text[copied..].chars().next().map_or(1, char::len_utf8);
        from = copied + if found.is_empty() { step } else { 0 };
    }
    out + &text[copied..]
}

/// `$1`, `${name}` and `\$`. A reference to no group stays as it is written.
fn expand(groups: &Captures, replacement: &str, out: &mut String) {
    let mut characters = replacement.chars();
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        match (character, reference(groups, rest)) {
            ('\\', _) => out.extend(characters.next()),
            ('$', Some((length, text))) => {
                out.push_str(text);
                characters = rest[length..].chars();
            }
            _ => out.push(character),
        }
    }
}

/// The length of the reference at the start of `text`, and its group's content.
fn reference<'a>(groups: &Captures<'a>, text: &str) -> Option<(usize, &'a str)> {
    if let Some((name, _)) = text.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
        return Some((name.len() + 2, groups.name(name).map_or("", |group| group.as_str())));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    (1..=digits).rev().find_map(|length| {
        let number = text[..length].parse().ok().filter(|&number: &usize| number < groups.len())?;
        Some((length, groups.get(number).map_or("", |group| group.as_str())))
    })
}
