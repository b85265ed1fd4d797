//! The forward pass, written once for streams and recorders.

use half::f16;
use ze_safe::typed::Local;
use ze_safe::{Buffer, Enqueue, Grid, Result, Stream};

use crate::model::{CONTEXT, HEAD_SIZE, HEADS, HIDDEN, Layer, VOCABULARY, WIDTH, Weights};

ze_macros::include_kernels!("../../kernels/examples/transformer.spv");

/// The kernels, the weights and the activations. A recovery restores the first two.
pub struct Network {
    kernels: TransformerKernels,
    weights: Weights<Buffer<f16>>,
    /// The residual stream, its normalised copy, and what a block adds to it.
    x: Buffer<f32>,
    normalised: Buffer<f32>,
    change: Buffer<f32>,
    query: Buffer<f32>,
    scores: Buffer<f32>,
    blend: Buffer<f32>,
    gate: Buffer<f32>,
    hidden: Buffer<f32>,
    pub logits: Buffer<f32>,
}

impl Network {
    pub fn load(stream: &Stream) -> Result<Self> {
        let context = stream.context();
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
        // Every token uses the same activations, so that few launches change from one to the next.
        let scratch = |len| {
            let buffer = context.device_buffer(len)?;
            buffer.mark_as_scratch().map(|()| buffer)
        };
        Ok(Self {
            kernels: TransformerKernels::load(context)?,
            weights,
            x: scratch(WIDTH)?,
            normalised: scratch(WIDTH)?,
            change: scratch(WIDTH)?,
            query: scratch(WIDTH)?,
            scores: scratch(HEADS * CONTEXT)?,
            blend: scratch(WIDTH)?,
            gate: scratch(HIDDEN)?,
            hidden: scratch(HIDDEN)?,
            logits: scratch(VOCABULARY)?,
        })
    }

    /// Computes the logits that follow `token`. `cache` has each layer's keys and values, whose last
    /// rows this fills in.
    pub fn forward(
        &self,
        mut on: impl Enqueue,
        token: u8,
        cache: &[[Buffer<f32>; 2]],
    ) -> Result<()> {
        let Self {
            kernels,
            weights,
            x,
            change,
            ..
        } = self;
        let row = usize::from(token) * WIDTH;
        kernels.embed(
            &mut on,
            WIDTH,
            &weights.embedding.slice(row..row + WIDTH)?,
            x,
        )?;
        for (layer, [keys, values]) in weights.layers.iter().zip(cache) {
            self.attend(&mut on, layer, keys, values)?;
            kernels.add(&mut on, WIDTH, change, x)?;
            self.feed_forward(&mut on, layer)?;
            kernels.add(&mut on, WIDTH, change, x)?;
        }
        self.normalise(&mut on, &weights.final_norm)?;
        self.project(&mut on, &weights.output, &self.normalised, &self.logits)
    }

    fn attend(
        &self,
        mut on: impl Enqueue,
        layer: &Layer<Buffer<f16>>,
        keys: &Buffer<f32>,
        values: &Buffer<f32>,
    ) -> Result<()> {
        let Self {
            kernels,
            normalised,
            query,
            scores,
            blend,
            ..
        } = self;
        let positions = keys.len() / WIDTH;
        let (count, last_row) = (positions as u32, keys.len() - WIDTH..);
        let (key, value) = (keys.slice(last_row.clone())?, values.slice(last_row)?);

        self.normalise(&mut on, &layer.attention_norm)?;
        self.project(&mut on, &layer.query, normalised, query)?;
        self.project(&mut on, &layer.key, normalised, &key)?;
        self.project(&mut on, &layer.value, normalised, &value)?;
        for vector in [query, &key] {
            kernels.rotate_pairs(&mut on, [HEAD_SIZE / 2, HEADS], count - 1, vector)?;
        }
        kernels.score(
            &mut on,
            [positions, HEADS],
            query,
            keys,
            HEAD_SIZE as u32,
            scores,
        )?;
        kernels.softmax(&mut on, HEADS, count, scores)?;
        kernels.blend(&mut on, [HEAD_SIZE, HEADS], scores, values, count, blend)?;
        self.project(&mut on, &layer.attention_output, blend, &self.change)
    }

    fn feed_forward(&self, mut on: impl Enqueue, layer: &Layer<Buffer<f16>>) -> Result<()> {
        let Self {
            normalised,
            gate,
            hidden,
            ..
        } = self;
        self.normalise(&mut on, &layer.feed_forward_norm)?;
        self.project(&mut on, &layer.gate, normalised, gate)?;
        self.project(&mut on, &layer.up, normalised, hidden)?;
        self.kernels.swiglu(&mut on, HIDDEN, gate, hidden)?;
        self.project(&mut on, &layer.down, hidden, &self.change)
    }

    fn normalise(&self, mut on: impl Enqueue, gain: &Buffer<f16>) -> Result<()> {
        let Self {
            kernels,
            x,
            normalised,
            ..
        } = self;
        let (one_group, squares) = (Grid::groups([1], [WIDTH]), Local::<f32>::new(WIDTH));
        kernels.rms_norm(&mut on, one_group, gain, x, squares, normalised)?;
        Ok(())
    }

    fn project(
        &self,
        mut on: impl Enqueue,
        matrix: &Buffer<f16>,
        x: &Buffer<f32>,
        out: &Buffer<f32>,
    ) -> Result<()> {
        let width = x.len() as u32;
        self.kernels
            .project(&mut on, out.len(), matrix, x, width, out)?;
        Ok(())
    }
}
