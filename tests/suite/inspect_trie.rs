//! What `trieage inspect` draws and measures.

use anyhow::Result;
use serde_json::{Value, json};
use trieage::model::open_tokenizer;

use crate::support::binary::Folder;
use crate::support::models::{fixture, smollm2_135m};

tests![
    draws_each_token_of_the_built_in_task_and_what_is_shared_once,
    counts_the_branches_that_it_leaves_out,
    escapes_what_a_terminal_would_obey,
    names_the_path_and_measures_it,
    walks_a_given_answer,
    counts_the_choices_that_the_mask_changed,
];

fn drawing_of(values: Value, model: &str) -> Result<String> {
    let folder = Folder::new()?;
    folder.write("schema.json", json!({"properties": {"a": {"enum": values}}}).to_string())?;
    Ok(folder.run(["inspect", "--schema", "schema.json", "--model", model])?.exits_with(0).stdout)
}

fn draws_each_token_of_the_built_in_task_and_what_is_shared_once() -> Result<()> {
    let model = smollm2_135m()?;
    let run = Folder::new()?.run(["inspect", "--model", model])?.exits_with(0);
    assert!(run.stderr.contains("built-in task"), "{}", run.stderr);
    let (drawing, (_, tokenizer)) = (run.stdout, open_tokenizer(model, &|_| {})?);
    for token in tokenizer.encode(r#"{"category":"delivery","priority":"high","product":"P02"}"#)? {
        let label = format!("`{}` {token} ", String::from_utf8(tokenizer.decode(&[token]))?);
        assert!(drawing.contains(&label), "no {label} in\n{drawing}");
    }
    assert_eq!((drawing.matches("`product`").count(), drawing.matches("`high`").count()), (1, 1), "{drawing}");
    // Category, priority, P or unknown, and the last digit: four masks of 49,152 bits.
    assert_eq!(drawing.matches("fork of").count(), 4, "{drawing}");
    for fact in ["forced `{\"`", "48 whole answers", "4 are forks", "24576 bytes"] {
        assert!(drawing.contains(fact), "no {fact} in\n{drawing}");
    }
    Ok(())
}

fn counts_the_branches_that_it_leaves_out() -> Result<()> {
    let drawing = drawing_of(('a'..='z').map(String::from).collect(), smollm2_135m()?)?;
    assert!(drawing.contains("fork of 26") && drawing.contains("… 14 more"), "{drawing}");
    Ok(())
}

fn escapes_what_a_terminal_would_obey() -> Result<()> {
    let drawing = drawing_of(json!(["\u{7f}", "\u{9b}2J", "\u{202e}", "`"]), &fixture("tiny-llama"))?;
    assert!(drawing.chars().all(|c| c == '\n' || !c.is_control() && c != '\u{202e}'), "{drawing:?}");
    assert!([r"`\u{7f}`", r"`\x9b`", r"\`"].iter().all(|label| drawing.contains(label)), "{drawing}");
    Ok(())
}

fn assert_shows(output: &str, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "no {part:?} in\n{output}");
    }
}

fn names_the_path_and_measures_it() -> Result<()> {
    let (folder, model) = (Folder::new()?, fixture("tiny-qwen2"));
    folder.write("sums", "root ::= [0-9] | \"(\" root \"+\" root \")\"")?;
    for (option, value, path) in
        [("--task", "tickets", "trie"), ("--task", "analysis", "general"), ("--grammar", "sums", "general")]
    {
        let output = folder.run(["inspect", option, value, "--model", &model])?.exits_with(0).stdout;
        assert_shows(&output, &[&format!("path:        {path}"), "compile:", "µs at the median", "of the vocabulary"]);
    }
    folder.run(["inspect", "--regex", "a", "--task", "tickets"])?.exits_with(2);
    Ok(())
}

fn walks_a_given_answer() -> Result<()> {
    let (folder, model) = (Folder::new()?, fixture("tiny-qwen2"));
    let walk = |answer| folder.run(["inspect", "--regex", "#[0-4]", "--answer", answer, "--model", &model]);
    // Five of the head's 613 rows.
    assert_shows(&walk("#3")?.exits_with(0).stdout, &["forced  `#`", "5 allowed   0.8157%  `3`"]);
    assert_shows(&walk("#5")?.exits_with(3).stdout, &["none of them fits"]);
    Ok(())
}

fn counts_the_choices_that_the_mask_changed() -> Result<()> {
    let (_, tokenizer) = open_tokenizer(&fixture("tiny-qwen2"), &|_| {})?;
    let model = crate::support::scripted::model(&[(tokenizer.encode("7")?[0], 9.0)], &[])?;
    let run = Folder::new()?.run(["inspect", "--regex", "[0-4][5-9]", "--text", "a", "--model", model.model()])?;
    assert_shows(&run.exits_with(0).stdout, &["wanted `7`", "answer: 07", "1 of 2 choices (50.0%)"]);
    Ok(())
}
