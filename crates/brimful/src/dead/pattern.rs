//! Reduces a reason to what it shares with others of its cause.
//!
//! A status at the start is kept as it is. Of the rest, one line counts: the last of a traceback, or the message in a JSON
//! reply. In that line, quoted values and words that look like ids, addresses or times are masked.

use serde_json::Value;

const MASK: char = '…';
const MAX_PATTERN_BYTES: usize = 300;
/// How the reasons of the `http` and `exec` routes begin.
const STATUSES: [&str; 3] = ["HTTP ", "exit status ", "ended by signal: "];
/// What Node, Java and Rust print below the line that names the error.
const TRAILERS: [&str; 4] = ["at ", "... ", "Node.js v", "note: run with"];
/// The fields in which JSON replies say what went wrong.
const MESSAGE_FIELDS: [&str; 9] =
    ["error", "errors", "message", "msg", "detail", "title", "code", "exception", "reason"];
const QUOTES: [(char, char); 6] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’'), ('«', '»')];
/// A number from 100 to 599 after one of these is an HTTP status.
const BEFORE_A_STATUS: [&str; 9] = [
    "http",
    "status",
    "statuscode",
    "status_code",
    "status code",
    "http error",
    "httperror",
    "errorcode",
    "error code",
];
/// So is one after these, unless it counts something, as in "returned 200 rows".
const BEFORE_A_REPLY: [&str; 10] =
    ["answered", "returned", "responded", "replied", "received", "got", "gave", "failed", "error", "response"];
const AFTER_A_REPLY: [&str; 8] = ["from", "for", "on", "at", "in", "to", "when", "after"];
const DATE_WORDS: [&str; 22] = [
    "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep",
    "Oct", "Nov", "Dec", "AM", "PM", "GMT",
];
/// A word of this many letters from a to f is taken for an id, though it has no digit.
const SHORTEST_HEX_ID: usize = 6;

pub(super) fn pattern_of(reason: &str) -> String {
    let reason = reason.trim();
    let status_end = STATUSES.iter().find(|status| reason.starts_with(**status)).map_or(0, |status| {
        let (rest, start) = (&reason[status.len()..], status.len());
        let end = rest.find(": ").map_or(rest.len(), |at| at + 2);
        let is_plain =
            rest[..end].split_once(' ').is_none_or(|(_, words)| !words.contains(|c: char| c.is_ascii_digit()));
        if rest.starts_with(|c: char| c.is_ascii_digit()) && is_plain && !rest[..end].contains('\n') {
            start + end
        } else {
            0
        }
    });
    let (status, detail) = reason.split_at(status_end);
    let mut pattern = format!("{status}{}", masked(&telling_line(detail)));
    pattern.truncate(pattern.floor_char_boundary(MAX_PATTERN_BYTES));
    pattern
}

fn telling_line(detail: &str) -> String {
    let (json, mut messages) = (serde_json::from_str(detail).unwrap_or_default(), Vec::new());
    collect_messages(&json, false, &mut messages);
    match detail.chars().next() {
        _ if !messages.is_empty() => messages.join("; "),
        // The last line of a page or of JSON only closes it.
        Some('<' | '{') if detail.ends_with(['>', '}']) => detail.to_owned(),
        _ => last_line(detail).to_owned(),
    }
}

fn collect_messages<'a>(json: &'a Value, is_message: bool, messages: &mut Vec<&'a str>) {
    match json {
        Value::String(text) if is_message => messages.push(last_line(text)),
        // How many items failed makes no new cause.
        Value::Array(items) => items.iter().take(1).for_each(|item| collect_messages(item, is_message, messages)),
        Value::Object(fields) => fields.iter().for_each(|(name, value)| {
            collect_messages(value, MESSAGE_FIELDS.iter().any(|it| it.eq_ignore_ascii_case(name)), messages)
        }),
        _ => {}
    }
}

/// The line that names the error. Frames and an error's properties, which some languages print below it, are indented.
fn last_line(text: &str) -> &str {
    let is_trailer = |line: &str| TRAILERS.iter().any(|start| line.trim_start().starts_with(start));
    let has_frames_below = text.lines().any(|line| line.starts_with([' ', '\t']) && is_trailer(line));
    let says_something = |line: &&str| line.contains(char::is_alphanumeric) && !is_trailer(line);
    let mut lines = text.lines().rev().filter(says_something);
    lines.find(|line| !has_frames_below || !line.starts_with([' ', '\t'])).unwrap_or(text).trim()
}

