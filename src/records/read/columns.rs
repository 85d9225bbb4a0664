//! Which columns hold a ticket's text, id and labels. The keys of a JSON object count as columns.

use anyhow::{Result, bail, ensure};

use super::names::{BODIES, IDS, Ranks, SUBJECTS, key, listed};
use super::reading::Reading;
use super::rows::Form;

/// Places among the columns.
pub struct Layout {
    /// Joined in this order.
    pub text: Vec<usize>,
    pub id: Option<usize>,
    /// JSON's `"label"`: an object of fields, or one bare value.
    pub label_key: Option<usize>,
    /// Each field that has a column.
    pub labels: Vec<(String, usize)>,
    pub family: Option<usize>,
}

impl Layout {
    /// Fails only where a choice would be a guess. JSON rows differ, so whatever is absent is left out.
    pub fn of(columns: &[String], reading: &Reading, form: Form) -> Result<Self> {
        let header = Header::new(columns, form);
        let text = if reading.text_columns.is_empty() {
            let subject = header.usual(SUBJECTS, "subject", "--text-column")?;
            subject.into_iter().chain(header.usual(BODIES, "text", "--text-column")?).collect()
        } else {
            reading.text_columns.iter().flat_map(|name| header.named(name)).collect::<Vec<_>>()
        };
        let mut labels = Vec::new();
        for (field, column) in &reading.labels {
            let mut places = header.named(column.as_ref().unwrap_or(field));
            if column.is_none() && places.is_empty() && reading.labels.len() == 1 {
                places = header.named("label");
            }
            places.retain(|place| column.is_some() || !text.contains(place));
            labels.extend(header.only(&places, field, "--label-column")?.map(|place| (field.clone(), place)));
        }
        let is_redirected = reading.labels.iter().any(|(_, column)| column.is_some());
        Ok(Self {
            text,
            id: header.id(reading)?,
            label_key: header.json_key("label").filter(|_| !is_redirected),
            labels,
            family: header.named("family").first().copied(),
        })
    }

    /// As [`Layout::of`], for a whole file's columns, where whatever is absent is a mistake.
    pub fn complete(columns: &[String], reading: &Reading, form: Form) -> Result<Self> {
        let header = Header::new(columns, form);
        // In JSON, the rows that have labels may come later than those that gave the columns.
        for (option, name) in reading.named_columns().filter(|named| form != Form::Json || named.0 != "--label-column")
        {
            ensure!(!header.named(name).is_empty(), "{option} {name:?} is none of the columns {}", listed(columns));
        }
        let layout = Self::of(columns, reading, form)?;
        ensure!(reading.text_is_optional || !layout.text.is_empty(), no_text(columns, form));
        Ok(layout)
    }

    /// Such as `text from "Subject", "Description"; id from "Ticket ID"`.
    pub fn describe(&self, columns: &[String]) -> String {
        let labels = self.labels.iter().map(|&(_, place)| place).collect();
        let parts = [("text", self.text.clone()), ("id", Vec::from_iter(self.id)), ("labels", labels)];
        let describe = |(part, places): (_, Vec<usize>)| {
            (!places.is_empty()).then(|| format!("{part} from {}", listed(places.iter().map(|&at| &columns[at]))))
        };
        parts.into_iter().filter_map(describe).collect::<Vec<_>>().join("; ")
    }
}

pub fn no_text(columns: &[String], form: Form) -> String {
    let other_way = match form {
        Form::Json => ", or if one of them lists the tickets, give just that list, as `jq .tickets` prints it",
        Form::Table | Form::Text => ", or add --format text if each line is a ticket",
    };
    format!("no \"text\" among the columns {}; name the text's with --text-column{other_way}", listed(columns))
}

pub fn id_column(columns: &[String], reading: &Reading, form: Form) -> Result<Option<usize>> {
    Header::new(columns, form).id(reading)
}

struct Header<'a> {
    columns: &'a [String],
    keys: Vec<String>,
    form: Form,
}

impl<'a> Header<'a> {
    fn new(columns: &'a [String], form: Form) -> Self {
        Self { columns, keys: columns.iter().map(|name| key(name)).collect(), form }
    }

    fn id(&self, reading: &Reading) -> Result<Option<usize>> {
        match &reading.id_column {
            Some(name) => self.only(&self.named(name), "id", "--id-column"),
            None => self.usual(IDS, "id", "--id-column"),
        }
    }

    /// The columns with exactly this name, or else with another spelling of it.
    fn named(&self, name: &str) -> Vec<usize> {
        let (exact, wanted) = (places(self.columns, |column| column == name), key(name));
        if exact.is_empty() { places(&self.keys, |key| key == wanted) } else { exact }
    }

    /// The keys of a ticket as it is documented, which no other key can make doubtful.
    fn json_key(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| self.form == Form::Json && column == name)
    }

    fn usual(&self, ranks: Ranks, part: &str, option: &str) -> Result<Option<usize>> {
        if let Some(place) = self.json_key(part) {
            return Ok(Some(place));
        }
        let mut found = ranks.iter().map(|names| places(&self.keys, |key| names.contains(&key)));
        self.only(&found.find(|places| !places.is_empty()).unwrap_or_default(), part, option)
    }

    fn only(&self, places: &[usize], part: &str, option: &str) -> Result<Option<usize>> {
        if places.len() > 1 {
            let rivals = listed(places.iter().map(|&place| &self.columns[place]));
            bail!(
                "the {part} could be any of {rivals}; choose with {option} among the columns {}",
                listed(self.columns)
            );
        }
        Ok(places.first().copied())
    }
}

fn places(names: &[String], is_wanted: impl Fn(&str) -> bool) -> Vec<usize> {
    (0..names.len()).filter(|&place| is_wanted(&names[place])).collect()
}
