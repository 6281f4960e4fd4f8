//! The timed work. `benches/peer` includes this file, so that every side does the same.

use std::error::Error;
use std::ops::Range;
use std::time::Instant;

/// Each of `sequences` already holds `depth` tokens, reads a prompt, and then decodes.
#[derive(Clone, Copy)]
pub struct Work {
    pub sequences: u32,
    pub depth: u32,
    pub prompt: u32,
    pub steps: u32,
}

pub fn token(sequence: u32, position: u32) -> u32 {
    100 + (position * 7 + sequence * 131) % 900
}

impl Work {
    /// The inverse of `to_string`.
    pub fn parse(text: &str) -> Result<Self, Box<dyn Error>> {
        let numbers = text.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?;
        let [sequences, depth, prompt, steps] = numbers[..] else {
            return Err("not four numbers".into());
        };
        Ok(Self { sequences, depth, prompt, steps })
    }

    pub fn cells(self) -> u32 {
        self.sequences * (self.depth + self.prompt + self.steps)
    }

    /// Tokens a second, for the prompt and for decoding. `decode` replaces what every sequence
    /// holds from the first of these positions on, and reads the logits of the last.
    pub fn rates<E>(
        self,
        mut decode: impl FnMut(Range<u32>) -> Result<(), E>,
    ) -> Result<[f64; 2], E> {
        let Self { sequences, depth, prompt, steps } = self;
        let end = depth + prompt;
        // The first run also pays for touching each buffer.
        decode(0..if depth > 0 { depth } else { prompt.min(32) })?;
        let (start, mut read) = (Instant::now(), 0);
        while read == 0 || start.elapsed().as_secs_f64() < 0.2 {
            decode(depth..end)?;
            read += prompt;
        }
        let reading = f64::from(sequences * read) / start.elapsed().as_secs_f64();
        let start = Instant::now();
        (end..end + steps).try_for_each(|position| decode(position..position + 1))?;
        Ok([reading, f64::from(sequences * steps) / start.elapsed().as_secs_f64()])
    }
}

impl std::fmt::Display for Work {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{},{},{},{}", self.sequences, self.depth, self.prompt, self.steps)
    }
}
