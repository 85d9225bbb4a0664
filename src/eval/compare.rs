//! Two runs on the same tickets, ticket by ticket.

use serde::Serialize;
use serde_json::Value;

use super::marking::Mark;
use super::score::Scores;
use super::statistics::mcnemar;
use crate::records::PerField;

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub exact: Paired,
    pub fields: PerField<Paired>,
}

/// Which run got which tickets right.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Paired {
    pub both: usize,
    pub neither: usize,
    /// The ids of the tickets that only the first run got right.
    pub only_first: Vec<Value>,
    pub only_second: Vec<Value>,
    /// McNemar's exact test: the chance of so uneven a split between runs that are equally good.
    pub p_value: f64,
}

impl Comparison {
    /// Both scores must come from one [`AnswerKey`](super::AnswerKey).
    pub fn of(first: &Scores, second: &Scores) -> Comparison {
        let ids = |scores: &Scores| scores.rows.iter().map(|row| row.id.clone()).collect::<Vec<_>>();
        assert!(ids(first) == ids(second), "compared runs are scored on the same tickets");
        let field = |index: usize| Paired::of(first, second, |row| Some(row.fields[index]?.credited()));
        let names = first.rates.fields.0.iter().map(|(name, _)| name.clone());
        Comparison {
            exact: Paired::of(first, second, |row| Some(row.exact)),
            fields: names.enumerate().map(|(index, name)| (name, field(index))).collect(),
        }
    }
}

impl Paired {
    /// `right` gives `None` for a ticket that is not scored.
    fn of(first: &Scores, second: &Scores, right: impl Fn(&Mark) -> Option<bool>) -> Paired {
        let mut paired = Paired::default();
        for (one, other) in first.rows.iter().zip(&second.rows) {
            match right(one).zip(right(other)) {
                Some((true, true)) => paired.both += 1,
                Some((false, false)) => paired.neither += 1,
                Some((true, false)) => paired.only_first.push(one.id.clone()),
                Some((false, true)) => paired.only_second.push(one.id.clone()),
                None => {}
            }
        }
        Paired { p_value: mcnemar(paired.only_first.len(), paired.only_second.len()), ..paired }
    }
}
