//! The built-in task with a trained model, on tickets that are in neither of its files.

use anyhow::Result;
use serde_json::json;

use super::number;
use crate::support::binary::Folder;
use crate::support::models::smollm2_135m;

tests!(the_built_in_task_is_right_out_of_the_box_and_doubts_strange_text);

fn the_built_in_task_is_right_out_of_the_box_and_doubts_strange_text() -> Result<()> {
    let (folder, model) = (Folder::new()?, smollm2_135m()?);
    let classify =
        |text| folder.run(["classify", "--text", text, "--model", model, "--device", "cpu"])?.exits_with(0).json();
    let result = classify("My P02 device will not start. This is urgent.")?;
    assert_eq!(result["output"], json!({"category": "technical", "priority": "high", "product": "P02"}));
    for text in ["Whisk the eggs with the sugar until they are pale.", "def square(x): return x ** 2", "asdf qwer 1234"]
    {
        let strange = classify(text)?;
        assert!(
            strange["action"] == "review" && number(&strange["confidence"]) < number(&result["confidence"]) / 2.0,
            "{strange}"
        );
    }
    Ok(())
}
