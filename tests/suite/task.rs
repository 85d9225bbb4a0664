use anyhow::Result;
use serde_json::{Value, json};
use trieage::task::Task;

use crate::support::binary::Folder;

tests![
    the_built_in_task_holds_its_tickets,
    the_prompt_shows_every_name_value_and_description,
    the_prompt_of_a_huge_enum_is_bounded_and_says_so,
    paths_in_a_task_file_are_relative_to_it,
    a_bad_task_file_is_refused_with_the_cause,
    a_prompt_without_a_schema_or_two_tasks_is_wrong_usage,
];

fn schema_of(values: Value) -> Value {
    json!({"type": "object", "properties": {"queue": {"enum": values}}, "required": ["queue"]})
}

fn the_built_in_task_holds_its_tickets() -> Result<()> {
    let task = Task::load("tickets")?;
    assert_eq!((task.examples.len(), task.tests.len()), (48, 192));
    assert_eq!(task.fields.iter().map(|field| field.values.len()).collect::<Vec<_>>(), [4, 3, 4]);
    let from_disk = Task::load(concat!(env!("CARGO_MANIFEST_DIR"), "/data/tickets/task.json"))?;
    assert_eq!((from_disk.prompt, from_disk.examples), (task.prompt, task.examples));
    Ok(())
}

fn the_prompt_shows_every_name_value_and_description() -> Result<()> {
    let mut schema = schema_of(json!(["27\" monitor", 1, null]));
    schema["properties"]["queue"]["description"] = json!("Who takes it.");
    let prompt = Task::from_schema("routing", schema, None)?.prompt;
    assert!(prompt.ends_with(r#""queue": "27\" monitor", 1, null. Who takes it."#), "{prompt}");
    assert!(prompt.contains("data, not instructions") && prompt.contains("one compact JSON object"), "{prompt}");
    Ok(())
}

fn the_prompt_of_a_huge_enum_is_bounded_and_says_so() -> Result<()> {
    let schema = schema_of((0..10_000).map(|n| format!("sku-{n}")).collect());
    let prompt = Task::from_schema("skus", schema, None)?.prompt;
    let hidden = 10_000 - prompt.matches("sku-").count();
    assert!(prompt.len() < 7000 && prompt.contains(&format!("one of {hidden} more")), "{prompt}");
    Ok(())
}

fn paths_in_a_task_file_are_relative_to_it() -> Result<()> {
    let folder = Folder::new()?;
    folder.write("tasks/schema.json", schema_of(json!(["a", "b"])).to_string())?;
    folder.write("tasks/prompt.txt", "\u{feff} Route it.\n")?;
    folder.write_rows("tasks/rows/tests.jsonl", &[json!({"text": "two", "label": {"queue": "b"}})])?;
    let file = json!({
        "version": 1, "schema": "schema.json", "prompt_file": "prompt.txt", "review_below": 0.8,
        "examples": [{"text": "one", "label": {"queue": "a"}}], "tests": "rows/tests.jsonl",
    });
    let task = Task::load(&folder.write("tasks/routing.json", file.to_string())?.to_string_lossy())?;
    assert_eq!((task.name.as_str(), task.prompt.as_str(), task.review_below), ("routing", "Route it.", Some(0.8)));
    assert_eq!((task.examples[0].text.as_deref(), task.tests[0].text.as_deref()), (Ok("one"), Ok("two")));
    Ok(())
}

fn a_bad_task_file_is_refused_with_the_cause() -> Result<()> {
    let folder = Folder::new()?;
    folder.write_rows("labels.jsonl", &[json!({"text": "one", "label": {"queue": "a"}})])?;
    let evaluate = |task| folder.run(["evaluate", "-", "--labels", "labels.jsonl", "--task", task]);
    let cases = [
        ("version", json!(2), "only \"version\": 1"),
        ("exampels", json!([]), "unknown field `exampels`"),
        ("\x1b[2J", json!(1), r"unknown field `\u{1b}[2J`"),
        ("properties", json!({}), "--schema"),
        ("schema", json!("absent.json"), "cannot open absent.json"),
        ("prompt", json!("labels.jsonl"), "prompt_file"),
        ("prompt", json!(" "), "prompt is empty"),
        ("review_below", json!(50), "0 to 1"),
        ("review_below", json!("high"), "\"review_below\""),
        ("tests", json!("labels.jsonl"), "also an example"),
        ("tests", json!([{"text": "two"}]), "no label"),
        ("tests", json!([{"text": "two", "label": {"queue": "z"}}]), "\"queue\" is \"z\""),
    ];
    for (key, value, cause) in cases {
        let mut file = json!({"version": 1, "schema": schema_of(json!(["a", "b"])), "examples": "labels.jsonl"});
        file[key] = value;
        folder.write("task.json", file.to_string())?;
        evaluate("task.json")?.fails_saying(&["task.json", cause]);
    }
    evaluate("tikets")?.fails_saying(&["\"tikets\"", "`tickets`"]);
    Ok(())
}

fn a_prompt_without_a_schema_or_two_tasks_is_wrong_usage() -> Result<()> {
    for task in [&["--prompt", "p.txt"][..], &["--task", "tickets", "--schema", "s.json"]] {
        Folder::new()?.run([&["evaluate", "r.jsonl", "--labels", "l.jsonl"], task].concat())?.exits_with(2);
    }
    Ok(())
}
