//! The messages of a chat or of a decision's input, as plain text.

use serde_json::Value;

use super::error::{ApiError, Result};
use super::fields::Fields;
use crate::model::{Message, Role};
use crate::records::excerpt;

const MOST_MESSAGES: usize = 1000;
const MOST_PARTS: usize = 1000;

/// The limits of an `input_json` part.
const MOST_JSON_LEVELS: usize = 32;
const MOST_JSON_VALUES: usize = 10_000;
const MAX_JSON_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Tools {
    /// An earlier call is shown as the assistant's text, and its result as the user's, which every template can write.
    AsText,
    Refused,
}

pub fn read_messages(messages: Vec<Value>, path: &str, tools: Tools) -> Result<Vec<Message>> {
    Fields::list(messages, path, 1..=MOST_MESSAGES)?.into_iter().map(|message| read_message(message, tools)).collect()
}

fn read_message(mut message: Fields, tools: Tools) -> Result<Message> {
    message.only("type", "message".into())?;
    message.only("audio", Value::Null)?;
    message.only("function_call", Value::Null)?;
    let role = match message.required::<String>("role")?.as_str() {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "tool" if tools == Tools::AsText => Role::User,
        "assistant" => Role::Assistant,
        other => return Err(message.invalid("role", format!("{other:?} is not supported"))),
    };
    let content = message.take("content").or_else(|| message.take("refusal"));
    let mut texts = Vec::from_iter(content.map(|content| read_text(content, &message.path_of("content"))).transpose()?);
    if let Some(calls) = message.optional("tool_calls")?.filter(|_| tools == Tools::AsText) {
        for mut call in Fields::list(calls, &message.path_of("tool_calls"), 0..=MOST_PARTS)? {
            texts.push(call.required_object("function")?.required("arguments")?);
        }
    }
    if texts.is_empty() {
        return Err(message.invalid("content", "is missing"));
    }
    texts.retain(|text| !text.is_empty());
    Ok(Message { role, text: texts.join("\n") })
}

/// A string, or a list of parts.
pub fn read_text(content: Value, path: &str) -> Result<String> {
    match content {
        Value::String(text) => Ok(text),
        Value::Array(parts) => {
            let parts = Fields::list(parts, path, 0..=MOST_PARTS)?.into_iter().map(read_part);
            Ok(parts.collect::<Result<Vec<_>>>()?.join("\n"))
        }
        _ => Err(ApiError::invalid(path, "must be a string or a list of parts")),
    }
}

fn read_part(mut part: Fields) -> Result<String> {
    match part.required::<String>("type")?.as_str() {
        "text" | "input_text" | "output_text" => part.required("text"),
        "refusal" => part.required("refusal"),
        "input_json" => json_text(&part.required("data")?).map_err(|cause| part.invalid("data", cause)),
        other => {
            Err(part.invalid("type", format!("{:?} is not supported; the model reads only text", excerpt(other, 40))))
        }
    }
}

fn json_text(data: &Value) -> std::result::Result<String, String> {
    if !data.is_object() && !data.as_array().is_some_and(|items| items.iter().all(Value::is_object)) {
        return Err("must be an object or a list of objects".into());
    }
    let ((levels, values), text) = (levels_and_values(data), data.to_string());
    if levels > MOST_JSON_LEVELS || values > MOST_JSON_VALUES || text.len() > MAX_JSON_BYTES {
        return Err(format!(
            "has {levels} levels, {values} values and {} bytes, but may have {MOST_JSON_LEVELS}, {MOST_JSON_VALUES} and \
             {MAX_JSON_BYTES}",
            text.len()
        ));
    }
    Ok(text)
}

fn levels_and_values(value: &Value) -> (usize, usize) {
    let children: Vec<&Value> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(members) => members.values().collect(),
        _ => return (0, 1),
    };
    let add = |(levels, values): (usize, usize), (below, more): (usize, usize)| (levels.max(below + 1), values + more);
    children.into_iter().map(levels_and_values).fold((1, 1), add)
}
