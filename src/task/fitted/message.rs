//! Finds a ticket's own message among its signature and quoted history, which would drown it in the features.

/// Nothing is left out until this many words have been kept, a greeting's aside.
const FEWEST_WORDS: usize = 3;

/// A name, a title and an address fit in these. What goes on for longer may be more of the message.
const MOST_SIGNATURE_LINES: usize = 6;
const MOST_WORDS_A_SIGNATURE_LINE: usize = 12;

/// A message with one of these words is about the mails that come with it.
const POINTERS: [&str; 7] = ["below", "forwarded", "forwarding", "fw", "fwd", "fyi", "thread"];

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

/// The text less its quoted lines, its signature and the earlier mails below it. In doubt, text is kept: so is what
/// follows a signature, and everything when the message is next to nothing or points to the mails that come with it.
pub fn message_of(text: &str) -> String {
    let lines: Vec<(&str, String)> = text.lines().map(|line| (line, line.trim().to_lowercase())).collect();
    let (mut kept, mut words, mut signature_room, mut is_signed) = (Vec::new(), 0, 0, false);
    for (at, (as_written, line)) in lines.iter().enumerate() {
        if line.is_empty() {
            signature_room = 0;
            continue;
        }
        let next = lines[at + 1..].iter().map(|(_, next)| next.as_str()).find(|next| !next.is_empty()).unwrap_or("");
        let is_quoted = line.starts_with('>') || (introduces_quote(line) && next.starts_with('>'));
        if is_quoted || (is_signed && is_disclaimer(line)) {
            continue;
        }
        if words >= FEWEST_WORDS && starts_history(line, next) {
            break;
        }
        if words >= FEWEST_WORDS && starts_signature(line) {
            (signature_room, is_signed) = (MOST_SIGNATURE_LINES, true);
        } else if signature_room > 0 && fits_a_signature(line) {
            signature_room -= 1;
        } else if line.split(|character: char| !character.is_alphabetic()).any(|word| POINTERS.contains(&word)) {
            return text.trim().to_owned();
        } else {
            signature_room = 0;
            words += if is_greeting(line) { 0 } else { line.split_whitespace().count() };
            kept.push(*as_written);
        }
    }
    if words < FEWEST_WORDS { text.trim().to_owned() } else { kept.join("\n").trim().to_owned() }
}

fn is_greeting(line: &str) -> bool {
    line.ends_with(',') && line.split_whitespace().count() <= 5
}

/// Short, and neither a sentence nor a postscript.
fn fits_a_signature(line: &str) -> bool {
    let is_postscript = ["p.s", "ps:", "ps "].iter().any(|start| line.starts_with(start));
    !is_postscript && !line.ends_with(['.', '!', '?']) && line.split_whitespace().count() <= MOST_WORDS_A_SIGNATURE_LINE
}

fn is_disclaimer(line: &str) -> bool {
    line.contains("confidential") && ["addressee", "intended"].iter().any(|word| line.contains(word))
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
        || (line.starts_with("sent from my ") && line.split_whitespace().count() <= 6)
        || line.strip_suffix(',').is_some_and(|line| SIGN_OFFS.contains(&line))
}
