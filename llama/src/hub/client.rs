//! Talks to the hub through hf-hub, blocking, with time limits and a way to cancel.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use hf_hub::repository::RepoTreeEntry;
use hf_hub::{HFClientBuilder, HFError, HFRepository, HFResult, RepoTypeModel};
use tokio::runtime::{self, Runtime};

use super::name::Name;
use super::store::{Listing, RemoteFile, is_hash};
use crate::{Error, ModelOptions, Result};

/// How often the progress callback gets to cancel while nothing arrives.
const TICK: Duration = Duration::from_millis(200);
/// How many times in a row a download may break without getting further.
const ATTEMPTS: usize = 3;

type Report<'a> = &'a dyn Fn(u64) -> Result<()>;

pub struct Client<'a> {
    name: &'a Name,
    repository: HFRepository<RepoTypeModel>,
    /// The longest silence that is not a failure.
    patience: Duration,
    runtime: Runtime,
}

impl<'a> Client<'a> {
    pub fn new(name: &'a Name, options: &ModelOptions) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let mut builder = HFClientBuilder::new().retry_max_attempts(2);
        if let Some(endpoint) = &options.hub.endpoint {
            builder = builder.endpoint(endpoint);
        }
        if let Some(token) = &options.hub.token {
            builder = builder.token(token.trim());
        }
        let client = builder.build().map_err(|error| name.error(explain(&error)))?;
        let seconds = std::env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok();
        let seconds = seconds.and_then(|seconds| seconds.trim().parse().ok()).unwrap_or(30);
        let repository = client.model(&name.owner, &name.model);
        Ok(Self { name, repository, patience: Duration::from_secs(seconds), runtime })
    }

    pub fn listing(&self) -> Result<Listing> {
        // There is no total to report yet.
        let waiting = || Ok(());
        let about = self.repository.info().revision(&self.name.revision).send();
        let commit = self.wait(about, &waiting)?.sha.filter(|commit| is_hash(commit));
        let commit = commit.ok_or_else(|| self.name.error("the hub named no valid commit"))?;
        let tree = async {
            let entries = self.repository.list_tree().revision(&commit).recursive(true).send()?;
            entries.try_collect::<Vec<_>>().await
        };
        let files = self.wait(tree, &waiting)?.into_iter().filter_map(|entry| match entry {
            RepoTreeEntry::File { path, oid, size, .. } => {
                Some(RemoteFile { name: path, id: oid, size })
            }
            RepoTreeEntry::Directory { .. } => None,
        });
        Ok(Listing::new(commit, files.collect()))
    }

    /// Completes the file at `partial`, which may hold its start from an earlier try.
    pub fn download(
        &self,
        commit: &str,
        file: &RemoteFile,
        partial: &Path,
        report: Report<'_>,
    ) -> Result<()> {
        let (mut furthest, mut failures) = (0, 0);
        loop {
            let outcome = self.continue_download(commit, file, partial, report);
            let Err(Error::Hub { .. }) = outcome else { return outcome };
            let reached = partial.metadata().map_or(0, |about| about.len());
            failures = if reached > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(reached);
            if failures == ATTEMPTS {
                return outcome;
            }
        }
    }

    fn continue_download(
        &self,
        commit: &str,
        file: &RemoteFile,
        partial: &Path,
        report: Report<'_>,
    ) -> Result<()> {
        let failed = Error::in_file(partial);
        let mut output =
            File::options().append(true).create(true).open(partial).map_err(&failed)?;
        let mut has = output.metadata().map_err(&failed)?.len();
        let request = |start: u64| {
            report(start)?;
            let request = self.repository.download_file_stream().filename(&file.name);
            let request =
                request.revision(commit).maybe_range((start > 0).then_some(start..file.size));
            self.wait(request.send(), &|| report(start))
        };
        let rest = (1..file.size).contains(&has).then(|| request(has)).transpose()?;
        // A server may ignore the range, and only the length tells.
        let mut body = match rest.filter(|(length, _)| *length == Some(file.size - has)) {
            Some((_, body)) => body,
            None => {
                has = 0;
                File::create(partial).map_err(&failed)?;
                request(0)?.1
            }
        };
        while let Some(bytes) =
            self.wait(async { body.next().await.transpose() }, &|| report(has))?
        {
            has += bytes.len() as u64;
            if has > file.size {
                break;
            }
            output.write_all(&bytes).map_err(&failed)?;
            report(has)?;
        }
        if has != file.size {
            // The reply ended properly, so it was something else, such as a proxy's error page.
            File::create(partial).map_err(&failed)?;
            let RemoteFile { name, size, .. } = file;
            return Err(self.name.error(format!("{name} came as {has} bytes, not {size}")));
        }
        Ok(())
    }

    fn wait<T>(
        &self,
        work: impl Future<Output = HFResult<T>>,
        waiting: &dyn Fn() -> Result<()>,
    ) -> Result<T> {
        let (mut work, start) = (pin!(work), Instant::now());
        loop {
            match self.runtime.block_on(async { tokio::time::timeout(TICK, &mut work).await }) {
                Ok(outcome) => return outcome.map_err(|error| self.name.error(explain(&error))),
                Err(_) if start.elapsed() < self.patience => waiting()?,
                Err(_) => {
                    let limit = self.patience;
                    return Err(self.name.error(format!("the hub sent nothing for {limit:?}")));
                }
            }
        }
    }
}

fn explain(error: &HFError) -> String {
    match error {
        HFError::AuthRequired { .. } => {
            "it is private, gated or misspelt (401); check the name, and set HF_TOKEN".into()
        }
        HFError::Forbidden { .. } => {
            "access is refused (403); accept the model's terms on its page, and check HF_TOKEN"
                .into()
        }
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => {
            "there is no such repository or revision (404); check the name".into()
        }
        HFError::Request { source, .. } => {
            let first: &dyn std::error::Error = source;
            let cause = std::iter::successors(Some(first), |error| error.source()).last();
            format!("the connection to the hub failed: {}", cause.unwrap_or(first))
        }
        HFError::Url(error) => format!("the hub's address (HF_ENDPOINT) is not valid: {error}"),
        other => other.to_string(),
    }
}
