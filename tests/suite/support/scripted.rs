//! A checkpoint whose logits a test chooses. Its layers add nothing, so the scores depend only on the last token.

use anyhow::{Context, Result};
use safetensors::Dtype;
use serde_json::json;
use trieage::model::{Tokenizer, open_tokenizer};

use super::models::{ModelCopy, StoredTensor, fixture};

const BASE: &str = "tiny-qwen2";
const HIDDEN: usize = 128;
pub const HEAD_ROWS: usize = 613;

/// Scores for some tokens; all others score 0.
pub type Scores<'a> = &'a [(u32, f32)];

pub fn tokenizer() -> Result<Tokenizer> {
    Ok(open_tokenizer(&fixture(BASE), &|_| {})?.1)
}

/// The id of a text that is one token.
pub fn token(text: &str) -> Result<u32> {
    let tokenizer = tokenizer()?;
    (0..HEAD_ROWS as u32).find(|&id| tokenizer.bytes(id) == Some(text.as_bytes())).context("no such token")
}

/// `after` gives the scores that follow each of some tokens, and `otherwise` those that follow any other.
pub fn model(otherwise: Scores, after: &[(u32, Scores)]) -> Result<ModelCopy> {
    // Each case has a dimension of its own. RMSNorm turns a 1 there into √HIDDEN, which the gains take back.
    let (mut embedding, mut head) = (vec![0.0; HEAD_ROWS * HIDDEN], vec![0.0; HEAD_ROWS * HIDDEN]);
    for id in 0..HEAD_ROWS {
        let case = after.iter().position(|(last, _)| *last as usize == id).map_or(0, |index| index + 1);
        embedding[id * HIDDEN + case] = 1.0;
    }
    for (case, scores) in [otherwise].into_iter().chain(after.iter().map(|(_, scores)| *scores)).enumerate() {
        scores.iter().for_each(|&(id, score)| head[id as usize * HIDDEN + case] = score);
    }

    let copy = ModelCopy::of(BASE)?;
    copy.edit_json("config.json", |config| config["tie_word_embeddings"] = json!(false))?;
    copy.edit_tensors(|tensors| {
        let silent = |name: &str| name.ends_with("o_proj.weight") || name.ends_with("down_proj.weight");
        tensors.iter_mut().filter(|tensor| silent(&tensor.name)).for_each(|tensor| tensor.bytes.fill(0));
        let gains = vec![(HIDDEN as f32).sqrt().recip(); HIDDEN];
        for (name, shape, values) in [
            ("model.embed_tokens.weight", vec![HEAD_ROWS, HIDDEN], embedding),
            ("lm_head.weight", vec![HEAD_ROWS, HIDDEN], head),
            ("model.norm.weight", vec![HIDDEN], gains),
        ] {
            tensors.retain(|tensor| tensor.name != name);
            let bytes = bytemuck::cast_slice(&values).to_vec();
            tensors.push(StoredTensor { name: name.into(), dtype: Dtype::F32, shape, bytes });
        }
    })?;
    Ok(copy)
}

/// A model that, left free, writes `tokens` (none twice) and then stops.
pub fn writing(tokens: &[u32]) -> Result<ModelCopy> {
    let next: Vec<_> = tokens.iter().chain(&tokenizer()?.stop_ids()[..1]).map(|&id| [(id, 9.0)]).collect();
    model(&next[0], &tokens.iter().zip(&next[1..]).map(|(&last, next)| (last, &next[..])).collect::<Vec<_>>())
}

/// A model that writes `text` byte by byte.
pub fn spelling(text: &str) -> Result<ModelCopy> {
    let tokenizer = tokenizer()?;
    let id_of = |byte| (0..256).find(|&id| tokenizer.bytes(id) == Some(&[byte])).context("every byte is a token");
    writing(&text.bytes().map(id_of).collect::<Result<Vec<_>>>()?)
}
