//! The rules of a schema's answers: compact JSON, with declared keys only, in the schema's order.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::logic::{Alternative, Logic};
use super::node::{Id, Listed, Types, steps_for};
use super::{FROM_TICKET, Schema, fault, lists, numbers, shown, strings};
use crate::constraint::Mentions;
use crate::constraint::rules::{Expr, Productions, Rules};

/// What one rule writes: a value that satisfies all these subschemas.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Goal {
    schemas: Vec<Id>,
    /// Whether it lies inside a value that must come from the ticket.
    is_grounded: bool,
}

struct Writer<'s> {
    logic: Logic<'s>,
    rules: Rules,
    rule_for: HashMap<Goal, usize>,
    /// Declared, and not yet defined.
    pending: Vec<(usize, Goal)>,
    /// With none, grounded values are as free as any others.
    mentions: Option<&'s Mentions>,
    spans: Option<Expr>,
}

impl Schema {
    /// For the answers to one ticket in which some top-level properties have `fixed` values.
    pub fn productions(&self, mentions: Option<&Mentions>, fixed: &[(String, Value)]) -> Result<Productions> {
        let logic = Logic::new(&self.nodes);
        let rules = Rules::new(logic.budget.clone());
        let mut writer = Writer { logic, rules, rule_for: HashMap::new(), pending: Vec::new(), mentions, spans: None };
        // It has a rule of its own, since a `$ref` back to the top does not fix anything.
        let top = writer.rules.declare("the schema at #".into())?;
        let body = writer.value(&Goal { schemas: vec![0], is_grounded: false }, fixed)?;
        writer.rules.define(top, body);
        while let Some((rule, goal)) = writer.pending.pop() {
            let body = writer.value(&goal, &[])?;
            writer.rules.define(rule, body);
        }
        writer.rules.into_productions()
    }
}

impl<'s> Writer<'s> {
    fn rule(&mut self, schemas: Vec<Id>, is_grounded: bool) -> Result<Expr> {
        let goal = Goal { schemas, is_grounded };
        if !self.rule_for.contains_key(&goal) {
            let rule = self.rules.declare(self.place(&goal.schemas))?;
            self.rule_for.insert(goal.clone(), rule);
            self.pending.push((rule, goal.clone()));
        }
        Ok(Expr::Rule(self.rule_for[&goal]))
    }

    fn place(&self, schemas: &[Id]) -> String {
        format!("the schema at {}", shown(schemas.first().map_or("#", |&id| &self.logic.nodes[id].path)))
    }

    /// A rule for an expression that is used more than once.
    fn named(&mut self, body: Expr, place: &str) -> Result<Expr> {
        let rule = self.rules.declare(place.to_owned())?;
        self.rules.define(rule, body);
        Ok(Expr::Rule(rule))
    }

    fn value(&mut self, goal: &Goal, fixed: &[(String, Value)]) -> Result<Expr> {
        let (mut options, mut scalars) = (Vec::new(), Vec::new());
        let place = self.place(&goal.schemas);
        for alternative in self.logic.alternatives(&goal.schemas)? {
            let is_grounded = goal.is_grounded || alternative.is_grounded();
            let mentions = self.mentions.filter(|_| is_grounded);
            let (values, open) = self.logic.split(&alternative)?;
            self.logic.check_rivals(&alternative, open)?;
            if alternative.is_grounded() && alternative.written_types() == Types::BOOLEAN {
                let path = alternative.path_of(|node| node.from_ticket);
                bail!(fault(FROM_TICKET, path, "is on a boolean, which no ticket spells out; remove it"));
            }
            for value in values.iter().filter(|value| mentions.is_none_or(|mentions| mentions.holds(value))) {
                self.rules.budget.spend(steps_for(value))?;
                if value.is_array() || value.is_object() { &mut options } else { &mut scalars }.push(literal(value));
            }
            if open.has(Types::NUMBER) {
                scalars.push(self.number(&alternative, open, mentions).with_context(|| place.clone())?);
            }
            if open.has(Types::STRING) {
                options.push(self.string(&alternative, mentions).with_context(|| place.clone())?);
            }
            if open.has(Types::ARRAY) {
                options.push(enclosed("[", self.items(&alternative, is_grounded, &place)?, "]"));
            }
            if open.has(Types::OBJECT) {
                options.push(enclosed("{", self.members(&alternative, is_grounded, fixed, &place)?, "}"));
            }
        }
        options.push(self.rules.regexes.lexeme(&[Expr::Choice(scalars)], &[])?);
        Ok(Expr::Choice(options))
    }

    fn number(&mut self, alternative: &Alternative<'s>, types: Types, mentions: Option<&Mentions>) -> Result<Expr> {
        let Some(mentions) = mentions else { return numbers::lexeme(alternative, types, &mut self.rules.regexes) };
        let mut spellings = Vec::new();
        for (text, number) in mentions.numbers().filter(|(text, _)| types.has(Types::FRACTION) || !text.contains('.')) {
            spellings.extend(self.logic.fits(alternative, &number.into())?.then(|| Expr::text(text)));
        }
        Ok(Expr::Choice(spellings))
    }

    fn string(&mut self, alternative: &Alternative<'s>, mentions: Option<&Mentions>) -> Result<Expr> {
        if let (Some(mentions), None) = (mentions, &self.spans) {
            self.rules.budget.spend(10 * mentions.pieces().len())?;
            self.spans = Some(strings::spans(mentions, &mut self.rules.regexes)?);
        }
        strings::lexeme(alternative, mentions.and(self.spans.as_ref()), &mut self.rules.regexes)
    }

