//! The examples that end each command's `--help`.

use clap::Command;

const OVERVIEW: &[&str] = &[
    r#"classify --text "My P02 device will not start. This is urgent.""#,
    "fit labelled.csv --label-column Category -o queue.head",
    "classify export.csv --head queue.head -o answers.csv",
    "help classify",
];

const EXAMPLES: &[(&str, &[&str])] = &[
    (
        "classify",
        &[
            r#"classify --text "My P02 device will not start. This is urgent.""#,
            "classify export.xlsx --head queue.head -o answers.csv",
            "classify export.xlsx --head queue.head -o answers.csv --resume",
            "classify threads.csv --task tickets --text-column Body --shorten-to 512",
            "classify - --schema schema.json < tickets.jsonl",
        ],
    ),
    (
        "fit",
        &[
            "fit labelled.csv --label-column Category --label-column Priority -o queue.head",
            r#"fit labelled.xlsx --task task.json --label-column "queue=Assigned group" -o queue.head"#,
        ],
    ),
    (
        "evaluate",
        &[
            "evaluate answers.csv --labels export.csv --head queue.head",
            "evaluate ours.jsonl theirs.jsonl --labels labelled.jsonl --schema schema.json --json",
        ],
    ),
    (
        "experiment",
        &["experiment --model HuggingFaceTB/SmolLM2-360M-Instruct", "experiment --task task.json --out runs/first"],
    ),
    ("profile", &["profile", "profile --shape qwen2.5-0.5b --json"]),
    (
        "generate",
        &[r#"generate --text "Name a colour.""#, r#"generate --text "My parcel is late." --schema schema.json"#],
    ),
    ("inspect", &["inspect --schema schema.json", r#"inspect --text "I was charged twice.""#]),
    ("check", &["check --schema schema.json texts.jsonl"]),
    ("serve", &["serve --head queue.head", "serve --task tickets --port 9000"]),
    ("task", &["task tickets my-task"]),
    ("fetch", &["fetch --model HuggingFaceTB/SmolLM2-360M-Instruct"]),
    ("doctor", &["doctor", "doctor --device cuda --model HuggingFaceTB/SmolLM2-360M-Instruct"]),
    (
        "completions",
        &[
            "completions bash > ~/.local/share/bash-completion/completions/trieage",
            "completions fish > ~/.config/fish/completions/trieage.fish",
        ],
    ),
];

pub fn with_examples(program: Command) -> Command {
    let add = |command: Command, examples: &[&str]| {
        let lines: String = examples.iter().map(|example| format!("\n  trieage {example}")).collect();
        let heading = *command.get_styles().get_header();
        command.after_help(format!("{heading}Examples:{heading:#}{lines}"))
    };
    add(program, OVERVIEW).mut_subcommands(|command| {
        match EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) {
            Some((_, examples)) => add(command, examples),
            None => command,
        }
    })
}
