use std::path::PathBuf;

use shardstore::Globs;
use shardstore_hub::{Error, HubSettings, ImportOptions};

use super::commit::{self, Recorded};
use super::hub_cache;
use crate::context::Context;
use crate::failure::{Failure, Outcome, Status};
use crate::units::size;

/// Store a model from the Hugging Face Hub, or from its local cache
///
/// Every file is checked against the Hub's hash, and files that were imported before are not
/// downloaded again. For a private or gated repo, log in with `hf auth login` or set HF_TOKEN.
/// HF_ENDPOINT, HF_HOME and HF_HUB_CACHE work as they do in huggingface_hub.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore import HuggingFaceTB/SmolLM2-135M --as smol --exclude onnx")]
pub struct Args {
    /// The repo on the Hub, as `org/name`
    #[arg(required_unless_present = "all")]
    repo: Option<String>,

    /// A branch, tag or commit of the repo [default: main]
    #[arg(long, value_name = "R")]
    revision: Option<String>,

    /// The model's name in the store [default: REPO]
    #[arg(long = "as", value_name = "MODEL")]
    model: Option<String>,

    /// Import only files and folders that match
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,

    /// Leave out files and folders that match
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,

    /// Read from the local Hugging Face cache instead of the network
    #[arg(long)]
    from_cache: bool,

    /// With --from-cache, import every cached version of REPO. Without REPO, import every model in
    /// the cache
    #[arg(long, requires = "from_cache", conflicts_with_all = ["revision", "model", "tag", "base"])]
    all: bool,

    /// How many files to download at once
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    downloads: u8,

    /// Where to keep downloaded files until they are stored [default: in shardstore's cache folder]
    #[arg(long, value_name = "DIR")]
    download_dir: Option<PathBuf>,

    #[command(flatten)]
    recorded: Recorded,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = ImportOptions::default();
        options.revision = self.revision;
        options.model = self.model;
        options.include = Globs::new(self.include)?;
        options.commit = self.recorded.into_options();
        options.commit.exclude = Globs::new(self.exclude)?;
        options.from_cache = self.from_cache;
        options.downloads = self.downloads.into();
        options.download_dir = (self.download_dir)
            .or_else(|| context.settings.cache_dir.as_ref().map(|cache| cache.join("downloads")));
        let Some(repo) = self.repo.as_ref().filter(|_| !self.all) else {
            return hub_cache::import_all(context, self.repo.as_deref(), &options);
        };
        let (store, hub) = (context.store()?, HubSettings::from_variables(std::env::vars_os()));
        let report = shardstore_hub::import(&store, repo, &options, &hub, context.progress.clone())
            .map_err(|error| explain(error, options.from_cache))?;
        context.remark(|page| {
            commit::remarks(page, &report.stored);
            if let Some(lacks) = &report.lacks {
                let model = &report.stored.model;
                page.line(format!(
                    "note: the cached snapshot lacks {lacks}, so it is stored as {model}"
                ));
            }
        });
        context.print(&report, |page| {
            let how = match report.downloaded_bytes {
                _ if options.from_cache => "read from the Hub cache".into(),
                0 => "nothing to download".into(),
                bytes => format!("downloaded {}", size(bytes)),
            };
            page.line(format!("{} at {:.12}: {how}.", report.repo, report.commit));
            commit::summary(page, &report.stored);
        })
    }
}

pub fn explain(error: Error, from_cache: bool) -> Failure {
    const INCOMPLETE: &str =
        "check any --include and --exclude, or store the files as they are with --allow-broken";
    let hint = match &error {
        Error::UnknownRepo { .. } | Error::AccessDenied { .. } => {
            "check the name; a private repo needs a token, from HF_TOKEN or `hf auth login`"
        }
        Error::UnknownRevision { .. } => "give --revision a branch, tag or commit of the repo",
        Error::Gated { .. } => {
            "ask for access on the repo's page, and give your token in HF_TOKEN or `hf auth login`"
        }
        Error::Unavailable { .. } => {
            "check the name, the network, HTTPS_PROXY and HF_ENDPOINT, then run this again to continue"
        }
        Error::BadAnswer { .. } => {
            "no revision was made; check that HF_ENDPOINT is the address of a working Hub"
        }
        Error::Mismatch { .. } if from_cache => {
            "no revision was made; download the file again, or import without --from-cache"
        }
        Error::Mismatch { .. } => {
            "no revision was made; run this again, and if it fails again, check your mirror or proxy"
        }
        Error::MissingShards { .. } | Error::Store(shardstore::Error::BrokenModel { .. }) => {
            match from_cache {
                true => "import without --from-cache, or store what is there with --allow-broken",
                false => INCOMPLETE,
            }
        }
        Error::NothingToImport { .. } => "check any --include and --exclude patterns",
        Error::Offline => "unset HF_HUB_OFFLINE, or import from the local cache with --from-cache",
        Error::NotCached { cached, .. } if !cached.is_empty() => {
            &format!("give --revision one of {}", cached.join(", "))
        }
        Error::NotCached { .. } => "check HF_HUB_CACHE and HF_HOME, or import without --from-cache",
        Error::EmptyCache { .. } => "check HF_HUB_CACHE and HF_HOME",
        _ => return failure(error, None),
    };
    let hint = hint.to_owned();
    failure(error, Some(hint))
}

/// If `hint` is `None`, an error of the store gets its usual hint.
pub fn failure(error: Error, hint: Option<String>) -> Failure {
    let failure = match error {
        Error::Store(error) => error.into(),
        other => Failure {
            status: if other.is_data_problem() { Status::DataProblem } else { Status::Failed },
            code: other.code(),
            ..Failure::usage(other.to_string())
        },
    };
    Failure { hint, ..failure }
}
