//! The ways in which OpenAI's, llama.cpp's and vLLM's clients ask for a constraint, each brought to one [`Source`].

use serde_json::{Value, json};

use crate::constraint::Source;
use crate::records::parse_strict;
use crate::server::error::{ApiError, Result};
use crate::server::fields::{Fields, check_count};

const MOST_TOOLS: usize = 128;
const MOST_CHOICES: usize = 10_000;
const MAX_NAME_BYTES: usize = 64;

pub struct Wanted {
    pub source: Source,
    /// The field that asked for it.
    pub param: &'static str,
    pub tool: Option<Tool>,
}

pub struct Tool {
    pub name: String,
    /// What the model is told of it. A client may have put all its instructions in the function's descriptions.
    pub instruction: String,
}

pub fn read_constraint(body: &mut Fields) -> Result<Option<Wanted>> {
    let sources = [
        ("response_format", body.object("response_format")?.map(response_format).transpose()?.flatten()),
        ("json_schema", body.take("json_schema").map(schema)),
        // llama.cpp's clients send an empty grammar for none.
        ("grammar", body.optional("grammar")?.filter(|text: &String| !text.is_empty()).map(Source::Grammar)),
        ("structured_outputs", body.object("structured_outputs")?.map(structured_outputs).transpose()?),
    ];
    let plain = sources.into_iter().filter_map(|(param, source)| Some(Wanted { source: source?, param, tool: None }));
    let mut all = plain.chain(tool_call(body)?);
    match (all.next(), all.next()) {
        (Some(first), Some(second)) => {
            Err(ApiError::invalid(second.param, format!("is a second constraint, after {}; send one", first.param)))
        }
        (only, _) => Ok(only),
    }
}

/// `{}` means any object.
fn schema(schema: Value) -> Source {
    Source::Schema(if schema == json!({}) { json!({"type": "object", "additionalProperties": true}) } else { schema })
}

fn response_format(mut format: Fields) -> Result<Option<Source>> {
    let source = match format.required::<String>("type")?.as_str() {
        "text" => None,
        "json_object" => Some(schema(format.take("schema").unwrap_or_else(|| json!({})))),
        "json_schema" => Some(schema(match format.object("json_schema")? {
            None => format.take("schema").ok_or_else(|| format.invalid("json_schema", "is missing"))?,
            Some(mut named) => {
                named.optional::<String>("name")?.map(|name| check_name(&named, name)).transpose()?;
                let schema = named.required("schema")?;
                named.finish(|key| ["strict", "description"].contains(&key))?;
                schema
            }
        })),
        other => return Err(format.invalid("type", format!("is {other:?}, not text, json_object or json_schema"))),
    };
    format.finish(|_| false).map(|()| source)
}

fn structured_outputs(mut outputs: Fields) -> Result<Source> {
    let json = match outputs.take("json") {
        Some(Value::String(text)) => Some(parse_strict(&text).map_err(|error| outputs.invalid("json", error))?),
        json => json,
    };
    let choice = outputs.optional::<Vec<String>>("choice")?.map(|choices| {
        check_count(&outputs.path_of("choice"), choices.len(), 1..=MOST_CHOICES)?;
        Ok(Source::Regex(choices.iter().map(|choice| regex_syntax::escape(choice)).collect::<Vec<_>>().join("|")))
    });
    let sources = [
        json.map(schema),
        choice.transpose()?,
        outputs.optional("regex")?.map(Source::Regex),
        outputs.optional("grammar")?.map(Source::Grammar),
    ];
    outputs.finish(|_| false)?;
    match <[Source; 1]>::try_from(sources.into_iter().flatten().collect::<Vec<_>>()) {
        Ok([source]) => Ok(source),
        Err(_) => Err(ApiError::invalid("structured_outputs", "must have one of choice, regex, json and grammar")),
    }
}

fn tool_call(body: &mut Fields) -> Result<Option<Wanted>> {
    let mut functions = Vec::new();
    for mut tool in Fields::list(body.optional("tools")?.unwrap_or_default(), "tools", 0..=MOST_TOOLS)? {
        tool.only("type", json!("function"))?;
        let mut function = tool.required_object("function")?;
        let name = function.required("name")?;
        functions.push((check_name(&function, name)?, function));
    }
    let choice = body.take("tool_choice").unwrap_or_else(|| json!("auto"));
    let index = match (choice.as_str(), functions.len()) {
        (Some("none"), _) | (Some("auto"), 0) => return Ok(None),
        (Some("required"), 1) => 0,
        (Some(choice), count) => {
            let named = r#"{"type": "function", "function": {"name": …}}"#;
            let cause = format!("{choice:?} is not supported with {count} tools; name the one to call, with {named}");
            return Err(ApiError::invalid("tool_choice", cause));
        }
        (None, _) => {
            let mut choice = Fields::new(choice, "tool_choice".into())?;
            choice.only("type", json!("function"))?;
            let name: String = choice.required_object("function")?.required("name")?;
            let unknown = || ApiError::invalid("tool_choice", format!("names {name:?}, which is not among the tools"));
            functions.iter().position(|(known, _)| *known == name).ok_or_else(unknown)?
        }
    };

    let (name, mut function) = functions.swap_remove(index);
    let no_arguments = || json!({"type": "object", "properties": {}, "additionalProperties": false});
    let parameters = function.take("parameters").unwrap_or_else(no_arguments);
    let about = function.optional::<String>("description")?.map(|text| format!("\n{text}")).unwrap_or_default();
    function.finish(|key| key == "strict")?;
    let instruction =
        format!("Reply with the JSON arguments of the function {name}.{about}\nTheir schema: {parameters}");
    Ok(Some(Wanted { source: schema(parameters), param: "tools", tool: Some(Tool { name, instruction }) }))
}

fn check_name(owner: &Fields, name: String) -> Result<String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(name);
    }
    Err(owner.invalid("name", format!("must be from 1 to {MAX_NAME_BYTES} letters, digits, _ and -")))
}
