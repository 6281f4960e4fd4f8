use crate::{BatchLayout, Lookahead};

/// How to set up an [`Engine`](crate::Engine). Values are checked when it starts.
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineOptions {
    pub(super) layout: BatchLayout,
    pub(super) queue: usize,
    pub(super) chunk: usize,
    pub(super) lookahead: Option<Lookahead>,
    #[cfg(feature = "chat")]
    pub(super) template: Option<crate::ChatTemplate>,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            layout: BatchLayout { slots: 16, capacity: 8192, threads: None },
            queue: 1024,
            chunk: 256,
            lookahead: None,
            #[cfg(feature = "chat")]
            template: None,
        }
    }
}

impl EngineOptions {
    /// How many requests run at once. The default is 16.
    pub fn slots(mut self, slots: usize) -> Self {
        self.layout.slots = slots;
        self
    }

    /// How many tokens the cache holds, for all requests together. The default is 8,192.
    pub fn capacity(mut self, tokens: usize) -> Self {
        self.layout.capacity = tokens;
        self
    }

    /// The number of threads. The default is the physical cores that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.layout.threads = Some(threads);
        self
    }

    /// How many requests it accepts beyond one for each slot. The default is 1,024.
    pub fn queue(mut self, requests: usize) -> Self {
        self.queue = requests;
        self
    }

    /// How many tokens of prompts are evaluated between two tokens of a running reply. Fewer make
    /// replies smoother, and prompts slower. The default is 256.
    pub fn chunk(mut self, tokens: usize) -> Self {
        self.chunk = tokens;
        self
    }

    /// Guesses tokens ahead for every request. Off by default.
    pub fn lookahead(mut self, lookahead: impl Into<Option<Lookahead>>) -> Self {
        self.lookahead = lookahead.into();
        self
    }

    /// A chat template other than the model's.
    #[cfg(feature = "chat")]
    pub fn template(mut self, template: crate::ChatTemplate) -> Self {
        self.template = Some(template);
        self
    }
}
