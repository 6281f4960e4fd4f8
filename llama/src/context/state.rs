//! Saves and restores a context. `docs/saved-state.md` describes what is stored.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use textgen::state::{self as saved, Contents};

use super::Context;
use super::ledger::{Cell, Output};
use crate::{Error, Outputs, Restored, Result, RopeScaling, SeqId, State, raw};

const ENGINE: &str = "llama.cpp";
/// A number for each token of each sequence in turn. Equal numbers share a cell.
const CELLS: &str = "llama.cells";

/// A saved sequence and where it goes.
struct Incoming<'a> {
    to: SeqId,
    saved: &'a saved::Sequence,
    cells: Vec<Cell>,
}

impl Context {
    /// Copies out every sequence, with its last logits.
    ///
    /// # Errors
    /// [`Error::File`] when the model's file, which identifies it, can no longer be read;
    /// [`Error::Engine`] when memory runs out.
    #[doc(alias = "llama_state_get_data", alias = "llama_state_save_file")]
    pub fn save(&mut self) -> Result<State> {
        self.save_scope(None)
    }

    /// Copies out one sequence, with its last logits.
    ///
    /// # Errors
    /// As [`save`](Self::save); [`Error::InvalidArgument`] when there is no such sequence.
    #[doc(alias = "llama_state_seq_get_data", alias = "llama_state_seq_save_file")]
    pub fn save_sequence(&mut self, sequence: SeqId) -> Result<State> {
        self.save_scope(Some(sequence))
    }

    /// Puts back what was saved: the whole context, or the one sequence under its old number.
    ///
    /// A state from another engine version, or the other flash attention setting, is rebuilt by
    /// evaluating its tokens.
    ///
    /// # Errors
    /// [`Error::StateMismatch`] when it belongs to another model or other settings, or does not
    /// fit; [`Error::InvalidState`]; [`Error::InexactRebuild`]. Those leave the context as it was.
    /// A rebuild can also fail as [`decode`](Self::decode) does.
    #[doc(alias = "llama_state_set_data", alias = "llama_state_load_file")]
    pub fn restore(&mut self, state: &State) -> Result<Restored> {
        self.restore_scope(state.contents(), None, false)
    }

    /// Replaces a sequence with one from [`save_sequence`](Self::save_sequence), whatever its
    /// number was.
    ///
    /// # Errors
    /// As [`restore`](Self::restore); [`Error::StateMismatch`] also for a whole context's state.
    #[doc(alias = "llama_state_seq_set_data", alias = "llama_state_seq_load_file")]
    pub fn restore_sequence(&mut self, sequence: SeqId, state: &State) -> Result<Restored> {
        self.restore_scope(state.contents(), Some(sequence), false)
    }

    /// Like [`restore`](Self::restore), but accepts an [approximate](Restored::Approximated)
    /// rebuild of an edited cache. Its tokens then stand at consecutive positions from 0.
    ///
    /// # Errors
    /// As `restore`, but never [`Error::InexactRebuild`].
    pub fn rebuild(&mut self, state: &State) -> Result<Restored> {
        self.restore_scope(state.contents(), None, true)
    }

    fn save_scope(&mut self, only: Option<SeqId>) -> Result<State> {
        let engine_bytes = self.raw.save(only)?;
        let (mut sequences, mut cells) = (Vec::new(), Vec::new());
        for (id, held) in (0..).zip(&self.ledger.sequences) {
            if only.map_or(held.len() > 0, |only| only == SeqId(id)) {
                cells.extend(held.cells.iter().flat_map(|cell| cell.to_le_bytes()));
                sequences.push(saved::Sequence {
                    id,
                    tokens: held.tokens.clone(),
                    positions: held.positions.clone(),
                    logits: held
                        .last_output()
                        .map(|output| output.logits.clone())
                        .unwrap_or_default(),
                    edited: held.edited_from.is_some(),
                });
            }
        }
        Ok(State::from_contents(Contents {
            engine: ENGINE.to_owned(),
            engine_version: self.engine_version(),
            fingerprint: self.fingerprint()?,
            whole_context: only.is_none(),
            sequences,
            engine_bytes,
            sections: [(CELLS.to_owned(), cells)].into(),
        }))
    }

