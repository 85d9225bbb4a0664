//! The values of `format`. Each regex matches only valid values, and only so long a one, so that it always ends.

use anyhow::{Result, bail};

/// Years from 0001, and 29 February only in a year that 4 divides, unless 100 does and 400 does not.
fn date() -> String {
    let year = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])";
    let day = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
    let multiple_of_4 = "(0[48]|[2468][048]|[13579][26])";
    format!(r"({year}-{day}|(\d\d{multiple_of_4}|{multiple_of_4}00)-02-29)")
}

/// With the offset that RFC 3339 asks for, and no leap second, which most parsers refuse.
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[-+]([01]\d|2[0-3]):[0-5]\d)";
/// Up to 49 characters, so that a whole address stays under 254.
const LABEL: &str = "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,24}";
const OCTET: &str = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
const PORT: &str = r"([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])";
const HEX: &str = "[0-9a-fA-F]";

fn duration() -> String {
    let units = |[a, b, c]: [char; 3]| format!("(#{a}(#{b}(#{c})?)?|#{b}(#{c})?|#{c})");
    let (days, time) = (units(['Y', 'M', 'D']), units(['H', 'M', 'S']));
    format!("P(#W|{days}(T{time})?|T{time})").replace('#', r"\d{1,9}")
}

/// Eight groups, or at most seven around a `::`.
fn ipv6() -> String {
    let group = format!("{HEX}{{1,4}}");
    let up_to = |most: usize| if most == 0 { String::new() } else { format!("({group}(:{group}){{0,{}}})?", most - 1) };
    let short = (0..=7).map(|before| format!("|{}::{}", up_to(before), up_to(7 - before)));
    format!("{group}(:{group}){{7}}{}", short.collect::<String>())
}

fn uri() -> String {
    let text = format!(r"([\w.~!$&'()*+,;=:@/?\-]|%{HEX}{HEX}){{0,1000}}");
    format!(
        r"([a-z][a-z0-9+.\-]{{0,19}}://{LABEL}(\.{LABEL}){{0,4}}(:{PORT})?([/?]{text})?|(mailto|tel|urn):\w{text})(#{text})?"
    )
}

/// Zod's own names for patterns, which it always writes beside them.
pub const NAMED_PATTERNS: [&str; 17] = [
    "base64",
    "base64url",
    "cidrv4",
    "cuid",
    "cuid2",
    "e164",
    "ends_with",
    "hex",
    "includes",
    "ksuid",
    "lowercase",
    "mac",
    "nanoid",
    "starts_with",
    "ulid",
    "uppercase",
    "xid",
];

/// The regex of a format, and its name in a prompt.
pub fn named(format: &str) -> Result<(String, &'static str)> {
    Ok(match format {
        "date" => (date(), "a date (YYYY-MM-DD)"),
        "time" => (TIME.into(), "a time (HH:MM:SSZ)"),
        "date-time" => (format!("{}T{TIME}", date()), "a date and time (YYYY-MM-DDTHH:MM:SSZ)"),
        "duration" => (duration(), "an ISO 8601 duration (P3DT4H)"),
        "email" => {
            let character = r"[\w!#$%&'*+/=?^`{|}~\-]";
            let local = format!(r"^(?=[^@]{{1,64}}@){character}(\.?{character})*");
            (format!(r"{local}@({LABEL}\.){{1,3}}[a-zA-Z]{{2,24}}"), "an email address")
        }
        "hostname" => (format!(r"{LABEL}(\.{LABEL}){{0,4}}"), "a host name"),
        "ipv4" => (format!(r"{OCTET}(\.{OCTET}){{3}}"), "an IPv4 address"),
        "ipv6" => (ipv6(), "an IPv6 address"),
        "uri" => (uri(), "a URL"),
        "uuid" => (format!("{HEX}{{8}}(-{HEX}{{4}}){{3}}-{HEX}{{12}}"), "a UUID"),
        "uuid4" => (format!("{HEX}{{8}}-{HEX}{{4}}-4{HEX}{{3}}-[89abAB]{HEX}{{3}}-{HEX}{{12}}"), "a UUID"),
        _ => bail!(
            "is {format:.80?}; use a `pattern`, or date, time, date-time, duration, email, hostname, ipv4, ipv6, uri, \
             uuid or uuid4"
        ),
    })
}
