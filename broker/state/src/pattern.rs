//! The regular expressions that clients send.

use regex::bytes::{Regex, RegexBuilder};

const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;

/// Compiles an RE2 pattern so that it matches whole topic names only.
pub(crate) fn compile(source: &str) -> Result<Regex, regex::Error> {
    compile_whole(source, false)
}

/// As [`compile`], for names that may hold any character.
pub(crate) fn compile_for_text(source: &str) -> Result<Regex, regex::Error> {
    compile_whole(source, true)
}

fn compile_whole(source: &str, prefers_unicode: bool) -> Result<Regex, regex::Error> {
    let build = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder.size_limit(MAX_COMPILED_PATTERN_BYTES);
        // Unicode classes are large, and some patterns need them: either way may be the only one that works.
        builder.unicode(prefers_unicode).build().or_else(|_| builder.unicode(!prefers_unicode).build())
    };
    let source = expand_quotes(source);
    // On its own first: the brackets around it would make `a)|(b` valid.
    build(&source)?;
    build(&format!("^(?:{source})$"))
}

/// Rewrites `\Q...\E`, which Java's `Pattern.quote` makes and RE2 knows, but the `regex` crate does not.
fn expand_quotes(source: &str) -> String {
    let (mut expanded, mut rest) = (String::new(), source);
    while let Some(at) = rest.find('\\') {
        if let Some(quoted) = rest[at..].strip_prefix(r"\Q") {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            expanded.extend([&rest[..at], &regex::escape(literal)]);
            rest = after;
        } else {
            let (escape, after) = rest.split_at(rest.ceil_char_boundary(at + 2));
            expanded.push_str(escape);
            rest = after;
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn patterns_match_whole_names_in_re2_syntax() {
        for (pattern, matching, other) in [
            ("orders|audit", "audit", "orders-old"),
            (r"\Qa.b\E-\d+", "a.b-12", "axb-12"),
            (r"a\.\Qb+", "a.b+", "a.bb"),
            (r"\p{Ll}", "x", "X"),
            ("(?i)logs.*", "LOGS.eu", "my-logs"),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching.as_bytes()) && !regex.is_match(other.as_bytes()), "{pattern}");
        }
    }

    #[test]
    fn broken_and_huge_patterns_are_refused() {
        for pattern in ["[", "a)|(b", "a\\", "(a{1000}){1000}"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }
}