    /// Everything that the layout of the engine's bytes depends on, beyond the fingerprint.
    fn engine_version(&self) -> String {
        let values = if self.options.flash_attention == Some(false) { "columns" } else { "rows" };
        let (whole, one) = (llama_sys::LLAMA_SESSION_VERSION, llama_sys::LLAMA_STATE_SEQ_VERSION);
        let long = self.model.long_rope_beyond().is_some_and(|length| self.raw.cells() > length);
        let rope = if long { " with long RoPE" } else { "" };
        format!("{} state {whole}.{one} values in {values}{rope}", raw::version())
    }

    /// Stored in users' files: neither the names nor the spelling of the values may change.
    fn fingerprint(&self) -> Result<BTreeMap<String, String>> {
        let (options, model) = (&self.options, &self.model);
        let setting = |name| model.setting(name).unwrap_or("none");
        let base =
            options.rope_base.map_or(setting("rope.freq_base").to_owned(), |base| base.to_string());
        let scaling = match options.rope_scaling {
            None => {
                format!("model {} {}", setting("rope.scaling.type"), setting("rope.scaling.factor"))
            }
            Some(RopeScaling::Off) => "off".to_owned(),
            Some(RopeScaling::Linear { factor }) => format!("linear {factor}"),
            Some(RopeScaling::Yarn { factor, original_length }) => {
                format!("yarn {factor} {original_length}")
            }
        };
        let entries = [
            ("adapters", self.steering.adapters.clone()),
            ("control vectors", self.steering.control_vectors.clone()),
            ("RoPE settings", format!("{base} {scaling}")),
            ("cache types", format!("{:?} {:?}", options.key_type, options.value_type)),
        ];
        let mut fingerprint = model.identity()?;
        fingerprint.extend(entries.map(|(name, value)| (name.to_owned(), value)));
        Ok(fingerprint)
    }

    pub(super) fn restore_scope(
        &mut self,
        contents: &Contents,
        target: Option<SeqId>,
        approximate: bool,
    ) -> Result<Restored> {
        contents.check_origin(ENGINE, &self.fingerprint()?)?;
        let incoming = self.check_sequences(contents, target)?;
        let only = (!contents.whole_context).then(|| incoming[0].to);
        let loadable = contents.engine_version == self.engine_version();
        self.check_room(&incoming, only, loadable)?;
        let exact = incoming.iter().all(|sequence| !sequence.saved.edited);
        if !loadable && !exact && !approximate {
            return Err(Error::InexactRebuild);
        }

        self.vacate(only)?;
        if !loadable {
            self.evaluate_again(&incoming)?;
            return Ok(if exact { Restored::Rebuilt } else { Restored::Approximated });
        }
        if let Err(error) = self.load(&incoming, only, &contents.engine_bytes) {
            // Only a forged or miswritten state gets here, since its checksum was right.
            match only {
                Some(only) => self.kv_cache().clear_sequence(only)?,
                None => self.kv_cache().clear()?,
            }
            return Err(Error::InvalidState(error.to_string()));
        }
        Ok(Restored::Loaded)
    }

