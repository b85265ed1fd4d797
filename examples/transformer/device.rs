//! The decoder on the device.

use ze_safe::{CommandList, Context, Queue, Result, Stream};

use crate::cache::Cache;
use crate::forward::Network;

/// Decodes one sequence at a time, and replays one list for each new token.
pub struct Decoder {
    stream: Stream,
    queue: Queue,
    network: Network,
    /// The forward pass of the latest token.
    list: CommandList,
    pub cache: Cache,
}

impl Decoder {
    pub fn load(context: &Context) -> Result<Self> {
        let (stream, queue) = (context.stream()?, context.queue()?);
        stream.set_label("prefill and downloads");
        queue.set_label("decoding");
        Ok(Self {
            network: Network::load(&stream)?,
            list: context.recorder().finish()?,
            cache: Cache::new(context)?,
            stream,
            queue,
        })
    }

    pub fn start_sequence(&mut self) -> Result<()> {
        Cache::new(self.stream.context()).map(|cache| self.cache = cache)
    }

    /// Returns the logits of the token that follows `sequence`, which continues that of the last
    /// call.
    pub fn step(&mut self, sequence: &[u8]) -> Result<Vec<f32>> {
        // A recovery reloads the weights, but not the cache, so the sequence is then fed again.
        if self.cache.restarts != self.stream.context().device().runtime().restarts() {
            self.start_sequence()?;
        }
        let Self {
            stream,
            queue,
            network,
            list,
            cache,
        } = self;
        let last = sequence.len() - 1;
        for &token in &sequence[cache.len..last] {
            network.forward(&*stream, token, &cache.extend()?)?;
        }

        // The launches are those of the last token, but some have other views, scalars or grids.
        let views = cache.extend()?;
        list.update(.., |recorder| {
            network.forward(recorder, sequence[last], &views)
        })?;
        queue.submit(list)?;
        stream.download(&network.logits)
    }
}
