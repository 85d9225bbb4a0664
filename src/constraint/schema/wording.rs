//! What a prompt can say of a property.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use super::logic::{Alternative, Logic};
use super::node::{Id, Types};
use crate::constraint::decimal::ONE;

const MOST_VALUES: usize = 40;
const MOST_LEVELS: usize = 3;

impl<'s> Logic<'s> {
    /// These subschemas and all below them, depth first and once each, with a label for the way there.
    fn descend(&self, schemas: &[Id]) -> Result<Vec<(Id, String)>> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let mut open: Vec<_> = schemas.iter().rev().map(|&id| (id, String::new())).collect();
        while let Some((id, label)) = open.pop() {
            if !seen.insert(id) {
                continue;
            }
            let node = &self.nodes[id];
            let branches = node.any_of.iter().chain(&node.one_of).flatten().map(|&branch| {
                match self.nodes[branch].listed.as_ref().map(|listed| &listed.values[..]) {
                    Some([only]) => (branch, format!("{label}{only}: ")),
                    _ => (branch, label.clone()),
                }
            });
            let parts =
                node.all_of.iter().chain(&node.first_items).chain(&node.other_items).chain(&node.other_properties);
            let properties =
                node.declared.iter().flatten().map(|name| (node.properties[name], format!("{name:.80}: ")));
            let before = open.len();
            for (part, label) in parts.map(|&part| (part, label.clone())).chain(branches).chain(properties) {
                self.budget.spend(1 + label.len() / 16)?;
                open.push((part, label));
            }
            open[before..].reverse();
            found.push((id, label));
        }
        Ok(found)
    }

    pub fn has_grounded_part(&self, schemas: &[Id]) -> Result<bool> {
        Ok(self.descend(schemas)?.iter().any(|&(id, _)| self.nodes[id].from_ticket))
    }

    /// Its own, and those of its definitions, branches and parts.
    pub fn description(&self, schemas: &[Id]) -> Result<Option<String>> {
        let mut texts = Vec::new();
        for (id, label) in self.descend(schemas)? {
            if let Some(text) = &self.nodes[id].description {
                self.budget.spend(text.len() / 8)?;
                texts.push(label + text);
            }
        }
        Ok((!texts.is_empty()).then(|| texts.join("; ")))
    }

    pub fn kind(&mut self, schemas: &[Id], level: usize) -> Result<String> {
        let mut kinds = Vec::new();
        for alternative in self.alternatives(schemas)?.iter().take(MOST_VALUES + 1) {
            let types = alternative.written_types();
            if let Some(listed) = alternative.nodes.iter().find_map(|node| node.listed.as_ref()) {
                let values = listed.values.iter().take(MOST_VALUES + 1);
                for value in values {
                    kinds.extend(self.fits(alternative, value)?.then(|| value.to_string()));
                }
                continue;
            } else if types == Types::ALL {
                return Ok("any JSON value".into());
            }
            if types.has(Types::STRING) {
                let form = alternative.nodes.iter().find_map(|node| node.form.as_deref()).unwrap_or("a string");
                let most = alternative.bounds(|node| node.length).max;
                kinds.push(most.map_or(form.to_owned(), |most| format!("{form} of at most {most} characters")));
            }
            kinds.extend(types.has(Types::NUMBER).then(|| number_kind(alternative)));
            if types.has(Types::ARRAY) {
                let items = alternative.schemas(|node| node.item(0));
                let items = (level < MOST_LEVELS).then(|| self.kind(&items, level + 1)).transpose()?;
                kinds.push(items.map_or("a list".into(), |items| format!("a list of ({items})")));
            }
            if types.has(Types::OBJECT) {
                let mut members = Vec::new();
                for member in self.members(alternative)?.iter().flatten().filter(|_| level < MOST_LEVELS) {
                    members.push(format!("{}: {}", Value::from(member.name), self.kind(&member.schemas, level + 1)?));
                }
                kinds.push(if members.is_empty() { "an object".into() } else { format!("{{{}}}", members.join(", ")) });
            }
            kinds.extend(types.has(Types::BOOLEAN).then(|| "true or false".into()));
            kinds.extend(types.has(Types::NULL).then(|| "null".into()));
        }
        if kinds.len() > MOST_VALUES {
            kinds.splice(MOST_VALUES.., ["more".into()]);
        }
        let kind = kinds.join(" or ");
        self.budget.spend(kind.len() / 8).map(|()| kind)
    }
}

fn number_kind(alternative: &Alternative) -> String {
    let is_whole = !alternative.written_types().has(Types::FRACTION);
    let range = alternative.bounds(|node| node.range);
    // Zod gives every integer the bounds of a JavaScript number, which tell a model nothing.
    let told = |bound: Option<i128>| bound.map(|count| count as f64 / ONE as f64).filter(|real| real.abs() < 1e15);
    let shown = |word: &str, bound: Option<f64>, to_whole: fn(f64) -> f64| {
        let bound = bound.map(|real| if is_whole { to_whole(real) } else { (real * 1e9).round() / 1e9 });
        bound.map(|real| format!(" {word} {}", real + 0.0)).unwrap_or_default()
    };
    let name = if is_whole { "an integer" } else { "a number" };
    format!("{name}{}{}", shown("from", told(range.min), f64::ceil), shown("up to", told(range.max), f64::floor))
}
