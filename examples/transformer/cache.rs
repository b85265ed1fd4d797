//! The key-value cache, which grows in place where the driver can do that.

use ze_safe::{Buffer, Context, Error, GrowableBuffer, Result};

use crate::model::{CONTEXT, LAYERS, WIDTH};

/// The keys and values of one sequence. They are lost if the worker crashes.
pub struct Cache {
    /// Each layer's keys and values, as `[position][WIDTH]`.
    layers: Vec<[Rows; 2]>,
    /// The number of tokens in the cache.
    pub len: usize,
    /// How often the worker had been restarted when the cache was made.
    pub restarts: u64,
}

enum Rows {
    Growing(GrowableBuffer<f32>),
    /// Room for the longest sequence, on a driver with no virtual memory.
    Whole(Buffer<f32>),
}

impl Cache {
    pub fn new(context: &Context) -> Result<Self> {
        let restarts = context.device().runtime().restarts();
        let rows = || match context.growable_buffer(CONTEXT * WIDTH) {
            Err(Error::Unsupported { .. }) => {
                context.device_buffer(CONTEXT * WIDTH).map(Rows::Whole)
            }
            growable => growable.map(Rows::Growing),
        };
        let layers = (0..LAYERS).map(|_| Ok([rows()?, rows()?]));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
            len: 0,
            restarts,
        })
    }

    pub fn grows_in_place(&self) -> bool {
        matches!(self.layers[0][0], Rows::Growing(_))
    }

    /// Makes room for one more token, and returns views of each layer's keys and values. Their last
    /// rows are for the new token.
    pub fn extend(&mut self) -> Result<Vec<[Buffer<f32>; 2]>> {
        self.len += 1;
        let len = self.len * WIDTH;
        let view = |rows: &mut Rows| match rows {
            Rows::Growing(buffer) => buffer.resize(len).and_then(|()| buffer.slice(..)),
            Rows::Whole(buffer) => buffer.slice(..len),
        };
        let layers = self.layers.iter_mut();
        layers
            .map(|[keys, values]| Ok([view(keys)?, view(values)?]))
            .collect()
    }
}
