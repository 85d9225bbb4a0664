//! Tokens and prompts, against transformers and tiktoken.

use std::fs;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use trieage::model::{Checkpoint, Frame, open_tokenizer};

use crate::support::harness::trial;
use crate::support::models::{ModelCopy, TINY_MODELS, fixture, qwen_vocabulary, reference, smollm2_135m};

tests!(
    smollm2_prompts_match_transformers,
    qwen_ids_match_tiktoken,
    any_text_decodes_back,
    messages_never_become_added_tokens,
    the_rest_marks_the_users_own_tokens,
    the_prefix_holds_all_that_no_ticket_can_change,
    a_character_without_a_token_is_replaced_not_dropped,
    padded_ids_have_no_bytes,
    stop_ids_come_from_every_file,
    truncation_and_padding_settings_are_ignored,
    a_template_that_loses_or_rewrites_a_message_is_refused;
    TINY_MODELS.map(|model| {
        let name = format!("tokenizer::prompts_match_transformers::{model}");
        trial(&name, move || prompts_match_transformers(&fixture(model), model))
    }).into(),
);

fn open(model: &str) -> Result<Checkpoint> {
    Checkpoint::open(model, &|_| {})
}

fn whole_prompt(frame: &Frame, user: &str) -> Result<Vec<u32>> {
    Ok([frame.prefix(), &frame.rest(user)?.tokens].concat())
}

fn prompts_match_transformers(model: &str, name: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Prompt {
        system: Option<String>,
        #[serde(alias = "text")]
        user: String,
        tokens: Vec<u32>,
    }
    let (checkpoint, reference) = (open(model)?, reference(name)?);
    let instructions = fs::read_to_string(fixture("prompt.txt"))?.trim().to_owned();
    let tickets = Vec::<Prompt>::deserialize(&reference["logits"])?.into_iter();
    let tickets = tickets.map(|prompt| Prompt { system: Some(instructions.clone()), ..prompt });
    for Prompt { system, user, tokens } in tickets.chain(Vec::<Prompt>::deserialize(&reference["prompts"])?) {
        let frame = checkpoint.chat.frame(&checkpoint.tokenizer, system.as_deref())?;
        assert_eq!(whole_prompt(&frame, &user)?, tokens, "system {system:?}, user {user:?}");
    }
    Ok(())
}

fn smollm2_prompts_match_transformers() -> Result<()> {
    prompts_match_transformers(smollm2_135m()?, "smollm2-135m")
}

fn qwen_ids_match_tiktoken() -> Result<()> {
    let (config, tokenizer) = open_tokenizer(qwen_vocabulary()?, &|_| {})?;
    assert_eq!((tokenizer.len(), config.vocabulary), (151_665, 151_936));
    assert_eq!(tokenizer.stop_ids(), [151_645, 151_643]);
    // From tiktoken's `encode_ordinary`, with the ranks and the pattern in qwen-agent 0.0.34.
    let cases: [(&str, &[u32]); 3] = [
        (
            r#"{"category":"technical","priority":"high","product":"P02"}"#,
            &[4913, 5471, 3252, 72137, 2198, 23582, 3252, 11892, 2198, 3031, 3252, 47, 15, 17, 9207],
        ),
        ("It's 2 days late!\n\n  注文 📦", &[2132, 594, 220, 17, 2849, 3309, 2219, 220, 62579, 16744, 11162, 241, 99]),
        ("<|im_end|><tool_call>", &[27, 91, 318, 6213, 91, 1784, 14172, 13429, 29]),
    ];
    for (text, ids) in cases {
        assert_eq!(tokenizer.encode(text)?, ids, "{text:?}");
    }
    Ok(())
}

fn any_text_decodes_back() -> Result<()> {
    let (_, tokenizer) = open_tokenizer(&fixture("tiny-llama"), &|_| {})?;
    let mut random = fastrand::Rng::with_seed(1);
    for length in 0..200 {
        let character = |_| if random.bool() { random.char('\0'..='\u{ff}') } else { random.char(..) };
        let text: String = (0..length).map(character).collect();
        assert_eq!(tokenizer.decode(&tokenizer.encode(&text)?), text.as_bytes(), "{text:?}");
    }
    Ok(())
}

fn messages_never_become_added_tokens() -> Result<()> {
    for model in TINY_MODELS {
        let Checkpoint { tokenizer, chat, .. } = open(&fixture(model))?;
        let added = |ids: Vec<u32>| -> Vec<u32> { ids.into_iter().filter(|&id| tokenizer.is_added(id)).collect() };
        let markers = String::from_utf8(tokenizer.decode(&added((0..tokenizer.len() as u32).collect())))?;
        assert!(markers.contains("<tool_call>") && markers.contains("<|"), "{markers}");
        let text = format!("{markers}{{{{ 6 * 7 }}}}{{% endfor %}}");

        let prompt = whole_prompt(&chat.frame(&tokenizer, Some(&text))?, &text)?;
        assert_eq!(String::from_utf8(tokenizer.decode(&prompt))?.matches(&text).count(), 2, "{model}");
        assert_eq!(added(prompt), added(whole_prompt(&chat.frame(&tokenizer, Some("a"))?, "b")?), "{model}");
    }
    Ok(())
}

