//! The BERT encoder of `all-MiniLM-L6-v2`, with the mean pooling of sentence-transformers.

use std::path::Path;

use anyhow::{Context, Result};
use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig};
use burn::nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig};
use burn::prelude::*;
use burn::store::{ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};
use tokenizers::Encoding;

/// The length of a sentence's embedding.
pub const WIDTH: usize = 384;
pub const LAYERS: usize = 6;
const EPSILON: f64 = 1e-12;

/// Patterns of the file's names for the weights, each with the names that they have here.
const NAMES: [(&str, &str); 9] = [
    (r"^embeddings\.LayerNorm", "norm"),
    (r"^embeddings\.(\w+)_embeddings", "${1}s"),
    (r"^encoder\.layer\.", "encoder.layers."),
    (r"attention\.self", "mha"),
    (r"attention\.output\.dense", "mha.output"),
    (r"attention\.output\.LayerNorm", "norm_1"),
    (r"intermediate\.dense", "pwff.linear_inner"),
    (r"output\.dense", "pwff.linear_outer"),
    (r"output\.LayerNorm", "norm_2"),
];

#[derive(Module, Debug)]
pub struct MiniLm {
    words: Embedding,
    positions: Embedding,
    token_types: Embedding,
    norm: LayerNorm,
    encoder: TransformerEncoder,
}

impl MiniLm {
    pub fn load(weights: &Path, device: &Device) -> Result<Self> {
        let encoder = TransformerEncoderConfig::new(WIDTH, 1536, 12, LAYERS);
        let mut model = Self {
            words: EmbeddingConfig::new(30522, WIDTH).init(device),
            positions: EmbeddingConfig::new(512, WIDTH).init(device),
            token_types: EmbeddingConfig::new(2, WIDTH).init(device),
            norm: LayerNormConfig::new(WIDTH)
                .with_epsilon(EPSILON)
                .init(device),
            encoder: encoder.with_layer_norm_eps(EPSILON).init(device),
        };
        let mut store =
            SafetensorsStore::from_file(weights).with_from_adapter(PyTorchToBurnAdapter);
        for (pattern, name) in NAMES {
            store = store.with_key_remapping(pattern, name);
        }
        let loaded = model.load_from(&mut store);
        loaded.with_context(|| format!("cannot load {}", weights.display()))?;
        Ok(model)
    }

    /// Returns a vector of length 1 for each sentence. All have to be padded to as many tokens.
    ///
    /// This calls `after_layer` with the index of each layer whose work it has queued.
    pub fn embed(
        &self,
        sentences: &[Encoding],
        device: &Device,
        mut after_layer: impl FnMut(usize) -> Result<()>,
    ) -> Result<Vec<f32>> {
        let shape = [sentences.len(), sentences[0].len()];
        let upload =
            |values: Vec<u32>| Tensor::<2, Int>::from_data(TensorData::new(values, shape), device);
        let field = |get: fn(&Encoding) -> &[u32]| {
            upload(sentences.iter().flat_map(get).copied().collect())
        };
        let positions = upload(sentences.iter().flat_map(|_| 0..shape[1] as u32).collect());
        let is_token = field(Encoding::get_attention_mask);

        let tokens = self.words.forward(field(Encoding::get_ids))
            + self.positions.forward(positions)
            + self.token_types.forward(field(Encoding::get_type_ids));
        let mut tokens = self.norm.forward(tokens);
        let is_padding = is_token.clone().equal_elem(0);
        for (index, layer) in self.encoder.layers.iter().enumerate() {
            tokens = layer.forward(tokens, Some(is_padding.clone()), None);
            after_layer(index)?;
        }

        // The sum points the same way as the mean.
        let sums: Tensor<2> = (tokens * is_token.float().unsqueeze_dim(2))
            .sum_dim(1)
            .squeeze_dim(1);
        let embeddings = sums.clone() / sums.square().sum_dim(1).sqrt();
        // Burn reads the data on first access, so only the `try_` methods survive a crash.
        Ok(embeddings.try_into_data()?.try_to_vec()?)
    }
}
