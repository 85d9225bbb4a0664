use anyhow::Result;
use serde_json::json;
use trieage::records::{Action, FinishReason, Problem};
use trieage::task::{Gate, Reply, Task, Verdict};

tests![
    accepts_a_valid_finished_answer,
    the_first_failure_names_the_problem,
    anything_but_strict_json_is_malformed,
    a_schema_problem_names_the_field,
    a_schema_cannot_refer_to_a_file,
];

const VALID: &str = r#"{"category":"billing","priority":"low","product":"P01"}"#;

fn judge(reply: &Reply) -> Result<Verdict> {
    Ok(Gate::new(&Task::load("tickets")?.schema)?.judge_form(reply))
}

fn accepts_a_valid_finished_answer() -> Result<()> {
    let spaced = "\n{ \"product\": \"P01\", \"priority\": \"low\", \"category\": \"billing\" }\n";
    let output = Some(serde_json::from_str(VALID)?);
    let accepted = Verdict { output, problem: None, action: Action::Accept, message: None };
    assert_eq!(judge(&Reply::new(spaced, FinishReason::Stop))?, accepted);
    Ok(())
}

fn the_first_failure_names_the_problem() -> Result<()> {
    let refused = Reply { refusal: Some("no".into()), ..Reply::new("", FinishReason::Length) };
    let cases = [
        (Reply { error: Some("lost".into()), ..refused.clone() }, Problem::Error, Action::Fail),
        (Reply::new(VALID, FinishReason::Error), Problem::Error, Action::Fail),
        (refused, Problem::Refusal, Action::Review),
        (Reply::new("", FinishReason::Length), Problem::Truncated, Action::Fail),
        (Reply::new(VALID, FinishReason::Length), Problem::Truncated, Action::Fail),
        (Reply::new("", FinishReason::ContentFilter), Problem::Filtered, Action::Review),
        (Reply::new(" \n", FinishReason::Stop), Problem::Empty, Action::Retry),
        (Reply::new("{", FinishReason::Stop), Problem::MalformedJson, Action::Fail),
        (Reply::new("{}", FinishReason::Stop), Problem::Schema, Action::Retry),
    ];
    for (reply, problem, action) in cases {
        let verdict = judge(&reply)?;
        assert_eq!((verdict.problem, verdict.action, verdict.output), (Some(problem), action, None), "{reply:?}");
        assert!(verdict.message.is_some());
    }
    Ok(())
}

fn anything_but_strict_json_is_malformed() -> Result<()> {
    let texts = [
        format!("```json\n{VALID}\n```"),
        format!("Here it is: {VALID}"),
        format!("{VALID} Done."),
        format!("{VALID}{VALID}"),
        format!("\u{feff}{VALID}"),
        VALID.replace('}', ""),
        VALID.replace('}', ",}"),
        VALID.replace('"', "'"),
        VALID.replace('}', r#","product":"P01"}"#),
        VALID.replace('}', r#","\u0070roduct":"P01"}"#),
        VALID.replace(r#""P01""#, r#"[{"a":{"b":1,"b":1}}]"#),
        VALID.replace(r#""P01""#, "NaN"),
        VALID.replace(r#""P01""#, "-Infinity"),
        "[".repeat(100_000),
    ];
    let gate = Gate::new(&json!({}))?;
    for text in texts {
        assert_eq!(
            gate.judge_form(&Reply::new(&text, FinishReason::Stop)).problem,
            Some(Problem::MalformedJson),
            "{text}"
        );
    }
    Ok(())
}

fn a_schema_problem_names_the_field() -> Result<()> {
    let cases = [
        (VALID.replace("P01", "P09"), "product"),
        (VALID.replace(r#""low""#, "1"), "priority"),
        (VALID.replace(r#""priority":"low","#, ""), "priority"),
        (VALID.replace('}', r#","mood":"calm"}"#), "mood"),
        (VALID.replace("billing", &"x".repeat(5000)), "category"),
    ];
    for (text, field) in cases {
        let verdict = judge(&Reply::new(text, FinishReason::Stop))?;
        let message = verdict.message.unwrap_or_default();
        assert!(
            verdict.problem == Some(Problem::Schema) && message.contains(field) && message.len() < 400,
            "{message}"
        );
    }
    Ok(())
}

fn a_schema_cannot_refer_to_a_file() -> Result<()> {
    let folder = crate::support::binary::Folder::new()?;
    let other = folder.write("other.json", "{}")?;
    assert!(Gate::new(&json!({"$ref": format!("file://{}", other.display())})).is_err());
    Ok(())
}
