//! Labels as people and spreadsheets spell them: `High ` for `high`, `TRUE` for true, `"3"` for 3.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::constraint::Field;
use crate::records::{Ticket, folded, is_blank, plain};

/// Finds a field's value from another spelling of it.
pub(super) struct Spellings(HashMap<String, Option<usize>>);

impl Spellings {
    pub fn of(field: &Field) -> Self {
        let mut places = HashMap::new();
        for (place, value) in field.values.iter().enumerate() {
            // A spelling that two values share stands for neither.
            places.entry(folded(&plain(value))).and_modify(|shared| *shared = None).or_insert(Some(place));
        }
        Self(places)
    }

    pub fn place(&self, label: &Value) -> Option<usize> {
        *self.0.get(&folded(label.as_str()?))?
    }
}

/// Where no task says how values are spelt: gives all spellings of a label the one that is commonest in `models`, or
/// failing that among the labels themselves.
pub fn spell_alike(tickets: &mut [Ticket], models: &[Map<String, Value>]) {
    let mut chosen = commonest(tickets.iter().flat_map(|ticket| &ticket.label));
    chosen.extend(commonest(models.iter()));
    for (field, value) in tickets.iter_mut().flat_map(|ticket| &mut ticket.label).flatten() {
        if let Some(spelling) = value.as_str().and_then(|text| chosen.get(&(field.clone(), folded(text)))) {
            *value = spelling.clone();
        }
    }
}

/// For each field and folded value, its most used spelling; of equals, the first.
fn commonest<'a>(labels: impl Iterator<Item = &'a Map<String, Value>>) -> HashMap<(String, String), Value> {
    let mut uses = HashMap::new();
    for (order, spelling) in labels.flatten().enumerate() {
        uses.entry(spelling).or_insert((0, Reverse(order))).0 += 1;
    }
    let mut uses: Vec<_> = uses.into_iter().collect();
    uses.sort_by_key(|&(_, rank)| rank);
    let trimmed = |value: &Value| value.as_str().map_or_else(|| value.clone(), |text| text.trim().into());
    uses.into_iter().map(|((field, value), _)| ((field.clone(), folded(&plain(value))), trimmed(value))).collect()
}

/// Where no task gives types to a table's cells: a column that holds only whole numbers, or only true and false, gets
/// those. `007` stays text.
fn type_cells(tickets: &mut [Ticket]) {
    let typed = |cell: &Value| {
        let text = folded(cell.as_str()?);
        text.parse().ok().filter(|value: &Value| (value.is_boolean() || value.is_i64()) && plain(value) == text)
    };
    let cells = tickets.iter().flat_map(|ticket| &ticket.label).flatten().filter(|(_, cell)| !is_blank(cell));
    let textual: HashSet<_> = cells.filter(|(_, cell)| typed(cell).is_none()).map(|(field, _)| field.clone()).collect();
    for (field, cell) in tickets.iter_mut().flat_map(|ticket| &mut ticket.label).flatten() {
        if let Some(value) = typed(cell).filter(|_| !textual.contains(field)) {
            *cell = value;
        }
    }
}

/// Readies labels that will make a task of their own: one spelling a value, and types for a table's cells.
pub fn tidy_labels(tickets: &mut [Ticket], is_table: bool) {
    spell_alike(tickets, &[]);
    if is_table {
        type_cells(tickets);
    }
}
