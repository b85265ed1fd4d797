//! The same decoder in plain Rust.

use std::iter::zip;

use ze_safe::Result;

use crate::model::{HEAD_SIZE, LAYERS, Layer, WIDTH, Weights};

/// The weights, and the keys and values of one sequence.
pub struct Decoder {
    weights: Weights<Vec<f32>>,
    caches: [Cache; LAYERS],
}

/// One layer's key and value at each position.
type Cache = Vec<(Vec<f32>, Vec<f32>)>;

impl Decoder {
    pub fn load() -> Result<Self> {
        let weights = Weights::load(|source| Ok(source.elements().map(f32::from).collect()))?;
        Ok(Self {
            weights,
            caches: Default::default(),
        })
    }

    /// Adds a token to the sequence, and returns the logits of the next.
    pub fn step(&mut self, token: u8) -> Vec<f32> {
        let mut x = self.weights.embedding[usize::from(token) * WIDTH..][..WIDTH].to_vec();
        for (layer, cache) in zip(&self.weights.layers, &mut self.caches) {
            x = add(&x, &attend(layer, &x, cache));
            x = add(&x, &feed_forward(layer, &x));
        }
        project(
            &self.weights.output,
            &normalise(&self.weights.final_norm, &x),
        )
    }
}

fn attend(layer: &Layer<Vec<f32>>, x: &[f32], cache: &mut Cache) -> Vec<f32> {
    let x = normalise(&layer.attention_norm, x);
    let query = rotate(project(&layer.query, &x), cache.len());
    cache.push((
        rotate(project(&layer.key, &x), cache.len()),
        project(&layer.value, &x),
    ));

    let mut blend = Vec::new();
    for start in (0..WIDTH).step_by(HEAD_SIZE) {
        let head = || start..start + HEAD_SIZE;
        let score = |key: &[f32]| dot(&query[head()], &key[head()]) / (HEAD_SIZE as f32).sqrt();
        let weights = softmax(cache.iter().map(|(key, _)| score(key)).collect());
        blend.extend(head().map(|i| {
            zip(&weights, &*cache)
                .map(|(weight, (_, value))| weight * value[i])
                .sum::<f32>()
        }));
    }
    project(&layer.attention_output, &blend)
}

fn feed_forward(layer: &Layer<Vec<f32>>, x: &[f32]) -> Vec<f32> {
    let x = normalise(&layer.feed_forward_norm, x);
    let hidden = zip(project(&layer.gate, &x), project(&layer.up, &x));
    project(
        &layer.down,
        &Vec::from_iter(hidden.map(|(gate, up)| up * gate / (1.0 + (-gate).exp()))),
    )
}

fn rotate(mut x: Vec<f32>, position: usize) -> Vec<f32> {
    let pairs = HEAD_SIZE / 2;
    for (index, [a, b]) in x.as_chunks_mut().0.iter_mut().enumerate() {
        let angle = position as f32 * 10000f32.powf(-((index % pairs) as f32) / pairs as f32);
        let (sin, cos) = angle.sin_cos();
        (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
    }
    x
}

fn softmax(scores: Vec<f32>) -> Vec<f32> {
    let max = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let powers = scores.iter().map(|score| (score - max).exp());
    let sum: f32 = powers.clone().sum();
    powers.map(|power| power / sum).collect()
}

fn normalise(gain: &[f32], x: &[f32]) -> Vec<f32> {
    let rms = (dot(x, x) / x.len() as f32 + 1e-5).sqrt();
    zip(gain, x).map(|(gain, x)| x / rms * gain).collect()
}

fn project(matrix: &[f32], x: &[f32]) -> Vec<f32> {
    matrix.chunks(x.len()).map(|row| dot(row, x)).collect()
}

fn add(a: &[f32], b: &[f32]) -> Vec<f32> {
    zip(a, b).map(|(a, b)| a + b).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    zip(a, b).map(|(a, b)| a * b).sum()
}