    fn items(&mut self, alternative: &Alternative<'s>, is_grounded: bool, place: &str) -> Result<Expr> {
        let count = alternative.bounds(|node| node.item_count);
        let tuple_length = alternative.nodes.iter().map(|node| node.first_items.len()).max().unwrap_or(0);
        let other = alternative.schemas(|node| node.other_items);
        if alternative.nodes.iter().any(|node| node.unique_items) && count.max.is_none_or(|max| max > 1) {
            let Some(tags) = self.logic.finite_values(&other, 0)?.filter(|_| tuple_length == 0) else {
                let advice = "can be enforced only where `items` lists its values; give it an `enum`, or remove this";
                bail!(fault("uniqueItems", alternative.path_of(|node| node.unique_items), advice));
            };
            let is_grounded = is_grounded || self.logic.has_grounded_part(&other)?;
            let mentions = self.mentions.filter(|_| is_grounded);
            let tags = tags.iter().filter(|tag| mentions.is_none_or(|mentions| mentions.holds(tag)));
            let tags = tags.map(|tag| Ok((self.named(literal(tag), place)?, false))).collect::<Result<Vec<_>>>()?;
            return lists::some_of(&tags, count, &mut self.rules, place);
        }
        self.rules.budget.spend(tuple_length * alternative.nodes.len())?;
        let first = (0..tuple_length).map(|index| self.rule(alternative.schemas(|node| node.item(index)), is_grounded));
        let first = first.collect::<Result<Vec<_>>>()?;
        lists::items(&first, self.rule(other, is_grounded)?, count, &mut self.rules, place)
    }

    fn members(
        &mut self,
        alternative: &Alternative<'s>,
        is_grounded: bool,
        fixed: &[(String, Value)],
        place: &str,
    ) -> Result<Expr> {
        let Some(members) = self.logic.members(alternative)? else {
            return self.any_keys(alternative, is_grounded, place);
        };
        for (name, value) in fixed {
            let member = members.iter().find(|member| member.name == name);
            let is_valid = member.map_or(Ok(false), |member| self.logic.admits_all(&member.schemas, value, 0))?;
            ensure!(is_valid, "{name:?} cannot be fixed to {value}");
        }
        let mut items = Vec::new();
        for member in members {
            let fixed = fixed.iter().find(|(name, _)| name == member.name).map(|(_, value)| literal(value));
            let is_required = member.is_required || fixed.is_some();
            let value = fixed.map_or_else(|| self.rule(member.schemas, is_grounded), Ok)?;
            items.push((self.named(pair(literal(&member.name.into()), value), place)?, is_required));
        }
        lists::some_of(&items, alternative.bounds(|node| node.property_count), &mut self.rules, place)
    }

    /// An object that declares no property.
    fn any_keys(&mut self, alternative: &Alternative<'s>, is_grounded: bool, place: &str) -> Result<Expr> {
        let count = alternative.bounds(|node| node.property_count);
        let value = self.rule(alternative.schemas(|node| node.other_properties), is_grounded)?;
        let (mut keys, mut open_keys) = (Vec::new(), Vec::new());
        for names in self.logic.alternatives(&alternative.schemas(|node| node.property_names))? {
            let (values, open) = self.logic.split(&names)?;
            self.logic.check_rivals(&names, open & Types::STRING)?;
            let mentions = self.mentions.filter(|_| names.is_grounded());
            keys.extend(values.into_iter().filter(|key| key.is_string() && mentions.is_none_or(|all| all.holds(key))));
            if open.has(Types::STRING) {
                open_keys.push(self.string(&names, mentions.or(self.mentions.filter(|_| is_grounded)))?);
            }
        }
        let keys = keys.into_iter().collect::<Listed>().values;
        if open_keys.is_empty() {
            let items: Vec<_> = keys.iter().map(|key| (pair(literal(key), value.clone()), false)).collect();
            return lists::some_of(&items, count, &mut self.rules, place);
        }
        if count.min > Some(1) {
            let path = alternative.path_of(|node| node.property_count.min > Some(1));
            bail!(fault("minProperties", path, "is above 1, and free keys can repeat; declare them in `properties`"));
        }
        open_keys.extend(keys.iter().map(literal));
        let member = self.named(pair(Expr::Choice(open_keys), value), place)?;
        lists::items(&[], member, count, &mut self.rules, place)
    }
}

fn enclosed(opener: &str, inside: Expr, closer: &str) -> Expr {
    Expr::Sequence(vec![Expr::text(opener), inside, Expr::text(closer)])
}

fn pair(key: Expr, value: Expr) -> Expr {
    Expr::Sequence(vec![key, Expr::text(":"), value])
}

/// One lexeme for each of JSON's own, so that it never clashes with another option.
fn literal(value: &Value) -> Expr {
    let joined =
        |parts: Vec<Expr>| Expr::Sequence(parts.into_iter().flat_map(|part| [Expr::text(","), part]).skip(1).collect());
    match value {
        Value::Array(items) => enclosed("[", joined(items.iter().map(literal).collect()), "]"),
        Value::Object(members) => {
            let members = members.iter().map(|(key, member)| pair(literal(&key.as_str().into()), literal(member)));
            enclosed("{", joined(members.collect()), "}")
        }
        scalar => Expr::text(scalar.to_string()),
    }
}
