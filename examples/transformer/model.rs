//! The model's shape, and its seeded random weights.

use half::f16;
use ze_safe::Result;

pub const VOCABULARY: usize = 256;
pub const LAYERS: usize = 16;
pub const HEADS: usize = 4;
pub const HEAD_SIZE: usize = 8;
pub const WIDTH: usize = HEADS * HEAD_SIZE;
pub const HIDDEN: usize = 2 * WIDTH;
/// The maximum number of tokens in a sequence.
pub const CONTEXT: usize = 24;

/// A Llama-style decoder. `T` is a tensor, on the host or on the device.
pub struct Weights<T> {
    pub embedding: T,
    pub layers: Vec<Layer<T>>,
    pub final_norm: T,
    pub output: T,
}

pub struct Layer<T> {
    pub attention_norm: T,
    pub query: T,
    pub key: T,
    pub value: T,
    pub attention_output: T,
    pub feed_forward_norm: T,
    pub gate: T,
    pub up: T,
    pub down: T,
}

impl<T> Weights<T> {
    /// Builds the weights by calling `load` once for each tensor.
    pub fn load(mut load: impl FnMut(TensorSource) -> Result<T>) -> Result<Self> {
        let mut seeds = fastrand::Rng::with_seed(7);
        let mut tensor = |shape| {
            let (len, mean, spread) = match shape {
                Shape::Gain => (WIDTH, 1.0, 0.2),
                Shape::Embedding => (VOCABULARY * WIDTH, 0.0, 8.0),
                Shape::Matrix(rows, columns) => {
                    (rows * columns, 0.0, (3.0 / columns as f32).sqrt())
                }
            };
            load(TensorSource {
                len,
                seed: seeds.u64(..),
                mean,
                spread,
            })
        };
        let layer = |_| {
            Ok(Layer {
                attention_norm: tensor(Shape::Gain)?,
                query: tensor(Shape::Matrix(WIDTH, WIDTH))?,
                key: tensor(Shape::Matrix(WIDTH, WIDTH))?,
                value: tensor(Shape::Matrix(WIDTH, WIDTH))?,
                attention_output: tensor(Shape::Matrix(WIDTH, WIDTH))?,
                feed_forward_norm: tensor(Shape::Gain)?,
                gate: tensor(Shape::Matrix(HIDDEN, WIDTH))?,
                up: tensor(Shape::Matrix(HIDDEN, WIDTH))?,
                down: tensor(Shape::Matrix(WIDTH, HIDDEN))?,
            })
        };
        Ok(Self {
            layers: (0..LAYERS).map(layer).collect::<Result<_>>()?,
            embedding: tensor(Shape::Embedding)?,
            final_norm: tensor(Shape::Gain)?,
            output: tensor(Shape::Matrix(VOCABULARY, WIDTH))?,
        })
    }
}

enum Shape {
    Gain,
    Embedding,
    Matrix(usize, usize),
}

/// Generates a tensor's elements. Like a file of weights, it can be read any number of times.
#[derive(Clone, Copy)]
pub struct TensorSource {
    pub len: usize,
    seed: u64,
    mean: f32,
    spread: f32,
}

impl TensorSource {
    pub fn elements(self) -> impl Iterator<Item = f16> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        (0..self.len)
            .map(move |_| f16::from_f32(self.mean + self.spread * (2.0 * random.f32() - 1.0)))
    }
}
