//! The task file.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{BuiltIn, Labels, Task, checked_budget};
use crate::records::{Reading, Ticket, Tickets, parse_strict, read_json, read_text, tickets_in};

const VERSION: u32 = 1;

/// The keys of a task file, less `version`. The schema and the tickets are each given in place, or as a path.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskFile {
    name: Option<String>,
    schema: Value,
    prompt: Option<String>,
    prompt_file: Option<String>,
    examples: Option<Value>,
    tests: Option<Value>,
    review_below: Option<Value>,
    max_tokens: Option<Value>,
    shorten_to: Option<Value>,
}

impl Task {
    /// A built-in task by its name, or else the task file at that path, or `task.json` in that folder.
    pub fn load(name_or_file: &str) -> Result<Task> {
        if let Some(built_in) = BuiltIn::named(name_or_file) {
            let file = TaskFile::parse(parse_strict(built_in.file("task.json")?)?)?;
            let task = file.into_task(Path::new(name_or_file), &|name, _| tickets_in(built_in.file(name)?))?;
            return Ok(Task { files: Vec::new(), ..task });
        }
        let (path, names) = (Path::new(name_or_file), BuiltIn::names().join("`, `"));
        ensure!(
            path.exists(),
            "no task or file is named {name_or_file:?}; give a task file's path, or one of `{names}`"
        );
        let path = &if path.is_dir() { path.join("task.json") } else { path.into() };
        let tickets_beside =
            |name: &str, reading: &Reading| Tickets::open(&path.with_file_name(name), reading)?.into_all();
        let task = TaskFile::parse(read_json(path)?).and_then(|file| file.into_task(path, &tickets_beside));
        task.with_context(|| name_or_file.to_owned())
    }
}

/// Gives the tickets of a file that the task names.
type OpenTickets<'a> = &'a dyn Fn(&str, &Reading) -> Result<Vec<Ticket>>;

impl TaskFile {
    fn parse(mut json: Value) -> Result<TaskFile> {
        ensure!(json.get("properties").is_none(), "this is a JSON Schema, not a task file; give it with --schema");
        // The version comes first, because another version's keys would be refused as unknown.
        match json.as_object_mut().and_then(|keys| keys.shift_remove("version")) {
            Some(version) if version.as_f64() == Some(VERSION.into()) => Ok(serde_json::from_value(json)?),
            Some(version) => bail!("\"version\" is {version}, but this program reads only \"version\": {VERSION}"),
            None => bail!("there is no \"version\"; a task file is {{\"version\": {VERSION}, \"schema\": …}}"),
        }
    }

    fn into_task(self, path: &Path, open: OpenTickets) -> Result<Task> {
        let named = [Some(&self.schema), self.examples.as_ref(), self.tests.as_ref()].into_iter().flatten();
        let named = named.filter_map(Value::as_str).chain(self.prompt_file.as_deref());
        let files = named.map(|name| path.with_file_name(name)).chain([path.into()]).collect();
        let schema = match self.schema {
            Value::String(name) => read_json(&path.with_file_name(name))?,
            schema => schema,
        };
        let prompt = match (self.prompt, self.prompt_file) {
            (Some(_), Some(_)) => bail!("it has both \"prompt\" and \"prompt_file\"; keep one"),
            (Some(text), None) if path.with_file_name(&text).is_file() => {
                bail!("\"prompt\" is the prompt's own text, but {text:?} names a file; use \"prompt_file\"")
            }
            (None, Some(name)) => Some(read_text(&path.with_file_name(name))?),
            (text, None) => text,
        };
        let probability = |given: Value| {
            let valid = given.as_f64().filter(|threshold| (0.0..=1.0).contains(threshold));
            valid.with_context(|| format!("\"review_below\" is {given}; give a number from 0 to 1"))
        };
        let review_below = self.review_below.map(probability).transpose()?;
        let count = |key: &str, given: Value| {
            let valid = NonZeroUsize::deserialize(&given).ok().map(usize::from);
            valid.with_context(|| format!("{key:?} is {given}; give a whole number above 0"))
        };
        let max_tokens = self.max_tokens.map(|given| count("max_tokens", given)).transpose()?;
        let shorten_to = self.shorten_to.map(|given| count("shorten_to", given)).transpose()?;
        let name = self.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        let task = Task::from_schema(name, schema, prompt)?;
        let shorten_to = shorten_to.map(checked_budget).transpose().context("\"shorten_to\"")?;
        let reading = Reading::default().with_labels(task.fields.iter().map(|field| &field.name), &[])?;
        let open = |name: &str| open(name, &reading);
        let examples = labelled_tickets(self.examples, &task, open).context("\"examples\"")?;
        let tests = labelled_tickets(self.tests, &task, open).context("\"tests\"")?;
        let learnt: HashSet<_> = examples.iter().map(|ticket| &ticket.text).collect();
        if let Some(ticket) = tests.iter().find(|ticket| learnt.contains(&ticket.text)) {
            bail!("test ticket {} is also an example, which would flatter its score; remove one of them", ticket.id);
        }
        Ok(Task { examples, tests, review_below, max_tokens, shorten_to, files, ..task })
    }
}

fn labelled_tickets(
    source: Option<Value>,
    task: &Task,
    open: impl Fn(&str) -> Result<Vec<Ticket>>,
) -> Result<Vec<Ticket>> {
    let tickets = match source {
        None => Vec::new(),
        Some(Value::String(name)) => open(&name)?,
        Some(list) => {
            let objects: Vec<_> = serde_json::from_value(list).context("give a path, or a list of tickets")?;
            objects.into_iter().zip(1..).map(|(object, place)| Ticket::from_object(object, place, place)).collect()
        }
    };
    let labels = Labels::of_task(task);
    for ticket in &tickets {
        if let Err(cause) = &ticket.text {
            bail!("{cause}");
        }
        let is_labelled = labels.of(ticket)?.is_some() || (!task.is_finite && ticket.label.is_some());
        ensure!(is_labelled, "line {}: no label; add \"label\": {{field: value}}", ticket.line);
    }
    Ok(tickets)
}
