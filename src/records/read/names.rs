//! The names that help desks give their columns. Each list goes in ranks: a later rank counts only where no column has
//! a name from an earlier one.

use crate::records::text::{excerpt, folded};

pub type Ranks = &'static [&'static [&'static str]];

pub const BODIES: Ranks = &[
    // Where these exist, the usual name holds the same as HTML.
    &["descriptiontext", "bodytext", "plainbody"],
    &[
        "text",
        "description",
        "body",
        "message",
        "content",
        "tickettext",
        "ticketdescription",
        "ticketbody",
        "casedescription",
        "issuedescription",
        "emailbody",
        "messagebody",
        "messagetext",
        "customermessage",
    ],
    &["comment", "comments", "details", "question", "complaint", "request", "query", "feedback", "utterance"],
];

pub const SUBJECTS: Ranks =
    &[&["subject", "ticketsubject", "emailsubject", "casesubject", "shortdescription"], &["summary"], &["title"]];

pub const IDS: Ranks = &[
    &["id", "ticketid", "ticketnumber", "ticketno", "caseid", "casenumber", "issuekey"],
    &[
        "issueid",
        "conversationid",
        "requestid",
        "incidentid",
        "number",
        "key",
        "ref",
        "reference",
        "ticket",
        "case",
        "#",
    ],
];

/// A name by which `Ticket ID`, `ticket_id` and `ticketId` are the same.
pub fn key(name: &str) -> String {
    let folded = folded(name);
    let letters: String = folded.chars().filter(|c| c.is_alphanumeric()).collect();
    if letters.is_empty() { folded } else { letters }
}

pub fn is_among(key: &str, ranks: Ranks) -> bool {
    ranks.iter().any(|names| names.contains(&key))
}

/// Names for a message, as many as a wide export has.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    const MOST: usize = 100;
    let mut names = names.into_iter().filter(|name| !name.is_empty());
    let shown: Vec<_> = names.by_ref().take(MOST).map(|name| format!("\"{}\"", excerpt(name, 60))).collect();
    match names.count() {
        0 if shown.is_empty() => "(none)".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
