//! Fetches models from the Hugging Face hub, into its standard cache.

mod choose;
mod client;
mod name;
mod store;

use std::path::PathBuf;

use choose::Choice;
use client::Client;
use name::Name;
use store::{Listing, Store};
use xxhash_rust::xxh3::xxh3_64;

use crate::import::source::{Source, WEIGHTS};
use crate::import::{Entry, Plan};
use crate::{Error, LoadStage, ModelOptions, Quantization, Result, threads};

/// What [`ModelOptions`] says about reaching the hub. `None` leaves it to the environment.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub endpoint: Option<String>,
    pub token: Option<String>,
    pub offline: Option<bool>,
}

impl std::fmt::Debug for Access {
    /// Leaves out the token.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Access").field("endpoint", &self.endpoint).field("offline", &self.offline))
            .finish_non_exhaustive()
    }
}

/// The path of a model's GGUF, downloaded and imported if need be, but not loaded. For a split
/// model it is the first part's. Names are as for [`Model::from_hub`](crate::Model::from_hub).
///
/// ```no_run
/// let path = llama::hub::fetch("HuggingFaceTB/SmolLM2-135M-Instruct:F16", &Default::default())?;
/// let vocab = llama::Vocab::load(path)?;
/// # Ok::<(), llama::Error>(())
/// ```
///
/// # Errors
/// [`Error::Hub`] for a bad name, a missing or gated repository, or a failed download;
/// [`Error::InvalidModel`] for a checkpoint that cannot be imported exactly; [`Error::File`] when
/// the cache cannot be written; [`Error::LoadCancelled`].
pub fn fetch(name: &str, options: &ModelOptions) -> Result<PathBuf> {
    let name = Name::parse(name)?;
    let job = Job { store: Store::new(&name, options)?, name: &name, options };
    // On a thread of its own, because a thread that already runs tokio cannot start a runtime.
    std::thread::scope(|scope| {
        threads::join(std::thread::Builder::new().spawn_scoped(scope, || job.run())?)
    })
}

struct Job<'a> {
    name: &'a Name,
    options: &'a ModelOptions,
    store: Store<'a>,
}

impl Job<'_> {
    fn run(&self) -> Result<PathBuf> {
        let saved = self.store.saved_listing();
        if let Some(listing) = &saved {
            match self.obtain(listing, None) {
                Err(Error::Hub { .. }) => {}
                outcome => return outcome,
            }
        }
        let failure = if self.is_offline() {
            self.name.error("it is not in the cache, and offline mode (HF_HUB_OFFLINE) is on")
        } else {
            let client = Client::new(self.name, self.options)?;
            match client.listing() {
                Ok(listing) => {
                    self.store.save_listing(&listing)?;
                    let path = self.obtain(&listing, Some(&client))?;
                    self.store.save_reference(&listing)?;
                    return Ok(path);
                }
                Err(error @ Error::Hub { .. }) => error,
                Err(other) => return Err(other),
            }
        };
        // Another client may have filled the cache.
        let found = self.store.snapshot_listing().filter(|_| saved.is_none());
        match found.map(|listing| self.obtain(&listing, None)) {
            None | Some(Err(Error::Hub { .. })) => Err(failure),
            Some(outcome) => outcome,
        }
    }

    fn is_offline(&self) -> bool {
        let is_on =
            |value: String| ["1", "on", "yes", "true"].contains(&&*value.trim().to_lowercase());
        self.options.hub.offline.unwrap_or_else(|| std::env::var("HF_HUB_OFFLINE").is_ok_and(is_on))
    }

    /// With no client, a file that is not cached is an [`Error::Hub`].
    fn obtain(&self, listing: &Listing, client: Option<&Client<'_>>) -> Result<PathBuf> {
        match choose::choose(self.name, listing, self.options.import_as)? {
            Choice::Gguf(parts) => {
                self.download(listing, &parts, 0, 0, client)?;
                Ok(self.store.snapshot(listing).join(&parts[0]))
            }
            Choice::Import(quantization) => self.import(listing, quantization, client),
        }
    }

    fn import(
        &self,
        listing: &Listing,
        quantization: Quantization,
        client: Option<&Client<'_>>,
    ) -> Result<PathBuf> {
        let (descriptions, weights) = choose::checkpoint_files(listing);
        let version = xxh3_64(format!("{} {descriptions:?}", listing.commit).as_bytes());
        let entry = Entry::new(self.options, &self.name.import_folder(), version, quantization)?;
        entry.get_or_import(self.options, || {
            // A checkpoint that will be refused is refused before its weights are fetched.
            let expected = self
                .store
                .missing(listing, &weights)?
                .iter()
                .fold(0, |sum, file| file.size.saturating_add(sum));
            let done = self.download(listing, &descriptions, 0, expected, client)?;
            let plan = Plan::read(Source::new(&self.store.snapshot(listing)), &self.name.model)?;
            let shards = match &weights[..] {
                [single] if single == WEIGHTS => weights.clone(),
                _ => plan.source.shards()?.into_iter().collect(),
            };
            self.download(listing, &shards, done, 0, client)?;
            Ok(plan)
        })
    }

    /// Fetches those of `names` that are missing. Progress also counts the bytes that are `done`
    /// and those that come `later`. Returns how many are then done.
    fn download(
        &self,
        listing: &Listing,
        names: &[String],
        mut done: u64,
        later: u64,
        client: Option<&Client<'_>>,
    ) -> Result<u64> {
        let missing = self.store.missing(listing, names)?;
        let total = missing
            .iter()
            .map(|file| file.size)
            .fold(done.saturating_add(later), u64::saturating_add);
        for file in missing {
            let client = client.ok_or_else(|| self.name.error("it is not in the cache"))?;
            let report =
                |bytes| self.options.progress.report(LoadStage::Download, done + bytes, total);
            self.store.add(listing, file, &|| report(0), |partial| {
                client.download(&listing.commit, file, partial, &report)
            })?;
            done += file.size;
        }
        Ok(done)
    }
}
