//! Reads each subschema into a node. This is the one place that knows the keywords.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::node::{Bounds, Id, Listed, Node, Types, steps_for};
use super::{FROM_TICKET, Schema, fault, formats, numbers, shown};
use crate::constraint::budget::Budget;
use crate::constraint::decimal;
use crate::constraint::syntax::{Anchoring, Pattern};

const MAX_PROPERTIES: usize = 1_000;
pub const MAX_VALUES: usize = 200_000;
/// Of the schema's own JSON.
const MAX_DEPTH: usize = 100;

/// Keywords that say nothing about which values are valid. `discriminator` only repeats what a `oneOf` says.
const ANNOTATIONS: [&str; 10] = [
    "title",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "$comment",
    "$defs",
    "definitions",
    "discriminator",
];

impl Schema {
    pub fn read(schema: &Value) -> Result<Schema> {
        ensure!(!is_deeper(schema, MAX_DEPTH), "the schema nests past the limit of {MAX_DEPTH} levels; flatten it");
        let mut reader = Reader { root: schema, found: Vec::new(), ids: HashMap::new(), budget: Budget::default() };
        reader.id(schema, "#".into())?;
        let mut nodes = Vec::new();
        while let Some((subschema, path)) = reader.found.get(nodes.len()).cloned() {
            nodes.push(reader.node(subschema, path)?);
        }
        Ok(Schema { nodes })
    }
}

struct Reader<'a> {
    root: &'a Value,
    /// Each subschema met so far, with its path.
    found: Vec<(&'a Value, String)>,
    /// By address, so that every `$ref` to one subschema gets one node.
    ids: HashMap<*const Value, Id>,
    budget: Budget,
}

impl<'a> Reader<'a> {
    fn id(&mut self, schema: &'a Value, path: String) -> Result<Id> {
        self.budget.spend(40 + path.len() / 8)?;
        Ok(*self.ids.entry(schema).or_insert_with(|| {
            self.found.push((schema, path));
            self.found.len() - 1
        }))
    }

    fn node(&mut self, schema: &'a Value, path: String) -> Result<Node> {
        let mut node = Node { path, ..Node::default() };
        match schema {
            Value::Bool(allowed) => node.types = (!allowed).then_some(Types::NONE),
            Value::Object(keywords) => {
                for (keyword, argument) in keywords {
                    let applied = self.apply(&mut node, keyword, argument, keywords);
                    applied.map_err(|advice| fault(keyword, &node.path, &format!("{advice:#}")))?;
                }
            }
            _ => bail!("the schema at {} is not a JSON object; write one such as {{\"type\": ...}}", shown(&node.path)),
        }
        Ok(node)
    }

    /// An error is the advice that follows the keyword and its path.
    fn apply(&mut self, node: &mut Node, keyword: &str, argument: &'a Value, all: &Map<String, Value>) -> Result<()> {
        let path = format!("{}/{keyword}", node.path);
        node.implied_types = node.implied_types | implied_types(keyword);
        match keyword {
            _ if ANNOTATIONS.contains(&keyword) => {}
            "description" => node.description = argument.as_str().map(str::to_owned),
            // Below the top it would change what a `$ref` means.
            "$id" if node.path == "#" => {}
            "$schema" => ensure!(text(argument)?.contains("//json-schema.org/"), "is an unknown dialect; remove it"),
            FROM_TICKET => node.from_ticket = flag(argument)?,

            "type" => node.types = Some(node.types.unwrap_or(Types::ALL) & types(argument)?),
            "const" => self.list(node, std::slice::from_ref(argument))?,
            "enum" => self.list(node, list(argument)?)?,
            "$ref" => node.all_of.push(self.reference(argument)?),
            "allOf" => node.all_of.extend(self.ids(argument, &path)?),
            "anyOf" => node.any_of = Some(self.ids(argument, &path)?),
            "oneOf" => node.one_of = Some(self.ids(argument, &path)?),
            // How Zod writes `never`.
            "not" if argument.as_object().is_some_and(Map::is_empty) => node.types = Some(Types::NONE),

            "minimum" | "exclusiveMinimum" | "maximum" | "exclusiveMaximum" => {
                let (floor, ceiling) =
                    decimal::floor_and_ceiling(argument.as_number().context("is not a number; write one")?);
                node.range = node.range.and(match keyword {
                    "minimum" => Bounds { min: Some(ceiling), max: None },
                    "exclusiveMinimum" => Bounds { min: Some(floor + 1), max: None },
                    "maximum" => Bounds { min: None, max: Some(floor) },
                    _ => Bounds { min: None, max: Some(ceiling - 1) },
                });
            }
            "multipleOf" => node.multiple_of = Some(numbers::step(argument)?),

            "minLength" => node.length.min = Some(count(argument)?),
            "maxLength" => node.length.max = Some(count(argument)?),
            "pattern" => {
                let pattern = Pattern::read(text(argument)?, Anchoring::Search, &self.budget);
                node.patterns.push(pattern.context("cannot be enforced")?);
                node.form.get_or_insert(format!("a string that matches {:.100}", text(argument)?));
            }
            "format" if all.contains_key("pattern") && formats::NAMED_PATTERNS.contains(&text(argument)?) => {}
            "format" => {
                let (regex, form) = formats::named(text(argument)?)?;
                node.patterns.push(Pattern::read(&regex, Anchoring::Whole, &self.budget)?);
                node.form = Some(form.to_owned());
            }

            "minItems" => node.item_count.min = Some(count(argument)?),
            "maxItems" => node.item_count.max = Some(count(argument)?),
            "uniqueItems" => node.unique_items = flag(argument)?,
            "prefixItems" => {
                let dialect = self.root["$schema"].as_str().unwrap_or("2020");
                let is_known = dialect.contains("2020") && !all.get("items").is_some_and(Value::is_array);
                ensure!(is_known, "belongs to draft 2020-12, and the schema to an older one; keep to one of them");
                node.first_items = self.ids(argument, &path)?;
            }
            "items" if argument.is_array() => node.first_items = self.ids(argument, &path)?,
            "items" => node.other_items = Some(self.id(argument, path)?),
            "additionalItems" if all.get("items").is_some_and(Value::is_array) => {
                node.other_items = Some(self.id(argument, path)?);
            }

            "minProperties" => node.property_count.min = Some(count(argument)?),
            "maxProperties" => node.property_count.max = Some(count(argument)?),
            "properties" => self.properties(node, argument, &path)?,
            "additionalProperties" => node.other_properties = Some(self.id(argument, path)?),
            "propertyNames" => node.property_names = Some(self.id(argument, path)?),
            "required" => {
                let names = list(argument)?.iter().map(|name| name.as_str().map(str::to_owned));
                node.required = names.collect::<Option<_>>().context("has more than names; write [\"NAME\", ...]")?;
            }

            "nullable" => bail!("is not JSON Schema; remove it and add null to the `enum` and the `type`"),
            "x-guidance" => bail!("would switch checks off; remove it"),
            _ => bail!("is not supported, and no keyword is ignored; remove it, or see docs/schemas.md for another"),
        }
        Ok(())
    }

