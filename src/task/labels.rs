//! Checks tickets' labels against a task's fields.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

use super::Task;
use super::spelling::Spellings;
use crate::constraint::{Field, Property};
use crate::records::{Ticket, excerpt, is_blank};

/// For each field, the place of the right value among the field's values; `None` where the label is blank.
pub type Label = Vec<Option<usize>>;

/// Finds values among their fields' values, with their types: `1`, `1.0`, `"1"` and `true` all differ.
pub struct Labels<'a> {
    fields: &'a [Field],
    /// A label may name these too, though only `fields` are read.
    properties: &'a [Property],
    places: Vec<HashMap<&'a Value, usize>>,
    spellings: Vec<Spellings>,
}

impl<'a> Labels<'a> {
    pub fn new(fields: &'a [Field]) -> Labels<'a> {
        let places = fields.iter().map(|field| field.values.iter().zip(0..).collect()).collect();
        Labels { fields, properties: &[], places, spellings: fields.iter().map(Spellings::of).collect() }
    }

    pub fn of_task(task: &'a Task) -> Labels<'a> {
        Self::new(&task.fields).among(&task.properties)
    }

    pub fn among(self, properties: &'a [Property]) -> Labels<'a> {
        Labels { properties, ..self }
    }

    pub fn place(&self, field: usize, value: &Value) -> Option<usize> {
        self.places[field].get(value).copied()
    }

    fn place_in_any_spelling(&self, field: usize, value: &Value) -> Option<usize> {
        self.place(field, value).or_else(|| self.spellings[field].place(value))
    }

    /// A ticket's label, or `None` if it labels no field. A row with neither text nor label is an error, because it
    /// may be a labelled ticket that was damaged.
    pub fn of(&self, ticket: &Ticket) -> Result<Option<Label>> {
        match (&ticket.label, &ticket.text) {
            (None, Ok(_)) => Ok(None),
            (None, Err(cause)) => bail!("{cause}"),
            (Some(given), _) => {
                let label = self.read(given).with_context(|| format!("line {} (id {})", ticket.line, ticket.id))?;
                Ok(label.iter().any(Option::is_some).then_some(label))
            }
        }
    }

    fn read(&self, given: &Map<String, Value>) -> Result<Label> {
        let names = self.fields.iter().map(|field| &field.name).chain(self.properties.iter().map(|own| &own.name));
        // Beside a full label, a strange key is some other task's field. Beside a gap, it is likely a misspelling.
        if let Some(absent) = self.fields.iter().find(|field| !given.contains_key(&field.name))
            && let Some(strange) = given.keys().find(|key| names.clone().all(|name| name != *key))
        {
            let (strange, absent) = (excerpt(strange, 60), &absent.name);
            bail!("the label has {strange:?}, which is no field of the task, and lacks {absent:?}; fix label or task");
        }
        let place = |(index, field): (usize, &Field)| {
            let Some(value) = given.get(&field.name) else { return Ok(None) };
            let place = self.place_in_any_spelling(index, value);
            if place.is_none() && !is_blank(value) {
                let found = excerpt(&value.to_string(), 60);
                let allowed = excerpt(&serde_json::to_string(&field.values)?, 200);
                bail!("the label's {:?} is {found}, but the schema allows {allowed}; fix label or schema", field.name);
            }
            Ok(place)
        };
        self.fields.iter().enumerate().map(place).collect()
    }
}

/// A head knows only the values that it was fitted on. Adds the others in the labels to its task's fields, though not
/// to its schema, so that such a ticket is scored as wrong. Returns them.
pub fn add_unseen_values(task: &mut Task, tickets: &[Ticket]) -> Vec<Value> {
    let (known, mut added) = (task.fields.clone(), Vec::new());
    let labels = Labels::new(&known);
    for Field { name, mut values, .. } in fields_in_labels(tickets) {
        let Some(index) = known.iter().position(|field| field.name == name) else { continue };
        values.retain(|value| labels.place_in_any_spelling(index, value).is_none());
        task.fields[index].values.extend_from_slice(&values);
        added.extend(values);
    }
    added
}

/// Fields and values in the order that they first appear.
pub fn fields_in_labels(tickets: &[Ticket]) -> Vec<Field> {
    let (mut fields, mut places, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
    for (name, value) in tickets.iter().flat_map(|ticket| &ticket.label).flatten() {
        let place = *places.entry(name).or_insert_with(|| {
            fields.push(Field { name: name.clone(), description: None, values: Vec::new() });
            fields.len() - 1
        });
        if !is_blank(value) && seen.insert((name, value)) {
            fields[place].values.push(value.clone());
        }
    }
    fields
}
