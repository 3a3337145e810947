//! `sasl.jaas.config`: `MODULE FLAG KEY="VALUE" ... ;`
//!
//! One misplaced quote turns a password into a name or a key, so errors give positions and quote nothing.

use std::collections::BTreeMap;

use super::mechanism::{NO_KERBEROS, NO_OAUTH, NO_TOKENS};
use super::{Login, Mechanism, Passwords};

const USER_PREFIX: &str = "user_";
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const CURLY_QUOTES: [char; 4] = ['“', '”', '‘', '’'];

pub struct Jaas {
    options: BTreeMap<String, String>,
}

impl Jaas {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut scanner = Scanner { text, rest: text };
        check_module(&scanner.word("a login module")?)?;
        let flag = scanner.word("the word `required`")?;
        if !FLAGS.iter().any(|known| known.eq_ignore_ascii_case(&flag)) {
            return Err("the word `required` must follow the login module".into());
        }
        let mut options = BTreeMap::new();
        while !scanner.take(';')? {
            if scanner.rest.is_empty() {
                return Err("it must end with `;`. If it spans lines, end each but the last with `\\`".into());
            }
            let key = scanner.word("an option's name")?;
            if !scanner.take('=')? {
                return Err(scanner.expected("`=`"));
            }
            options.insert(key, scanner.word("a value in quotes")?);
        }
        scanner.skip_blanks()?;
        if !scanner.rest.is_empty() {
            return Err(format!("{}: only one login module is allowed", scanner.expected("the end")));
        }
        if options.get("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(format!("{NO_TOKENS}; remove tokenauth"));
        }
        Ok(Self { options })
    }

    /// From `username` and `password`.
    pub fn login(&self, mechanism: Mechanism) -> Result<Login, String> {
        let option = |key| {
            let value = self.options.get(key).filter(|value| !value.is_empty());
            value.cloned().ok_or_else(|| format!("to log in, it needs {key}=\"...\""))
        };
        Ok(Login { mechanism, user: option("username")?, password: option("password")? })
    }

    /// From the `user_NAME="PASSWORD"` options.
    pub fn passwords(&self) -> Result<Passwords, String> {
        let users = self
            .options
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(USER_PREFIX)?, value.as_str())));
        if users.clone().any(|(name, password)| name.is_empty() || password.is_empty()) {
            return Err("a user_NAME=\"PASSWORD\" option has an empty name or password".into());
        }
        Ok(users.collect())
    }
}

/// The two modules only carry options, so Kafka's clients take either with any mechanism.
fn check_module(class: &str) -> Result<(), String> {
    let reason = match class.rsplit('.').next() {
        Some("PlainLoginModule" | "ScramLoginModule") => return Ok(()),
        Some("Krb5LoginModule") => NO_KERBEROS,
        Some("OAuthBearerLoginModule") => NO_OAUTH,
        Some("KafkaServer" | "KafkaClient") => {
            "this is a JAAS file's section, and only the text within its braces belongs here"
        }
        _ => "the login module is unknown",
    };
    Err(format!(
        "{reason}; begin with org.apache.kafka.common.security.plain.PlainLoginModule or \
         org.apache.kafka.common.security.scram.ScramLoginModule"
    ))
}

struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Scanner<'_> {
    fn expected(&self, what: &str) -> String {
        let position = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        format!("expected {what} at character {position}")
    }

    fn skip_blanks(&mut self) -> Result<(), String> {
        loop {
            self.rest = self.rest.trim_start();
            self.rest = if self.rest.starts_with("//") {
                self.rest.split_once('\n').map_or("", |(_, after)| after)
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                comment.split_once("*/").ok_or_else(|| self.expected("`*/` for the comment"))?.1
            } else {
                return Ok(());
            };
        }
    }

    fn take(&mut self, mark: char) -> Result<bool, String> {
        self.skip_blanks()?;
        Ok(self.rest.strip_prefix(mark).map(|after| self.rest = after).is_some())
    }

    /// Bare, or in either kind of quotes.
    fn word(&mut self, what: &str) -> Result<String, String> {
        self.skip_blanks()?;
        if let Some(quote) = self.rest.chars().next().filter(|c| matches!(c, '"' | '\'')) {
            let unclosed = || self.expected("a closing quote for the one");
            let (word, after) = unquote(&self.rest[1..], quote).ok_or_else(unclosed)?;
            self.rest = after;
            return Ok(word);
        }
        if self.rest.starts_with(CURLY_QUOTES) {
            return Err(self.expected("a straight quote (\") in place of the curly one"));
        }
        let ends_word = |c: char| c.is_whitespace() || matches!(c, '=' | ';' | '"' | '\'');
        let (word, after) = self.rest.split_at(self.rest.find(ends_word).unwrap_or(self.rest.len()));
        if word.is_empty() {
            return Err(self.expected(what));
        }
        self.rest = after;
        Ok(word.into())
    }
}

/// The text up to `quote`, with the escapes of Java's `StreamTokenizer`, and what follows it.
fn unquote(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut word, mut chars) = (String::new(), text.chars());
    loop {
        word.push(match chars.next()? {
            c if c == quote => return Some((word, chars.as_str())),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let mut code = first.to_digit(8)?;
                    for _ in 0..if first <= '3' { 2 } else { 1 } {
                        let Some(digit) = chars.clone().next()?.to_digit(8) else { break };
                        code = code * 8 + digit;
                        chars.next();
                    }
                    char::from_u32(code)?
                }
                other => other,
            },
            other => other,
        });
    }
}