fn masked(line: &str) -> String {
    let is_in_word = |c: char| c.is_ascii_graphic() && !"()[]{}<>,;=\"'`".contains(c);
    let (mut out, mut rest) = (String::new(), line);
    while let Some(first) = rest.chars().next() {
        let is_after_letter = line[..line.len() - rest.len()].ends_with(|c: char| c.is_ascii_alphanumeric());
        // An apostrophe follows a letter, and so does the quote of Python's b'…'.
        let is_apostrophe = first == '\'' && is_after_letter && !out.ends_with(" b");
        let word = rest[..rest.find(|c| !is_in_word(c)).unwrap_or(rest.len())].trim_end_matches(['.', ':', '!', '?']);
        let (length, varies) = match quoted_length(rest).filter(|_| !is_apostrophe) {
            Some(length) => (length, true),
            None if word.is_empty() => (first.len_utf8(), false),
            None => (word.len(), varies(word, &out, &rest[word.len()..])),
        };
        if varies {
            // A list or a date of any length becomes one mask.
            let end = out.trim_end_matches([' ', ',', ':', '-']).strip_suffix(MASK).map_or(out.len(), str::len);
            out.truncate(end);
            out.push(MASK);
        } else if !first.is_whitespace() {
            out.push_str(&rest[..length]);
        } else if !out.ends_with(' ') {
            out.push(' ');
        }
        rest = &rest[length..];
    }
    out.trim().to_owned()
}

/// The length of the quoted value that `text` starts with, quotes included.
fn quoted_length(text: &str) -> Option<usize> {
    let (open, close) = QUOTES.into_iter().find(|(open, _)| text.starts_with(*open))?;
    let ends =
        text.match_indices(close).map(|(at, _)| at).filter(|at| *at >= open.len_utf8() && !text[..*at].ends_with('\\'));
    let mut lengths = ends.map(|at| at + close.len_utf8());
    lengths.find(|length| close != '\'' || !text[*length..].starts_with(|c: char| c.is_ascii_alphanumeric()))
}

