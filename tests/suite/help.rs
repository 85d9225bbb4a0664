//! `--help` and shell completions.

use std::process::Command;

use anyhow::{Context, Result};

use crate::support::binary::Folder;

tests![every_command_has_examples_that_parse, bash_completes_commands_and_options, every_shell_gets_a_script];

fn every_command_has_examples_that_parse() -> Result<()> {
    let folder = Folder::new()?;
    let overview = folder.run(["--help"])?.exits_with(0).stdout;
    let listed = overview.split_once("Commands:\n").context("a list")?.1.lines().take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help");
    let mut pages = vec![overview.clone()];
    for command in commands {
        pages.push(folder.run([command, "--help"])?.exits_with(0).stdout);
    }
    assert!(pages.len() > 10);
    for page in pages {
        for example in page.split_once("Examples:\n").with_context(|| format!("no examples in:\n{page}"))?.1.lines() {
            // Between quotes, spaces do not part words. Options are parsed in order, so --help stops after the others.
            let parts = example.split(['<', '>']).next().unwrap_or_default().split('"').enumerate();
            let words = parts
                .flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
            let last = (!example.contains("trieage help")).then_some("--help");
            folder.run(words.skip_while(|&word| word != "trieage").skip(1).chain(last))?.exits_with(0);
        }
    }
    Ok(())
}

fn bash_completes_commands_and_options() -> Result<()> {
    let folder = Folder::new()?;
    let script = folder.write("script", folder.run(["completions", "bash"])?.exits_with(0).stdout)?;
    let complete = r#"source "$0"; COMP_WORDS=(trieage "$@"); COMP_CWORD=$#; _trieage trieage "${@: -1}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, want) in
        [(&["cla"][..], "classify\n"), (&["classify", "--res"], "--resume\n"), (&["fit", "--format", "x"], "xlsx\n")]
    {
        let offered = Command::new("bash").args(["-c", complete]).arg(&script).args(typed).output()?;
        assert_eq!(String::from_utf8(offered.stdout)?, want);
    }
    Ok(())
}

fn every_shell_gets_a_script() -> Result<()> {
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert!(Folder::new()?.run(["completions", shell])?.exits_with(0).stdout.contains("label-column"));
    }
    Ok(())
}
