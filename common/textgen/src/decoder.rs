/// Joins byte pieces into whole characters, for tokens that split one.
///
/// The text is the same as [`String::from_utf8_lossy`] gives for all the bytes at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Utf8Decoder {
    pending: Vec<u8>,
}

impl Utf8Decoder {
    /// Appends to `text` the characters that `bytes` complete, and holds back the rest.
    pub fn push(&mut self, bytes: &[u8], text: &mut String) {
        self.pending.extend_from_slice(bytes);
        let unfinished = self.pending.utf8_chunks().last().map_or(0, |chunk| {
            match std::str::from_utf8(chunk.invalid()) {
                Err(error) if error.error_len().is_none() => chunk.invalid().len(),
                _ => 0,
            }
        });
        let whole = self.pending.len() - unfinished;
        text.push_str(&String::from_utf8_lossy(&self.pending[..whole]));
        self.pending.drain(..whole);
    }

    /// The start of a character that is still held back.
    pub fn pending(&self) -> &[u8] {
        &self.pending
    }

    /// Ends the text: an unfinished character becomes U+FFFD.
    pub fn finish(&mut self, text: &mut String) {
        text.push_str(&String::from_utf8_lossy(&self.pending));
        self.pending.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_gives_the_lossy_text() {
        let bytes = ["你好 🦀".as_bytes(), b"\xff\xe4\xbda\xf0\x9f"].concat();
        for size in 1..bytes.len() {
            let (mut decoder, mut text) = (Utf8Decoder::default(), String::new());
            for piece in bytes.chunks(size) {
                decoder.push(piece, &mut text);
            }
            decoder.finish(&mut text);
            assert_eq!(text, String::from_utf8_lossy(&bytes));
        }
    }
}
