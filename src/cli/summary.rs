//! What `classify` says when it is done: how the tickets fared, and which need a person.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::HumanCount;
use trieage::records::{Action, Problem, Repeats, ResultRow, Ticket, excerpt, plain};

use super::{Done, progress, say};

/// Tickets that are named for each problem.
const MOST_NAMED: usize = 5;

#[derive(Default)]
pub struct Summary {
    pub count: u64,
    /// Of `count`, those that an earlier run answered.
    kept: u64,
    shortened: u64,
    problems: BTreeMap<(Action, Problem), Cases>,
    repeats: Repeats,
}

#[derive(Default)]
struct Cases {
    count: u64,
    /// The first few ids, with their messages.
    named: Vec<(String, String)>,
}

impl Summary {
    pub fn add(&mut self, ticket: &Ticket, result: &ResultRow) {
        self.count += 1;
        self.shortened += u64::from(result.shortened.is_some());
        self.repeats.see(ticket);
        let Some(problem) = result.problem else { return };
        let cases = self.problems.entry((result.action, problem)).or_default();
        cases.count += 1;
        if cases.named.len() < MOST_NAMED {
            let message = result.message.as_deref().unwrap_or_default();
            cases.named.push((excerpt(&plain(&result.id), 40), excerpt(message, 400)));
        }
    }

    pub fn add_kept(&mut self, ticket: &Ticket, result: &ResultRow) {
        self.kept += 1;
        self.add(ticket, result);
    }

    pub fn done(&self) -> Done {
        if self.with_action(Action::Fail) > 0 { Done::WithFailures } else { Done::Fine }
    }

    fn with_action(&self, action: Action) -> u64 {
        self.problems.iter().filter(|((given, _), _)| *given == action).map(|(_, cases)| cases.count).sum()
    }

    /// `time` is this run's, where the device keeps time.
    pub fn print(&self, time: Option<Duration>) {
        let (review, failed) = (self.with_action(Action::Review), self.with_action(Action::Fail));
        let [all, accepted, review, failed] =
            [self.count, self.count - review - failed, review, failed].map(HumanCount);
        let fresh = self.count - self.kept;
        let speed = time
            .filter(|_| fresh > 0)
            .map(|time| format!(" in {:.1} s, {}", time.as_secs_f64(), progress::rate(fresh, time)));
        let tickets = if self.count == 1 { "ticket" } else { "tickets" };
        say(format_args!(
            "{all} {tickets}{}: {accepted} accepted, {review} for review, {failed} failed.",
            speed.unwrap_or_default()
        ));
        for ((action, problem), Cases { count, named }) in &self.problems {
            let ids: Vec<_> = named.iter().map(|(id, _)| id.as_str()).collect();
            let more = if *count > named.len() as u64 { ", …" } else { "" };
            say(format_args!("  {action}, {problem}: {} (id {}{more})", HumanCount(*count), ids.join(", ")));
            for (id, message) in named.iter().filter(|_| *action == Action::Fail) {
                say(format_args!("    id {id}: {message}"));
            }
        }
        if self.shortened > 0 {
            say(format_args!("  shortened to their start and end: {}", HumanCount(self.shortened)));
        }
        self.repeats.warning().into_iter().for_each(|warning| say(format_args!("warning: {warning}")));
    }
}
