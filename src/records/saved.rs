//! Saved answers read back for scoring: our own rows, and other engines' OpenAI-style chat completions.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::read::{Form, Reading, Row, Rows, hold, id_column};
use super::result::{FinishReason, Problem, Reply, ResultRow};
use super::text::{excerpt, plain};
use super::write::{result_in, unguarded};

/// What was answered, without the row's own verdict on it.
#[derive(Clone, Debug)]
pub struct SavedResult {
    pub id: Value,
    pub line: usize,
    pub reply: Reply,
    pub text_hash: Option<String>,
    /// One of the two verdicts that the reply's text cannot give back.
    pub uncertain: bool,
    /// The other: nothing in the ticket fitted a grounded field, so nothing was written.
    pub unanswerable: bool,
    /// As a fitted answer has.
    pub has_confidence: bool,
    /// Its id is then text, whatever the ticket's was.
    pub is_from_table: bool,
}

impl SavedResult {
    pub fn of(row: &ResultRow, line: usize) -> SavedResult {
        let error = row.message.clone().filter(|_| row.finish_reason == FinishReason::Error);
        SavedResult {
            id: row.id.clone(),
            line,
            reply: Reply { error, ..Reply::new(&row.raw, row.finish_reason) },
            text_hash: row.text_hash.clone(),
            uncertain: row.problem == Some(Problem::Uncertain),
            unanswerable: row.problem == Some(Problem::Ungrounded) && row.raw.is_empty(),
            has_confidence: row.confidence.is_some(),
            is_from_table: false,
        }
    }
}

/// Reads a file of results. A row that cannot be read is an error, since nobody can say whose answer it was.
/// Of `tickets`, the way that the answered file was read, only the id column counts.
pub fn read_results(path: &Path, tickets: &Reading) -> Result<Vec<SavedResult>> {
    let reading = Reading { id_column: tickets.id_column.clone(), text_is_optional: true, ..Reading::default() };
    let read = |rows: Rows| {
        let is_table = rows.form == Form::Table;
        let id = if is_table { id_column(&rows.columns, &reading, rows.form)? } else { None };
        let results = rows.zip(1..).map(|(row, number)| {
            let row = row?;
            let line = row.line;
            let result = if is_table { in_sheet(row, id, number) } else { in_json(row, number) };
            result.with_context(|| format!("line {line}"))
        });
        hold(results, |result| result.reply.text.len())
    };
    read(Rows::open(path, &reading)?).with_context(|| path.display().to_string())
}

fn in_sheet(row: Row, id: Option<usize>, number: usize) -> Result<SavedResult> {
    row.check()?;
    let cells: Vec<String> = row.cells.iter().map(plain).collect();
    let id = id.map(|column| unguarded(cells[column].trim())).filter(|id| !id.is_empty());
    let result = result_in(&row.columns, &cells, id.map_or(number.into(), Value::from))?;
    Ok(SavedResult { is_from_table: true, ..SavedResult::of(&result, row.line) })
}

fn in_json(row: Row, number: usize) -> Result<SavedResult> {
    row.check()?;
    let (line, row) = (row.line, Value::Object(row.columns.iter().cloned().zip(row.cells).collect()));
    let reply = if row.get("raw").is_some() {
        own_reply(&row)?
    } else if row.get("response").is_some() || given(&row["error"]).is_some() {
        completion_reply(&row)?
    } else {
        bail!("the row has neither \"raw\" (a result of classify) nor \"response\" (a chat completion)");
    };
    Ok(SavedResult {
        // In a batch job's output, `id` names the request and `custom_id` the ticket.
        id: given(&row["custom_id"]).or(given(&row["id"])).map_or(number.into(), Value::clone),
        line,
        reply,
        text_hash: row["text_hash"].as_str().map(str::to_owned),
        uncertain: row["problem"] == "uncertain",
        unanswerable: row["problem"] == "ungrounded" && row["raw"] == "",
        has_confidence: row["confidence"].is_number(),
        is_from_table: false,
    })
}

fn own_reply(row: &Value) -> Result<Reply> {
    let finish = finish_reason(&row["finish_reason"])?;
    let error = given(&row["message"]).filter(|_| finish == FinishReason::Error).map(plain);
    Ok(Reply { error, ..Reply::new(text_of(&row["raw"], "raw")?, finish) })
}

fn completion_reply(row: &Value) -> Result<Reply> {
    // A batch job wraps the completion in {"status_code": …, "body": …}.
    let completion = row["response"].get("body").unwrap_or(&row["response"]);
    if let Some(error) = given(&row["error"]).or(given(&completion["error"])) {
        return Ok(Reply::failed(plain(error.get("message").unwrap_or(error))));
    }
    if !completion.is_null() && completion.get("choices").is_none() {
        bail!("\"response\" has neither \"choices\" nor \"error\"; save the whole chat completion as an object");
    }
    let choice = &completion["choices"][0];
    if choice.is_null() {
        return Ok(Reply::failed("the response holds no answer"));
    }
    if choice["finish_reason"].is_null() {
        return Ok(Reply::failed("the response has no finish_reason, as when its stream broke off"));
    }
    let message = &choice["message"];
    let call = given(&message["tool_calls"][0]["function"]).or(given(&message["function_call"]));
    let text = match (call, &message["content"]) {
        (Some(call), _) => text_of(&call["arguments"], "arguments")?,
        (None, Value::Array(parts)) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        (None, content) => text_of(content, "content")?,
    };
    let refusal = given(&message["refusal"]).map(plain);
    Ok(Reply { refusal, ..Reply::new(text, finish_reason(&choice["finish_reason"])?) })
}

fn finish_reason(value: &Value) -> Result<FinishReason> {
    FinishReason::deserialize(value).ok().with_context(|| {
        let found = excerpt(&value.to_string(), 30);
        format!("\"finish_reason\" is {found}, not stop, length, tool_calls, content_filter or error")
    })
}

fn text_of(value: &Value, key: &str) -> Result<String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        other => bail!("\"{key}\" is {}, not the answer's text as a string", excerpt(&other.to_string(), 30)),
    }
}

/// Servers write "none" as an absent key, a null or an empty string.
fn given(value: &Value) -> Option<&Value> {
    Some(value).filter(|value| !value.is_null() && *value != "")
}
