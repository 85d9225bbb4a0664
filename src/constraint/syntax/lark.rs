//! Lark grammars: `start: "yes" | "no"`. What only shapes Lark's tree (`?rule`, `-> alias`) or chooses among the
//! parses of one text (`.2`) changes no text, and is read past.

use anyhow::Result;

use super::reader::{Dialect, Reader};
use super::regex::terminal;
use crate::constraint::rules::{Expr, Rules};

/// What `%import common` offers.
const COMMON: [(&str, &str); 24] = [
    ("DIGIT", r"\d"),
    ("HEXDIGIT", r"[\da-fA-F]"),
    ("INT", r"\d+"),
    ("SIGNED_INT", r"[-+]?\d+"),
    ("DECIMAL", r"\d+\.\d*|\.\d+"),
    ("FLOAT", r"\d+[eE][-+]?\d+|(\d+\.\d*|\.\d+)([eE][-+]?\d+)?"),
    ("SIGNED_FLOAT", r"[-+]?(\d+[eE][-+]?\d+|(\d+\.\d*|\.\d+)([eE][-+]?\d+)?)"),
    ("NUMBER", r"(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"),
    ("SIGNED_NUMBER", r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"),
    ("ESCAPED_STRING", r#""([^"\\\n]|\\.)*""#),
    ("LCASE_LETTER", "[a-z]"),
    ("UCASE_LETTER", "[A-Z]"),
    ("LETTER", "[a-zA-Z]"),
    ("WORD", "[a-zA-Z]+"),
    ("CNAME", r"[a-zA-Z_]\w*"),
    ("WS_INLINE", r"[ \t]+"),
    ("WS", r"[ \t\f\r\n]+"),
    ("CR", r"\r"),
    ("LF", r"\n"),
    ("NEWLINE", r"(\r?\n)+"),
    ("SH_COMMENT", r"#[^\n]*"),
    ("CPP_COMMENT", r"//[^\n]*"),
    ("C_COMMENT", r"/\*([^*]|\*+[^*/])*\*+/"),
    ("SQL_COMMENT", r"--[^\n]*"),
];

struct Lark {
    /// The rule for any amount of what `%ignore` names. It may come first, and after each terminal of a rule.
    ignored: usize,
    in_terminal: bool,
}

pub fn read(text: &str) -> Result<Rules> {
    let mut reader = Reader::new::<Lark>(text);
    let (whole, ignored) = (reader.rules.declare("the grammar".into())?, reader.rules.declare("`%ignore`".into())?);
    let start = reader.rule("start")?;
    reader.rules.define(whole, Expr::Sequence(vec![Expr::Rule(ignored), Expr::Rule(start)]));
    let mut ignorable = Vec::new();
    while reader.peek().is_some() {
        if reader.take("%ignore") {
            ignorable.push(reader.choice(&mut Lark { ignored, in_terminal: true })?);
        } else if reader.take("%import") {
            import(&mut reader)?;
        } else if reader.peek() == Some('%') {
            return Err(reader.error("this directive is not supported; keep only `%ignore` and `%import common`"));
        } else {
            let wanted = "a rule, such as `start: \"yes\" | \"no\"` in Lark or `root ::= \"yes\"` in GBNF";
            let name = definition(&mut reader).ok_or_else(|| reader.unexpected(wanted))?;
            reader.define(name, |reader| reader.choice(&mut Lark { ignored, in_terminal: is_terminal(name) }))?;
        }
    }
    reader.rules.define(ignored, Expr::Choice(ignorable).repeated(0, None));
    reader.finish()
}

fn is_terminal(name: &str) -> bool {
    name.trim_start_matches('_').starts_with(|first: char| first.is_ascii_uppercase())
}

/// Reads the likes of `?name.2:`, and gives the name.
fn definition<'a>(reader: &mut Reader<'a>) -> Option<&'a str> {
    reader.peek();
    reader.take_here("!");
    reader.take_here("?");
    // With white space after it, a `?` is the end of the rule before.
    let name = if reader.rest.starts_with(char::is_whitespace) { None } else { reader.name() }?;
    if reader.take_here(".") {
        reader.take_while(|character| character == '-' || character.is_ascii_digit());
    }
    reader.take(":").then_some(name)
}

