//! Saved answers read back for scoring: our own rows, and other engines' OpenAI-style chat completions.

use std::path::Path;

use anyhow::{Context, Error, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::json::{Row, rows};
use super::result::{FinishReason, Problem, Reply, ResultRow};
use super::text::{excerpt, open_text, plain};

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
        }
    }
}

/// Reads a file of results. A row that cannot be read is an error, since nobody can say whose answer it was.
pub fn read_results(path: &Path) -> Result<Vec<SavedResult>> {
    let read = |row: std::io::Result<Row>| {
        let row = row.with_context(|| format!("cannot read {}", path.display()))?;
        let line = row.line;
        saved_result(row).with_context(|| format!("{}: line {line}", path.display()))
    };
    rows(open_text(path)?).map(read).collect()
}

fn saved_result(Row { number, line, object }: Row) -> Result<SavedResult> {
    let row = Value::Object(object.map_err(Error::msg)?);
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