/// Whether a word is one that differs between messages of one cause. `before` is already masked.
fn varies(word: &str, before: &str, after: &str) -> bool {
    let has = |text: &str, test: fn(&char) -> bool| text.chars().any(|c| test(&c));
    if word.len() == 3 && matches!(word.parse(), Ok(100..600_u16)) {
        return !is_status(before, after);
    }
    let last_part = word.rsplit(['.', ':']).next().unwrap_or(word);
    let is_name = word.chars().all(|c| c.is_ascii_alphanumeric() || "._$:".contains(c));
    let is_capitalised =
        last_part.starts_with(|c: char| c.is_ascii_uppercase()) && has(last_part, char::is_ascii_lowercase);
    let names_error =
        ["Error", "Exception", "error"].iter().any(|end| word.ends_with(end)) || last_part.starts_with("Http");
    let is_plain_class = is_capitalised && last_part.chars().all(|c| c.is_ascii_alphabetic()) && word != last_part;
    let begins_line = before.is_empty() && after.starts_with(':') && !has(word, char::is_ascii_digit);
    if is_name && (names_error || is_plain_class || begins_line) {
        return false;
    }
    let case_changes = word.as_bytes().windows(2).filter(|it| it[0].is_ascii_lowercase() && it[1].is_ascii_uppercase());
    has(word, char::is_ascii_digit)
        || word.contains(['@', '.', '\\'])
        || word.starts_with('/')
        || word.contains("://")
        || DATE_WORDS.contains(&word)
        || (word.len() >= SHORTEST_HEX_ID && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-'))
        || (word.contains(['_', '-']) && case_changes.count() > 1)
}

/// Whether a number from 100 to 599 between these is an HTTP status.
fn is_status(before: &str, after: &str) -> bool {
    let before = before.trim_end_matches([' ', ':', '=', '(']).to_ascii_lowercase();
    let verb = before.rsplit(' ').find(|word| !["with", "a", "an"].contains(word)).unwrap_or_default();
    let next = after.strip_prefix(' ').and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    let counts = next.starts_with(char::is_lowercase) && !AFTER_A_REPLY.contains(&next);
    // Python's Requests writes "404 Client Error".
    let is_named = [" Client Error", " Server Error"].iter().any(|name| after.starts_with(name));
    BEFORE_A_STATUS.iter().any(|name| before.ends_with(name)) || (BEFORE_A_REPLY.contains(&verb) && !counts) || is_named
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traceback(line: u32, last: &str) -> String {
        format!(
            "exit status 1: Traceback (most recent call last):\n  File \"a.py\", line {line}, in f\n    g()\n{last}\n"
        )
    }

    fn node(last: &str) -> String {
        format!(
            "exit status 1: /app/a.js:3\n  throw e;\n  ^\n\n{last}\n    at f (/app/a.js:3:9) {{\n  id: 7\n}}\n\nNode.js v20.1.0"
        )
    }

    #[test]
    fn ids_addresses_times_and_quoted_values_make_no_new_cause() {
        let same: &[(&str, &[&str])] = &[
            ("order … not found", &["order 7 not found", "order ord_9Kx2 not found", "order cus_NffrFeUfNV not found"]),
            ("no user …", &["no user 'O'Brien'", "no user \"a \\\" b\"", "no user `x`", "no user ann@example.com"]),
            ("no user ….", &["no user 3f2b8c1e-0000-4000-8000-deadbeefcafe.", "no user deadbeef."]),
            ("can't reach …", &["can't reach 10.0.0.1:5432", "can't reach db.example.com", "can't reach https://a/b"]),
            ("expired at …", &["expired at 2030-01-31T09:00:00Z", "expired at Tue, 05 Mar 2030 09:00:00 GMT"]),
            ("missing […]", &["missing [1]", "missing [1, 2, 'x']"]),
            ("订单…不存在", &["订单1不存在", "订单22不存在"]),
            ("order … failed", &["order 404 failed", "order 500 failed"]),
            ("it returned … rows", &["it returned 200 rows", "it returned 300 rows"]),
            ("HTTP 404 Not Found: no …", &["HTTP 404 Not Found: no /a", "HTTP 404 Not Found: no /b/c"]),
            (
                "HTTP 400 Bad Request: card … has expired",
                &[
                    r#"HTTP 400 Bad Request: {"error":"card 4 has expired","user":"ann"}"#,
                    "HTTP 400 Bad Request: {\n \"error\": {\"message\": \"card 'x' has expired\"}\n}",
                ],
            ),
            ("exit status 1: KeyError: …", &[&traceback(3, "KeyError: 'a'"), &traceback(90, "KeyError: 'b'")]),
            ("exit status 1: TypeError: bad …", &[&node("TypeError: bad 1"), &node("TypeError: bad 2")]),
        ];
        for (pattern, reasons) in same {
            reasons.iter().for_each(|reason| assert_eq!(pattern_of(reason), *pattern, "{reason}"));
        }
    }

    #[test]
    fn a_status_is_kept_however_a_handler_words_it() {
        for wording in [
            "HTTP 422 Unprocessable Entity: tax service answered N",
            "the bank responded with a N",
            "got N from the bank",
            "upstream returned N Oops",
            "the request failed with N.",
            "N Client Error: for url",
        ] {
            assert_ne!(pattern_of(&wording.replace('N', "404")), pattern_of(&wording.replace('N', "500")), "{wording}");
        }
    }

    #[test]
    fn a_status_an_exception_class_or_other_words_make_a_new_cause() {
        let reasons = [
            "HTTP 500 Internal Server Error".to_owned(),
            "HTTP 501 Not Implemented".to_owned(),
            "HTTP 598 <unknown status code>: x".to_owned(),
            "HTTP 599 <unknown status code>: x".to_owned(),
            "exit status 1".to_owned(),
            "exit status 2".to_owned(),
            "ended by signal: 9 (SIGKILL)".to_owned(),
            "ended by signal: 11 (SIGSEGV)".to_owned(),
            r#"HTTP 400 Bad Request: {"error":"no stock"}"#.to_owned(),
            r#"HTTP 400 Bad Request: {"error":"no card"}"#.to_owned(),
            "HTTP 500 Internal Server Error: <p>\nno stock\n</p>".to_owned(),
            "HTTP 500 Internal Server Error: <p>\nno card\n</p>".to_owned(),
            "the bank gave status code 402".to_owned(),
            "the bank gave status code 403".to_owned(),
            traceback(1, "KeyError: 'a'"),
            traceback(1, "ValueError: 'a'"),
            traceback(1, "S3UploadError: 'a'"),
            traceback(1, "EC2UploadError: 'a'"),
            traceback(1, "psycopg2.errors.UniqueViolation: 7"),
            traceback(1, "psycopg2.errors.CheckViolation: 7"),
            traceback(1, "socket.timeout: 7"),
            traceback(1, "socket.gaierror: 7"),
            traceback(1, "requests.exceptions.HTTPError: 404 Error for url: http://a/1"),
            traceback(1, "requests.exceptions.HTTPError: 410 Error for url: http://a/1"),
            node("TypeError: x"),
            node("RangeError: x"),
        ];
        let patterns: std::collections::BTreeSet<_> = reasons.iter().map(|reason| pattern_of(reason)).collect();
        assert_eq!(patterns.len(), reasons.len(), "{patterns:#?}");
    }

    #[test]
    fn any_text_gives_a_bounded_pattern() {
        let pieces =
            ["HTTP ", "5", ": ", "'", "\"", "\\", "“", "”", "…", "é", "\n", " at ", "{", "}", ".", "Error", "\0", " "];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let reason: String = (0..random.usize(..200)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(pattern_of(&reason).len() <= MAX_PATTERN_BYTES, "{reason:?}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_reason_has_a_short_pattern(
            reason in "(HTTP |exit status |status|500|: |\\{\"error\":|  at | b'|Mon|abcdef|[a1 \n\t.:@\\\\\"'`“”«»<>{}\\[\\]…한é-]){0,200}",
        ) {
            assert!(pattern_of(&reason).len() <= MAX_PATTERN_BYTES);
        }
    }
}