/// What follows `%import`: `common.NAME`, `common.NAME -> OTHER` or `common (NAME, NAME)`.
fn import(reader: &mut Reader) -> Result<()> {
    if !reader.take("common") {
        return Err(reader.error("only `common` can be imported, and no file is read; copy the rules in"));
    }
    let is_list = reader.take("(");
    if !is_list {
        reader.expect(".")?;
    }
    loop {
        let name = reader.name();
        let Some(&(name, regex)) = COMMON.iter().find(|&&(known, _)| Some(known) == name) else {
            return Err(reader.error(format!("`common` has only {}", COMMON.map(|(name, _)| name).join(", "))));
        };
        let name = if reader.take("->") { reader.name().ok_or_else(|| reader.unexpected("a name"))? } else { name };
        reader.define(name, |reader| terminal(regex, &reader.rules.budget))?;
        if !is_list {
            return Ok(());
        } else if !reader.take(",") {
            return reader.expect(")");
        }
    }
}

impl Dialect for Lark {
    const COMMENTS: &[&str] = &["//", "#"];

    fn ends_rule(&mut self, reader: &mut Reader) -> bool {
        reader.peek() == Some('%') || reader.sees(|reader| definition(reader).is_some())
    }

    fn item(&mut self, reader: &mut Reader) -> Result<Expr> {
        let terminal = if reader.take("[") {
            return Ok(reader.group(self, "]")?.optional());
        } else if reader.take("->") {
            return reader.name().map(|_| Expr::EMPTY).ok_or_else(|| reader.unexpected("an alias"));
        } else if reader.take("\"") {
            text_or_range(reader)?
        } else if reader.take("/") {
            regex(reader)?
        } else {
            let name = reader.name().ok_or_else(|| reader.unexpected("a \"text\", a /regex/, a name or a (group)"))?;
            let rule = Expr::Rule(reader.rule(name)?);
            match (is_terminal(name), self.in_terminal) {
                (true, _) => rule,
                (false, false) => return Ok(rule),
                (false, true) => return Err(reader.error("a terminal names a rule; write both names in one case")),
            }
        };
        Ok(if self.in_terminal { terminal } else { Expr::Sequence(vec![terminal, Expr::Rule(self.ignored)]) })
    }

    /// `~ 3` or `~ 1..3`.
    fn repeat(&mut self, reader: &mut Reader) -> Result<Option<(u32, Option<u32>)>> {
        if !reader.take("~") {
            return Ok(None);
        }
        let count = |reader: &mut Reader| reader.count()?.ok_or_else(|| reader.unexpected("a count"));
        let min = count(reader)?;
        Ok(Some((min, Some(if reader.take("..") { count(reader)? } else { min }))))
    }
}

/// What follows a `"`.
fn text_or_range(reader: &mut Reader) -> Result<Expr> {
    let text = reader.quoted()?;
    if reader.take_here("i") {
        return terminal(&format!("(?i){}", regex_syntax::escape(&text)), &reader.rules.budget);
    } else if !reader.take("..") {
        return Ok(Expr::Text(text));
    }
    reader.expect("\"")?;
    match (text.parse::<char>(), reader.quoted()?.parse::<char>()) {
        (Ok(first), Ok(last)) if first <= last => Ok(Expr::range(first, last)),
        _ => Err(reader.error("this is no range; write two characters in order, as in \"a\"..\"z\"")),
    }
}

/// What follows a `/`.
fn regex(reader: &mut Reader) -> Result<Expr> {
    let mut after_backslash = false;
    let end = reader.rest.find(|character| {
        let is_escaped = after_backslash;
        after_backslash = character == '\\' && !is_escaped;
        character == '/' && !is_escaped
    });
    let end = end.ok_or_else(|| reader.error("the regex never ends; write a closing `/`"))?;
    let body = &reader.rest[..end];
    reader.rest = &reader.rest[end + 1..];
    let text = format!("(?{}:{body})", reader.take_while(|flag| "imsux".contains(flag)));
    terminal(&text, &reader.rules.budget).map_err(|error| reader.error(error))
}
