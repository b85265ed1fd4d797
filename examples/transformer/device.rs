//! The decoder on the device.

use half::f16;
use ze_safe::typed::Local;
use ze_safe::{Buffer, Context, Grid, Result, Stream};

use crate::model::{CONTEXT, HEAD_SIZE, HEADS, LAYERS, Layer, WIDTH, Weights};

ze_macros::include_kernels!("../../kernels/examples/transformer.spv");

/// The kernels and weights. A recovery restores both.
pub struct Decoder {
    stream: Stream,
    kernels: TransformerKernels,
    weights: Weights<Buffer<f16>>,
}

/// The keys and values of one sequence, as `[layer][position][WIDTH]`. They are lost if the worker
/// crashes.
pub struct Cache {
    keys: Buffer<f32>,
    values: Buffer<f32>,
    /// The number of tokens in the cache.
    pub len: usize,
    /// How often the worker had been restarted when the cache was made.
    pub restarts: u64,
}

impl Decoder {
    pub fn load(context: &Context) -> Result<Self> {
        let stream = context.stream()?;
        // A recovery calls the closures passed to `write_with` again, so the host needn't keep a
        // copy of the weights.
        let weights = Weights::load(|source| {
            let tensor = context.unzeroed_device_buffer(source.len)?;
            stream.write_with(&tensor, move |first, piece| {
                piece
                    .iter_mut()
                    .zip(source.elements().skip(first))
                    .for_each(|(to, from)| *to = from);
                Ok(())
            })?;
            Ok(tensor)
        })?;
        Ok(Self {
            kernels: TransformerKernels::load(context)?,
            stream,
            weights,
        })
    }

    pub fn cache(&self) -> Result<Cache> {
        let allocate = || {
            self.stream
                .context()
                .device_buffer(LAYERS * CONTEXT * WIDTH)
        };
        Ok(Cache {
            keys: allocate()?,
            values: allocate()?,
            len: 0,
            restarts: self.stream.context().device().runtime().restarts(),
        })
    }

    /// Adds a token to the sequence, and returns the logits for the next token. Only the final
    /// download waits for the device.
    pub fn step(&self, cache: &mut Cache, token: u8) -> Result<Vec<f32>> {
        let Self {
            stream,
            kernels,
            weights,
        } = self;
        let x = self.scratch(WIDTH)?;
        let row = usize::from(token) * WIDTH;
        kernels.embed(
            stream,
            WIDTH,
            &weights.embedding.slice(row..row + WIDTH)?,
            &x,
        )?;

        for (index, layer) in weights.layers.iter().enumerate() {
            let start = index * CONTEXT * WIDTH;
            let so_far = start..start + (cache.len + 1) * WIDTH;
            let (keys, values) = (
                cache.keys.slice(so_far.clone())?,
                cache.values.slice(so_far)?,
            );
            kernels.add(stream, WIDTH, &self.attend(layer, &x, &keys, &values)?, &x)?;
            kernels.add(stream, WIDTH, &self.feed_forward(layer, &x)?, &x)?;
        }
        cache.len += 1;
        stream.download(&self.project(&weights.output, &self.normalise(&weights.final_norm, &x)?)?)
    }

    /// `keys` and `values` are views into the cache, whose last rows are for this token.
    fn attend(
        &self,
        layer: &Layer<Buffer<f16>>,
        x: &Buffer<f32>,
        keys: &Buffer<f32>,
        values: &Buffer<f32>,
    ) -> Result<Buffer<f32>> {
        let Self {
            stream, kernels, ..
        } = self;
        let positions = keys.len() / WIDTH;
        let last_row = keys.len() - WIDTH..;
        let (key, value) = (keys.slice(last_row.clone())?, values.slice(last_row)?);

        let x = self.normalise(&layer.attention_norm, x)?;
        let query = self.project(&layer.query, &x)?;
        kernels.project(stream, WIDTH, &layer.key, &x, WIDTH as u32, &key)?;
        kernels.project(stream, WIDTH, &layer.value, &x, WIDTH as u32, &value)?;
        for vector in [&query, &key] {
            kernels.rotate_pairs(stream, [HEAD_SIZE / 2, HEADS], positions as u32 - 1, vector)?;
        }

        let (scores, blend) = (self.scratch(HEADS * positions)?, self.scratch(WIDTH)?);
        kernels.score(
            stream,
            [positions, HEADS],
            &query,
            keys,
            HEAD_SIZE as u32,
            &scores,
        )?;
        kernels.softmax(stream, HEADS, positions as u32, &scores)?;
        kernels.blend(
            stream,
            [HEAD_SIZE, HEADS],
            &scores,
            values,
            positions as u32,
            &blend,
        )?;
        self.project(&layer.attention_output, &blend)
    }

    fn feed_forward(&self, layer: &Layer<Buffer<f16>>, x: &Buffer<f32>) -> Result<Buffer<f32>> {
        let x = self.normalise(&layer.feed_forward_norm, x)?;
        let (gate, hidden) = (self.project(&layer.gate, &x)?, self.project(&layer.up, &x)?);
        self.kernels
            .swiglu(&self.stream, hidden.len(), &gate, &hidden)?;
        self.project(&layer.down, &hidden)
    }

    fn normalise(&self, gain: &Buffer<f16>, x: &Buffer<f32>) -> Result<Buffer<f32>> {
        let (out, one_group) = (self.scratch(WIDTH)?, Grid::groups([1], [WIDTH]));
        self.kernels.rms_norm(
            &self.stream,
            one_group,
            gain,
            x,
            Local::<f32>::new(WIDTH),
            &out,
        )?;
        Ok(out)
    }

    fn project(&self, matrix: &Buffer<f16>, x: &Buffer<f32>) -> Result<Buffer<f32>> {
        let out = self.scratch(matrix.len() / x.len())?;
        self.kernels
            .project(&self.stream, out.len(), matrix, x, x.len() as u32, &out)?;
        Ok(out)
    }

    /// A buffer for one result. It comes from the pool, and can be dropped while kernels still use it.
    fn scratch(&self, len: usize) -> Result<Buffer<f32>> {
        self.stream.context().unzeroed_device_buffer(len)
    }
}
