//! A schema's top-level properties, and the values of those that have finitely many.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::logic::{Alternative, Logic};
use super::node::{Id, Listed, Types, steps_for};
use super::read::MAX_VALUES;
use super::{Schema, shown};
use crate::constraint::Field;
use crate::constraint::rules::Unsatisfiable;

/// An object inside the answer is one field, whose values are all the combinations of its own. With more than this
/// many, or deeper than this (as any recursive one is), it is left to the general path.
const MAX_COMBINATIONS: usize = 256;
const MAX_NESTING: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    /// Whether `fields` is all of the answer, so that the trie takes it.
    pub is_finite: bool,
    /// The properties that have finitely many values and need not come from the ticket. A head can be fitted on these.
    pub fields: Vec<Field>,
    /// All of them, in order. There are none if the answer is not one object with declared properties.
    pub properties: Vec<Property>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Property {
    pub name: String,
    pub description: Option<String>,
    /// In words for a prompt, such as "an integer or null".
    pub kind: String,
    pub from_ticket: bool,
}

impl Outline {
    /// Refuses any schema that cannot be compiled, whatever the tokenizer.
    pub fn of(schema: &Value) -> Result<Outline> {
        let schema = Schema::read(schema)?;
        let outline = schema.outline()?;
        if !outline.is_finite {
            schema.productions(None, &[])?;
        }
        Ok(outline)
    }
}

/// The fields of a finite schema, in order.
pub fn fields_of(schema: &Value) -> Result<Vec<Field>> {
    let outline = Outline::of(schema)?;
    ensure!(outline.is_finite, "this needs an object whose properties all list their values; give each an `enum`");
    Ok(outline.fields)
}

impl Schema {
    pub fn outline(&self) -> Result<Outline> {
        let mut outline = Outline { is_finite: false, fields: Vec::new(), properties: Vec::new() };
        let mut logic = Logic::new(&self.nodes);
        let [top] = &logic.alternatives(&[0])?[..] else { return Ok(outline) };
        let (listed, open) = logic.split(top)?;
        if !listed.is_empty() || open != Types::OBJECT {
            return Ok(outline);
        }
        logic.check_rivals(top, open)?;
        let members = logic.members(top)?.unwrap_or_default();
        let can_write_all = top.bounds(|node| node.property_count).holds(members.len() as u32);
        for member in &members {
            let (name, description) = (member.name.to_owned(), logic.description(&member.schemas)?);
            let from_ticket = top.is_grounded() || logic.has_grounded_part(&member.schemas)?;
            if let Some(values) = logic.finite_values(&member.schemas, 0)?.filter(|_| can_write_all && !from_ticket) {
                let path = shown(member.schemas.last().map_or("#", |&id| &self.nodes[id].path));
                let count = values.len();
                ensure!(count <= MAX_VALUES, "{path} has {count} values, and the limit is {MAX_VALUES}; split it up");
                if count == 0 && !member.is_required {
                    continue;
                } else if count == 0 {
                    bail!(Unsatisfiable(format!("the schema at {path}")));
                }
                outline.fields.push(Field { name: name.clone(), description: description.clone(), values });
            }
            outline.properties.push(Property { name, description, kind: logic.kind(&member.schemas, 0)?, from_ticket });
        }
        Ok(Outline { is_finite: !members.is_empty() && outline.fields.len() == members.len(), ..outline })
    }
}

impl<'s> Logic<'s> {
    /// Every value, in the author's order, if each comes from an `enum`, a `const`, `boolean` or `null`.
    pub fn finite_values(&mut self, schemas: &[Id], depth: usize) -> Result<Option<Vec<Value>>> {
        let mut all = Vec::new();
        for alternative in self.alternatives(schemas)? {
            let (values, open) = self.split(&alternative)?;
            if open != Types::NONE {
                let objects = if open == Types::OBJECT { self.combinations(&alternative, depth)? } else { None };
                let Some(objects) = objects else { return Ok(None) };
                all.extend(objects);
            }
            all.extend(values);
        }
        Ok(Some(all.into_iter().collect::<Listed>().values))
    }

    /// The objects that have every declared property.
    fn combinations(&mut self, alternative: &Alternative<'s>, depth: usize) -> Result<Option<Vec<Value>>> {
        let counts = alternative.bounds(|node| node.property_count);
        let members = self.members(alternative)?.filter(|members| counts.holds(members.len() as u32));
        let Some(members) = members.filter(|_| depth < MAX_NESTING) else { return Ok(None) };
        let (mut fields, mut count) = (Vec::new(), 1);
        for member in members {
            let values = self.finite_values(&member.schemas, depth + 1)?;
            let fits = |values: &Vec<Value>| (1..=MAX_COMBINATIONS).contains(&(count * values.len()));
            let Some(values) = values.filter(fits) else { return Ok(None) };
            count *= values.len();
            fields.push((member.name, values));
        }
        self.check_rivals(alternative, Types::OBJECT)?;
        let combination = |index: usize| {
            let mut stride = count;
            let members = fields.iter().map(|(name, values)| {
                stride /= values.len();
                (name.to_string(), values[index / stride % values.len()].clone())
            });
            let object = Value::Object(members.collect());
            self.budget.spend(steps_for(&object)).map(|()| object)
        };
        (0..count).map(combination).collect::<Result<_>>().map(Some)
    }
}