    fn check_sequences<'a>(
        &self,
        contents: &'a Contents,
        target: Option<SeqId>,
    ) -> Result<Vec<Incoming<'a>>> {
        if contents.whole_context && target.is_some() {
            return Err(Error::StateMismatch("it holds a whole context; use `restore`".into()));
        }
        let inconsistent = || Error::InvalidState("its parts do not agree".into());
        let sequences = &contents.sequences;
        if !sequences.is_sorted_by(|a, b| a.id < b.id)
            || (!contents.whole_context && sequences.len() != 1)
        {
            return Err(inconsistent());
        }
        let cells = contents.sections.get(CELLS).ok_or_else(inconsistent)?;
        let mut cells = cells.as_chunks().0.iter().map(|bytes| Cell::from_le_bytes(*bytes));
        let size = self.model.vocab_size();
        let check = |saved: &'a saved::Sequence| {
            let (length, to) = (saved.tokens.len(), target.unwrap_or(SeqId(saved.id)));
            let cells: Vec<_> = cells.by_ref().take(length).collect();
            let sound = saved.positions.len() == length
                && cells.iter().collect::<HashSet<_>>().len() == length
                && saved.tokens.iter().all(|token| token.index() < size)
                && saved.positions.is_sorted()
                && saved
                    .positions
                    .last()
                    .is_none_or(|&last| (last as usize) < self.position_limit())
                && (saved.logits.is_empty() || saved.logits.len() == size);
            if !sound {
                return Err(inconsistent());
            }
            self.index(to).map_err(|error| Error::StateMismatch(error.to_string()))?;
            Ok(Incoming { to, saved, cells })
        };
        sequences.iter().map(check).collect()
    }

    fn check_room(
        &self,
        incoming: &[Incoming<'_>],
        only: Option<SeqId>,
        loadable: bool,
    ) -> Result<()> {
        let Some(capacity) = self.capacity else { return Ok(()) };
        let room = only.map_or(capacity, |only| {
            let (index, length) = (only.0 as usize, self.ledger.sequences[only.0 as usize].len());
            self.free_cells() + length - self.ledger.shared(index, 0..length)
        });
        let needed = if loadable {
            incoming.iter().flat_map(|sequence| &sequence.cells).collect::<HashSet<_>>().len()
        } else {
            let own =
                |index: usize| incoming[index].cells.len() - self.common_start(incoming, index).1;
            (0..incoming.len()).map(own).sum()
        };
        if needed <= room {
            return Ok(());
        }
        Err(Error::StateMismatch(format!("it needs room for {needed} tokens, and there is {room}")))
    }

    fn vacate(&mut self, only: Option<SeqId>) -> Result<()> {
        // Not `clear`, which zeroes the whole cache, as the engine does again when it loads.
        let all = (0..self.sequences() as u32).map(SeqId);
        all.filter(|&sequence| only.is_none_or(|only| only == sequence))
            .try_for_each(|sequence| self.kv_cache().clear_sequence(sequence))
    }

    fn load(&mut self, incoming: &[Incoming<'_>], only: Option<SeqId>, bytes: &[u8]) -> Result<()> {
        self.raw.load(only, bytes)?;
        let mut placed = HashMap::new();
        for Incoming { to, saved, cells } in incoming {
            let index = to.0 as usize;
            for ((&token, &position), cell) in saved.tokens.iter().zip(&saved.positions).zip(cells)
            {
                placed.insert(
                    cell,
                    self.ledger.push(index, token, position, placed.get(cell).copied()),
                );
            }
            if saved.edited {
                self.ledger.sequences[index].mark_edited(0);
            }
            self.put_back_logits(*to, saved);
        }
        for (id, held) in (0..).zip(&self.ledger.sequences) {
            if self.raw.held(SeqId(id))?.map(|(_, last)| last) != held.positions.last().copied() {
                return Err(Error::Engine("its cache does not hold the saved tokens".into()));
            }
        }
        Ok(())
    }

    fn put_back_logits(&mut self, to: SeqId, saved: &saved::Sequence) {
        let held = &mut self.ledger.sequences[to.0 as usize];
        let last = held.positions.last().filter(|_| !saved.logits.is_empty());
        let output = || Arc::new(Output { logits: saved.logits.clone(), attention: None });
        held.outputs = last.map(|&position| (position, output())).into_iter().collect();
    }

    /// The earlier sequence whose start this one shares, and the number of those tokens.
    fn common_start(&self, incoming: &[Incoming<'_>], index: usize) -> (SeqId, usize) {
        let cells = &incoming[index].cells;
        let shared = |other: &Incoming<'_>| {
            (other.to, cells.iter().zip(&other.cells).take_while(|(a, b)| a == b).count())
        };
        let longest = incoming[..index].iter().map(shared).max_by_key(|(_, length)| *length);
        longest.filter(|_| self.raw.has_plain_cache()).unwrap_or_default()
    }

    fn evaluate_again(&mut self, incoming: &[Incoming<'_>]) -> Result<()> {
        for (index, Incoming { to, saved, .. }) in incoming.iter().enumerate() {
            let (source, mut shared) = self.common_start(incoming, index);
            if shared > 0 && self.kv_cache().copy(source, *to, ..shared as u32).is_err() {
                shared = 0;
            }
            self.decode_tokens(*to, &saved.tokens[shared..], Outputs::None)?;
            self.put_back_logits(*to, saved);
        }
        Ok(())
    }
}
