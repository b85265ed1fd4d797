//! Downloads a model's files from the Hugging Face hub.
//!
//! The `hf-hub` crate trusts only its own list of certificates, and so fails behind a proxy that the
//! system trusts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io, process};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// Returns a folder that holds these files of a model, and downloads those that it lacks.
pub fn fetch(model: &str, files: &[&str]) -> Result<PathBuf> {
    let default = || Some(env::home_dir()?.join(".cache/huggingface"));
    let home = variable("HF_HOME").map(PathBuf::from).or_else(default);
    let home = home.context("there is no home folder; set HF_HOME")?;
    let folder = home.join("assets/burn-on-ze").join(model);
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    for file in files.iter().filter(|file| !folder.join(file).exists()) {
        let url = format!("{endpoint}/{model}/resolve/main/{file}");
        download(&url, &folder, file).with_context(|| {
            format!("cannot download {url}\n  help: `--model FOLDER` uses a copy of your own")
        })?;
    }
    Ok(folder)
}

fn download(url: &str, folder: &Path, file: &str) -> Result<()> {
    let is_offline = variable("HF_HUB_OFFLINE").is_some_and(|it| it != "0");
    ensure!(!is_offline, "HF_HUB_OFFLINE is set");
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(10), |it| it.parse());
    let timeout = Duration::from_secs(seconds.context("HF_HUB_DOWNLOAD_TIMEOUT is no number")?);
    #[allow(deprecated, reason = "the other provider is far slower to build")]
    let cryptography = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(cryptography.into());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(timeout))
        .timeout_recv_response(Some(timeout))
        .timeout_recv_body(Some(Duration::from_secs(3600)));
    let body = config.build().new_agent().get(url).call()?.into_body();

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}")?;
    let bar = body
        .content_length()
        .map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(file.to_owned());
    // The rename comes last, so an interrupted download is never taken for the file.
    fs::create_dir_all(folder)?;
    let partial = folder.join(format!("{file}.{}.part", process::id()));
    io::copy(
        &mut bar.wrap_read(body.into_reader()),
        &mut File::create(&partial)?,
    )?;
    Ok(fs::rename(partial, folder.join(file))?)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
