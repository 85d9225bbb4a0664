//! Whether a given value is valid. It narrows an `enum` by the keywords beside it, and picks a ticket's numbers.

use std::collections::hash_map::Entry;

use anyhow::Result;
use serde_json::Value;

use super::logic::{Alternative, Logic};
use super::node::{Id, Listed, Types, steps_for};
use crate::constraint::decimal;
use crate::constraint::rules::Regexes;

impl<'s> Logic<'s> {
    pub fn fits(&mut self, alternative: &Alternative<'s>, value: &Value) -> Result<bool> {
        for &id in &alternative.ids {
            if !self.passes_plain_keywords(id, value, 0)? {
                return Ok(false);
            }
        }
        for (_, rival) in alternative.rivals() {
            if self.admits(rival, value, 0)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn admits_all(&mut self, schemas: &[Id], value: &Value, depth: usize) -> Result<bool> {
        Ok(self.count_admitting(schemas, value, depth)? == schemas.len())
    }

    fn count_admitting(&mut self, schemas: &[Id], value: &Value, depth: usize) -> Result<usize> {
        schemas.iter().map(|&id| self.admits(id, value, depth).map(usize::from)).sum()
    }

    fn admits(&mut self, id: Id, value: &Value, depth: usize) -> Result<bool> {
        self.check_depth(id, depth)?;
        let (node, depth) = (&self.nodes[id], depth + 1);
        let mut count = |branches: &Option<Vec<Id>>| {
            branches.as_ref().map_or(Ok(1), |branches| self.count_admitting(branches, value, depth))
        };
        Ok(count(&node.any_of)? >= 1
            && count(&node.one_of)? == 1
            && self.admits_all(&node.all_of, value, depth)?
            && self.passes_plain_keywords(id, value, depth)?)
    }

    fn passes_plain_keywords(&mut self, id: Id, value: &Value, depth: usize) -> Result<bool> {
        let node = &self.nodes[id];
        self.budget.spend(steps_for(value) / 2)?;
        if node.types.is_some_and(|types| !types.has(Types::of(value)))
            || node.listed.as_ref().is_some_and(|listed| !listed.contains(value))
        {
            return Ok(false);
        }
        let mut all_pass = true;
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(_) if !node.implied_types.has(Types::NUMBER) => {}
            Value::Number(number) => {
                self.budget.spend(2)?;
                let (floor, ceiling) = decimal::floor_and_ceiling(number);
                let is_multiple = node.multiple_of.is_none_or(|step| floor == ceiling && floor % step == 0);
                all_pass = is_multiple && node.range.holds(floor) && node.range.holds(ceiling);
            }
            Value::String(text) => {
                all_pass = node.length.holds(text.chars().count() as u32) && self.matches(id, text)?
            }
            Value::Array(items) => {
                let is_unique = || items.iter().cloned().collect::<Listed>().values.len() == items.len();
                all_pass = node.item_count.holds(items.len() as u32) && (!node.unique_items || is_unique());
                for (index, item) in items.iter().enumerate() {
                    all_pass &= self.admits_all(node.item(index).as_slice(), item, depth)?;
                }
            }
            Value::Object(members) => {
                all_pass = node.property_count.holds(members.len() as u32)
                    && node.required.iter().all(|name| members.contains_key(name));
                for (name, member) in members {
                    all_pass &= self.admits_all(node.property(name).as_slice(), member, depth)?
                        && self.admits_all(node.property_names.as_slice(), &name.as_str().into(), depth)?;
                }
            }
        }
        Ok(all_pass)
    }

    fn matches(&mut self, id: Id, text: &str) -> Result<bool> {
        let patterns = &self.nodes[id].patterns;
        if patterns.is_empty() {
            return Ok(true);
        }
        let automaton = match self.automata.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let required: Vec<_> = patterns.iter().flat_map(|pattern| pattern.required.clone()).collect();
                let forbidden: Vec<_> = patterns.iter().flat_map(|pattern| pattern.forbidden.clone()).collect();
                let mut regexes = Regexes::new(self.budget.clone());
                let regex = regexes.intersection(&required, &forbidden)?;
                place.insert(regexes.automaton(regex)?)
            }
        };
        let mut state = automaton.initial_state();
        for byte in text.bytes() {
            let before = automaton.cost();
            state = automaton.transition(state, byte);
            self.budget.spend((automaton.cost() - before) as usize)?;
        }
        Ok(automaton.is_accepting(state))
    }
}
