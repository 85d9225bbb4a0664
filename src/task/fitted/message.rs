//! Finds a ticket's own message among its signature and quoted history, which would drown it in the features.

/// A greeting or "see below" is no message, so nothing is left out until this many words have been kept.
const FEWEST_WORDS: usize = 3;

/// Lines that start a signature when they stand alone.
const SIGN_OFFS: [&str; 14] = [
    "all the best",
    "best",
    "best regards",
    "best wishes",
    "cheers",
    "kind regards",
    "many thanks",
    "regards",
    "sincerely",
    "thank you",
    "thanks",
    "warm regards",
    "yours faithfully",
    "yours sincerely",
];

/// The text less its quoted lines, up to its signature or the header of an earlier mail. A postscript is kept, and so
/// is a forwarded mail, which is what its ticket is about.
pub fn message_of(text: &str) -> String {
    let lines: Vec<(&str, String)> = text.lines().map(|line| (line, line.trim().to_lowercase())).collect();
    let is_quoted = |line: &str| line.starts_with('>');
    let own_words = lines.iter().filter(|(_, line)| !is_quoted(line) && !introduces_quote(line));
    if own_words.map(|(_, line)| line.split_whitespace().count()).sum::<usize>() < FEWEST_WORDS {
        return text.trim().to_owned();
    }

    let (mut kept, mut words, mut in_signature) = (Vec::new(), 0, false);
    let mut lines = lines.iter().filter(|(_, line)| !line.is_empty()).peekable();
    while let Some((as_written, line)) = lines.next() {
        let next = lines.peek().map_or("", |(_, next)| next);
        if is_quoted(line) || (introduces_quote(line) && is_quoted(next)) {
            continue;
        }
        if line.contains("forwarded message") {
            kept.extend(lines.map(|(as_written, _)| *as_written));
            break;
        }
        if words >= FEWEST_WORDS && starts_history(line, next) {
            break;
        }
        in_signature |= words >= FEWEST_WORDS && starts_signature(line);
        if !in_signature || line.starts_with("p.s") || line.starts_with("ps:") || line.starts_with("ps ") {
            words += line.split_whitespace().count();
            kept.push(as_written);
        }
    }
    kept.join("\n").trim().to_owned()
}

fn introduces_quote(line: &str) -> bool {
    line.starts_with("on ") && line.ends_with("wrote:")
}

fn starts_history(line: &str, next: &str) -> bool {
    let is_header = ["sent:", "date:", "to:", "subject:"].iter().any(|name| next.starts_with(name));
    introduces_quote(line)
        || line.trim_matches(['-', ' ']) == "original message"
        || (line.starts_with("from:") && is_header)
}

fn starts_signature(line: &str) -> bool {
    line == "--"
        || line.starts_with("sent from my ")
        || line.strip_suffix(',').is_some_and(|line| SIGN_OFFS.contains(&line))
}
