//! Ranks sentences against a query, with Burn and `sentence-transformers/all-MiniLM-L6-v2`.
//!
//! The driver is killed midway, and the weights come back from a checkpoint. The embeddings have to
//! match those of Burn's own CPU backend.
//!
//! Usage: `embeddings [--model FOLDER] [QUERY SENTENCE…]`

mod hub;
mod model;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use burn::prelude::*;
use indicatif::ProgressBar;
use tokenizers::{Encoding, PaddingParams, Tokenizer};

use self::model::{LAYERS, MiniLm, WIDTH};

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

/// A query, and sentences that share no word with it. The last is the nearest in meaning.
const DEFAULT_TEXTS: [&str; 4] = [
    "My graphics card crashed",
    "The soup needs more salt",
    "Trains leave every hour",
    "The GPU stopped working",
];
const KILL_IN_LAYER: usize = 2;
const TOLERANCE: f32 = 1e-4;

fn main() -> Result<()> {
    let (folder, mut texts) = arguments()?;
    let is_default = texts.is_empty();
    if is_default {
        texts = DEFAULT_TEXTS.map(String::from).into();
    }
    let device = burn_on_ze::device()?;
    let folder = folder.map_or_else(|| hub::fetch(MODEL, &[TOKENIZER, WEIGHTS]), Ok)?;
    let sentences = tokenize(&folder.join(TOKENIZER), &texts)?;

    let model = MiniLm::load(&folder.join(WEIGHTS), &device)?;
    burn_on_ze::checkpoint(&model)?;
    let embeddings = embed_through_a_crash(&model, &sentences, &device)?;

    let (query, others) = embeddings.split_at(WIDTH);
    let similarity = |other: &[f32]| query.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
    let mut ranking = Vec::from_iter(others.chunks(WIDTH).map(similarity).zip(&texts[1..]));
    ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
    println!("nearest to {:?}:", texts[0]);
    for (similarity, text) in &ranking {
        println!("{similarity:7.3}  {text}");
    }
    ensure!(
        !is_default || ranking[0].1 == DEFAULT_TEXTS[3],
        "the ranking is wrong"
    );

    let cpu = Device::flex();
    let expected =
        MiniLm::load(&folder.join(WEIGHTS), &cpu)?.embed(&sentences, &cpu, |_| Ok(()))?;
    let differences = embeddings.iter().zip(expected).map(|(a, b)| (a - b).abs());
    let worst = differences.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    ensure!(worst < TOLERANCE, "Burn's CPU backend differs by {worst}");
    println!("Burn's CPU backend agrees within {worst:.1e}");
    Ok(())
}

/// Embeds the sentences, and kills the driver while it works on one of the layers.
fn embed_through_a_crash(
    model: &MiniLm,
    sentences: &[Encoding],
    device: &Device,
) -> Result<Vec<f32>> {
    let bar = ProgressBar::new(LAYERS as u64);
    let embed = |kill_in_layer| {
        model.embed(sentences, device, |layer| {
            if kill_in_layer == Some(layer) {
                burn_on_ze::kill_the_driver()?;
            }
            device.sync()?;
            bar.set_position(layer as u64 + 1);
            Ok(())
        })
    };
    let embeddings = embed(Some(KILL_IN_LAYER)).or_else(|error| {
        bar.suspend(|| burn_on_ze::recover_from(error))?;
        bar.reset();
        embed(None)
    })?;
    bar.finish_and_clear();
    ensure!(
        cubecl_ze::runtime()?.restarts() == 1,
        "the driver wasn't killed"
    );
    Ok(embeddings)
}

fn tokenize(file: &Path, texts: &[String]) -> Result<Vec<Encoding>> {
    let explain = |error| anyhow!("cannot tokenize with {}: {error}", file.display());
    let mut tokenizer = Tokenizer::from_file(file).map_err(explain)?;
    // The file pads every sentence to 128 tokens. This pads them to the longest.
    tokenizer.with_padding(Some(PaddingParams::default()));
    tokenizer
        .encode_batch(texts.to_vec(), true)
        .map_err(explain)
}

fn arguments() -> Result<(Option<PathBuf>, Vec<String>)> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let (folder, texts) = match &arguments[..] {
        [flag, folder, texts @ ..] if flag == "--model" => (Some(folder.into()), texts),
        texts => (None, texts),
    };
    ensure!(
        texts.len() != 1 && !texts.iter().any(|text| text.starts_with("--")),
        "usage: embeddings [--model FOLDER] [QUERY SENTENCE…]"
    );
    Ok((folder, texts.to_vec()))
}
