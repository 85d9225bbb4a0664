//! Single keywords of a schema: which ones count, and how one is refused.

use anyhow::{Context, Error, Result, anyhow};
use serde_json::{Map, Value};

use super::value_set::ValueSet;

/// Keywords that say nothing about which values are valid.
const ANNOTATIONS: [&str; 11] = [
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "$schema",
    "$comment",
    "$defs",
    "definitions",
];

pub fn keywords_of<'s>(schema: &'s Value, path: &str) -> Result<&'s Map<String, Value>> {
    schema.as_object().with_context(|| {
        format!("the schema at {} is not a JSON object; write one such as {{\"enum\": [...]}}", path.escape_debug())
    })
}

/// The keywords that are not annotations. Below the top, `$id` would change what a `$ref` means.
pub fn constraints<'s>(keywords: &'s Map<String, Value>, path: &str) -> impl Iterator<Item = (&'s str, &'s Value)> {
    let is_annotation = move |keyword: &str| ANNOTATIONS.contains(&keyword) || (keyword == "$id" && path == "#");
    keywords
        .iter()
        .map(|(keyword, argument)| (keyword.as_str(), argument))
        .filter(move |(keyword, _)| !is_annotation(keyword))
}

pub fn check_object_keyword(
    keyword: &str,
    argument: &Value,
    properties: Option<&Map<String, Value>>,
    path: &str,
) -> Result<()> {
    let refuse = |advice: &str| Err(fault(keyword, path, advice));
    let is_declared = |name: &&Value| name.as_str().zip(properties).is_some_and(|(name, all)| all.contains_key(name));
    match (keyword, argument) {
        ("type", _) if of_types(argument, path)?.open_types.contains(&"object") => Ok(()),
        ("type", _) => {
            refuse(&format!("is {argument}, but fields belong to an \"object\"; write one with `properties`"))
        }
        // No undeclared property is ever written, which satisfies both true and false.
        ("properties", Value::Object(_)) | ("additionalProperties", Value::Bool(_)) => Ok(()),
        ("properties", _) => refuse("is not an object; write it as {\"NAME\": SCHEMA, ...}"),
        ("additionalProperties", _) => refuse("describes properties that would never be written; make it false"),
        ("required", Value::Array(names)) => match names.iter().find(|name| !is_declared(name)) {
            Some(name) => refuse(&format!("names {name}, which is not in `properties`; declare it or remove it")),
            None => Ok(()),
        },
        ("required", _) => refuse("is not a list; write it as [\"NAME\", ...]"),
        _ => refuse(
            "is not supported on an object; keep only `type`, `properties`, `required` and `additionalProperties`",
        ),
    }
}

pub fn of_types(argument: &Value, path: &str) -> Result<ValueSet> {
    let names = argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
    let sets = names.iter().map(|name| {
        let advice = format!("has {name}; write string, integer, number, boolean, null, array or object, in quotes");
        name.as_str().and_then(ValueSet::of_type).ok_or_else(|| fault("type", path, &advice))
    });
    Ok(ValueSet::union(sets.collect::<Result<_>>()?))
}

pub fn unsupported(keyword: &str, path: &str) -> Error {
    match keyword {
        "nullable" => fault(keyword, path, "is not JSON Schema; remove it and add null to the `enum` and the `type`"),
        _ => fault(keyword, path, "is not supported; remove it and list the field's values in an `enum`"),
    }
}

pub fn fault(keyword: &str, path: &str, advice: &str) -> Error {
    anyhow!("`{}` at {} {advice}", keyword.escape_debug(), path.escape_debug())
}