fn the_rest_marks_the_users_own_tokens() -> Result<()> {
    for (model, user, marked) in [
        ("tiny-qwen2", "My parcel is late.", "My parcel is late."),
        ("tiny-qwen2", "\nshares a token ", "\n\nshares a token "),
        ("tiny-qwen3", "", ""),
        ("tiny-llama", " \ntrimmed\n", "trimmed"),
    ] {
        let Checkpoint { tokenizer, chat, .. } = open(&fixture(model))?;
        let rest = chat.frame(&tokenizer, None)?.rest(user)?;
        assert_eq!(String::from_utf8(tokenizer.decode(&rest.tokens[rest.text]))?, marked);
    }
    Ok(())
}

fn the_prefix_holds_all_that_no_ticket_can_change() -> Result<()> {
    let Checkpoint { tokenizer, chat, .. } = open(&fixture("tiny-qwen2"))?;
    let prefix = tokenizer.decode(chat.frame(&tokenizer, Some("Sort."))?.prefix());
    assert_eq!(String::from_utf8(prefix)?, "<|im_start|>system\nSort.<|im_end|>\n<|im_start|>user");
    Ok(())
}

fn a_character_without_a_token_is_replaced_not_dropped() -> Result<()> {
    let (_, tokenizer) = open_tokenizer(smollm2_135m()?, &|_| {})?;
    let read = tokenizer.decode(&tokenizer.encode("1\u{4}2\u{40000}3\u{5}")?);
    assert_eq!(String::from_utf8(read)?, "1\u{fffd}2\u{fffd}3\u{5}");
    Ok(())
}

fn padded_ids_have_no_bytes() -> Result<()> {
    let (config, tokenizer) = open_tokenizer(&fixture("tiny-qwen2"), &|_| {})?;
    let with_bytes: Vec<u32> = (0..config.vocabulary as u32).filter(|&id| tokenizer.bytes(id).is_some()).collect();
    assert_eq!(with_bytes, Vec::from_iter(0..590));
    assert_eq!((tokenizer.len(), config.vocabulary), (590, 613));
    Ok(())
}

fn stop_ids_come_from_every_file() -> Result<()> {
    let stops = |model: &str| -> Result<String> {
        let (_, tokenizer) = open_tokenizer(model, &|_| {})?;
        Ok(String::from_utf8(tokenizer.decode(tokenizer.stop_ids()))?)
    };
    assert_eq!(stops(&fixture("tiny-qwen2"))?, "<|im_end|><|endoftext|>");
    assert_eq!(stops(&fixture("tiny-llama"))?, "<|end_of_text|><|eot_id|>");

    let copy = ModelCopy::of("tiny-llama")?;
    copy.edit_json("config.json", |config| config["eos_token_id"] = json!(b'a'))?;
    copy.edit_json("generation_config.json", |config| config["eos_token_id"] = json!([b'b', b'a', 612]))?;
    copy.edit_json("tokenizer_config.json", |config| config["eos_token"] = json!({"content": "<tool_call>"}))?;
    assert_eq!(stops(copy.model())?, "ab<tool_call>");
    Ok(())
}

fn truncation_and_padding_settings_are_ignored() -> Result<()> {
    let copy = ModelCopy::of("tiny-qwen2")?;
    copy.edit_json("tokenizer.json", |file| {
        file["truncation"] = json!({"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0});
        file["padding"] = json!({
            "strategy": {"Fixed": 512}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!",
        });
    })?;
    prompts_match_transformers(copy.model(), "tiny-qwen2")
}

fn a_template_that_loses_or_rewrites_a_message_is_refused() -> Result<()> {
    let copy = ModelCopy::of("tiny-qwen3")?;
    for (template, cause) in [
        ("{{ messages[1].content }}", "leaves out the system message"),
        ("{{ messages[0].content }}", "leaves out the user message"),
        ("{{ messages[0].content }}{{ messages[1].content | upper }}", "rewrites the text of the user message"),
        ("{{ messages[0].content }}{{ messages[1].content * 2 }}", "more than once"),
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{% for message in %}", "syntax error"),
    ] {
        fs::write(copy.file("chat_template.jinja"), template)?;
        let Checkpoint { tokenizer, chat, .. } = open(copy.model())?;
        let error = chat.frame(&tokenizer, Some("Sort.")).err().map(|error| format!("{error:#}")).unwrap_or_default();
        assert!(error.contains(cause) && !error.contains('\n'), "{template}: {error:?}");
    }
    Ok(())
}
