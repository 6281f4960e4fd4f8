//! The container's bytes. `docs/saved-state.md` describes them; every released version must
//! keep opening.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read, Write};

use xxhash_rust::xxh3::Xxh3;

use super::{Contents, Sequence};
use crate::{Error, Result, Token};

const MAGIC: &[u8; 8] = b"LMSTATE\0";
const VERSION: u32 = 1;
const CHECKSUM_BYTES: u64 = 8;

/// The most memory that a length field reserves before its data has arrived.
const TRUSTED_LENGTH: u64 = 64 << 20;

pub fn size(contents: &Contents) -> u64 {
    let mut size = CHECKSUM_BYTES;
    let Ok(()) = encode::<std::convert::Infallible>(contents, &mut |bytes| {
        size += bytes.len() as u64;
        Ok(())
    });
    size
}

pub fn write(contents: &Contents, writer: impl Write) -> io::Result<()> {
    let (mut writer, mut hash) = (BufWriter::new(writer), Xxh3::new());
    encode(contents, &mut |bytes| {
        hash.update(bytes);
        writer.write_all(bytes)
    })?;
    writer.write_all(&hash.digest().to_le_bytes())?;
    writer.flush()
}

type Sink<'a, E> = &'a mut dyn FnMut(&[u8]) -> Result<(), E>;

fn encode<E>(contents: &Contents, out: Sink<'_, E>) -> Result<(), E> {
    out(MAGIC)?;
    out(&VERSION.to_le_bytes())?;
    put_bytes(out, contents.engine.as_bytes())?;
    put_bytes(out, contents.engine_version.as_bytes())?;
    put_map(out, &contents.fingerprint)?;
    out(&[contents.whole_context.into()])?;
    put_count(out, contents.sequences.len())?;
    for sequence in &contents.sequences {
        out(&sequence.id.to_le_bytes())?;
        out(&[sequence.edited.into()])?;
        put_words(out, sequence.tokens.iter().map(|token| token.0))?;
        put_words(out, sequence.positions.iter().copied())?;
        put_words(out, sequence.logits.iter().map(|logit| logit.to_bits()))?;
    }
    put_map(out, &contents.sections)?;
    put_bytes(out, &contents.engine_bytes)
}

fn put_count<E>(out: Sink<'_, E>, count: usize) -> Result<(), E> {
    out(&(count as u64).to_le_bytes())
}

fn put_bytes<E>(out: Sink<'_, E>, bytes: &[u8]) -> Result<(), E> {
    put_count(out, bytes.len())?;
    out(bytes)
}

fn put_words<E>(out: Sink<'_, E>, words: impl Iterator<Item = u32>) -> Result<(), E> {
    put_bytes(out, words.map(u32::to_le_bytes).collect::<Vec<_>>().as_flattened())
}

fn put_map<E>(out: Sink<'_, E>, map: &BTreeMap<String, impl AsRef<[u8]>>) -> Result<(), E> {
    put_count(out, map.len())?;
    map.iter().try_for_each(|(name, value)| {
        put_bytes(out, name.as_bytes())?;
        put_bytes(out, value.as_ref())
    })
}

pub fn read(reader: impl Read) -> Result<Contents> {
    let mut source = Source { reader, hash: Xxh3::new() };
    if &source.array()? != MAGIC {
        return Err(invalid("it is not a saved state"));
    }
    let version = u32::from_le_bytes(source.array()?);
    if version != VERSION {
        return Err(invalid(&format!(
            "it has format {version} and this release reads format {VERSION}: \
             it is damaged, or needs a later release"
        )));
    }
    let contents = Contents {
        engine: source.text()?,
        engine_version: source.text()?,
        fingerprint: source.list(|source| Ok((source.text()?, source.text()?)))?,
        whole_context: source.flag()?,
        sequences: source.list(Source::sequence)?,
        sections: source.list(|source| Ok((source.text()?, source.bytes()?)))?,
        engine_bytes: source.bytes()?,
    };
    if source.hash.digest().to_le_bytes() != source.array()? {
        return Err(invalid("it is damaged (wrong checksum)"));
    }
    Ok(contents)
}

fn invalid(reason: &str) -> Error {
    Error::InvalidState(reason.to_owned())
}

fn truncated() -> Error {
    invalid("it is truncated or damaged")
}

struct Source<R> {
    reader: R,
    hash: Xxh3,
}

impl<R: Read> Source<R> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => truncated(),
            _ => error.into(),
        })?;
        self.hash.update(&bytes);
        Ok(bytes)
    }

    fn flag(&mut self) -> Result<bool> {
        Ok(self.array()? != [0])
    }

    fn count(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let length = self.count()?;
        let mut bytes = Vec::with_capacity(length.min(TRUSTED_LENGTH) as usize);
        if self.reader.by_ref().take(length).read_to_end(&mut bytes)? as u64 != length {
            return Err(truncated());
        }
        self.hash.update(&bytes);
        Ok(bytes)
    }

    fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?).map_err(|_| truncated())
    }

    fn words<T>(&mut self, convert: impl Fn(u32) -> T) -> Result<Vec<T>> {
        let bytes = self.bytes()?;
        Ok(bytes.as_chunks().0.iter().map(|word| convert(u32::from_le_bytes(*word))).collect())
    }

    fn list<T, C: FromIterator<T>>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<C> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    fn sequence(&mut self) -> Result<Sequence> {
        Ok(Sequence {
            id: u32::from_le_bytes(self.array()?),
            edited: self.flag()?,
            tokens: self.words(Token)?,
            positions: self.words(|position| position)?,
            logits: self.words(f32::from_bits)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (Contents, Vec<u8>) {
        let contents = Contents {
            engine: "engine".into(),
            engine_version: "7".into(),
            fingerprint: [("model".into(), "abc".into())].into(),
            whole_context: true,
            sequences: vec![Sequence {
                id: 3,
                tokens: vec![Token(9), Token(8)],
                positions: vec![0, 5],
                logits: vec![0.5, -1.0],
                edited: true,
            }],
            engine_bytes: vec![1, 2, 3],
            sections: [("chat".into(), vec![4])].into(),
        };
        let mut bytes = Vec::new();
        write(&contents, &mut bytes).unwrap();
        (contents, bytes)
    }

    #[test]
    fn round_trips_and_leaves_what_follows() {
        let (contents, bytes) = sample();
        assert_eq!(size(&contents), bytes.len() as u64);
        let stream = [&bytes[..], b"rest"].concat();
        let mut reader = &stream[..];
        assert_eq!(read(&mut reader).unwrap(), contents);
        assert_eq!(reader, b"rest");
    }

    #[test]
    fn every_truncation_and_bit_flip_is_refused() {
        let (_, bytes) = sample();
        for index in 0..bytes.len() {
            assert!(matches!(read(&bytes[..index]), Err(Error::InvalidState(_))));
            for bit in 0..8 {
                let mut damaged = bytes.clone();
                damaged[index] ^= 1 << bit;
                assert!(matches!(read(&damaged[..]), Err(Error::InvalidState(_))));
            }
        }
    }
}