    fn ids(&mut self, schemas: &'a Value, path: &str) -> Result<Vec<Id>> {
        list(schemas)?.iter().enumerate().map(|(index, schema)| self.id(schema, format!("{path}/{index}"))).collect()
    }

    /// Only the schema itself is searched.
    fn reference(&mut self, reference: &Value) -> Result<Id> {
        let path = text(reference)?;
        let pointer =
            path.strip_prefix('#').and_then(|pointer| percent_encoding::percent_decode_str(pointer).decode_utf8().ok());
        let advice =
            || format!("is {path:.200?}, which is not in this schema; put it in `$defs` and write \"#/$defs/NAME\"");
        let target = pointer.and_then(|pointer| self.root.pointer(&pointer)).with_context(advice)?;
        self.id(target, path.to_owned())
    }

    fn list(&mut self, node: &mut Node, values: &[Value]) -> Result<()> {
        let count = values.len();
        ensure!(count <= MAX_VALUES, "has {count} values, and the limit is {MAX_VALUES}; split it into several fields");
        ensure!(!values.iter().any(is_rounded), "has a number that 64 bits do not hold exactly; write it as a string");
        self.budget.spend(values.iter().map(steps_for).sum()).context("is too large")?;
        let before = node.listed.take();
        let kept = values.iter().filter(|value| before.as_ref().is_none_or(|before| before.contains(value)));
        node.listed = Some(kept.cloned().collect::<Listed>());
        Ok(())
    }

    fn properties(&mut self, node: &mut Node, properties: &'a Value, path: &str) -> Result<()> {
        let properties = properties.as_object().context("is not an object; write it as {\"NAME\": SCHEMA, ...}")?;
        let count = properties.len();
        ensure!(count <= MAX_PROPERTIES, "has {count} fields, and the limit is {MAX_PROPERTIES}; use fewer");
        for (name, schema) in properties {
            let path = format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"));
            node.properties.insert(name.clone(), self.id(schema, path)?);
        }
        node.declared = Some(properties.keys().cloned().collect());
        Ok(())
    }
}

fn implied_types(keyword: &str) -> Types {
    match keyword {
        "minimum" | "exclusiveMinimum" | "maximum" | "exclusiveMaximum" | "multipleOf" => Types::NUMBER,
        "minLength" | "maxLength" | "pattern" | "format" => Types::STRING,
        "minItems" | "maxItems" | "uniqueItems" | "prefixItems" | "items" => Types::ARRAY,
        "minProperties" | "maxProperties" | "properties" | "additionalProperties" | "propertyNames" | "required" => {
            Types::OBJECT
        }
        _ => Types::NONE,
    }
}

fn types(argument: &Value) -> Result<Types> {
    let names = argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
    names.iter().try_fold(Types::NONE, |all, name| match name.as_str().and_then(Types::named) {
        Some(types) => Ok(all | types),
        None => Err(anyhow!(
            "has {:.80}; write string, integer, number, boolean, null, array or object, in quotes",
            name.to_string()
        )),
    })
}

fn text(argument: &Value) -> Result<&str> {
    argument.as_str().context("is not a string; put it in quotes")
}

fn flag(argument: &Value) -> Result<bool> {
    argument.as_bool().context("is neither true nor false; write one of them")
}

fn list(argument: &Value) -> Result<&[Value]> {
    Ok(argument.as_array().context("is not a list; write it as [...]")?)
}

/// No answer comes near 2³¹ of anything, so a larger count means the same as that one.
fn count(argument: &Value) -> Result<u32> {
    let count = argument.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
    Ok(count.context("is not a count; write a whole number from 0 up")?.min(i32::MAX.into()) as u32)
}

/// An integer past 64 bits is parsed as a float, and would be written with other digits than its author's.
fn is_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64() && number.as_f64().is_some_and(|real| real.abs() >= i64::MAX as f64),
        Value::Array(items) => items.iter().any(is_rounded),
        Value::Object(members) => members.values().any(is_rounded),
        _ => false,
    }
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| is_deeper(item, levels - 1)),
        Value::Object(members) => levels == 0 || members.values().any(|member| is_deeper(member, levels - 1)),
        _ => false,
    }
}
