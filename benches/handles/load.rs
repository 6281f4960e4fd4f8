//! Loading, importing and quantising. A child process does each load, as a program would.

use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;

use llama::{Context, ContextOptions, LoadStage, Model, ModelOptions, Quantization};
use llama_workspace::bench::{Result, compare_times, figures_of, memory_of_process, millis};
use tiny_models::{Kind, Tiny};

use crate::{CHAT, Setup, fetch, fill};

const CHILD: &str = "--child";

/// Does the work that the command line asks of a child, if it does.
pub fn act_as_child() -> Result<bool> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        [CHILD, path] => {
            let mut model = None;
            let loading = millis(|| Model::load(path).map(|loaded| model = Some(loaded)))?;
            let model = model.ok_or("no model")?;
            let starting = millis(|| {
                let mut context = Context::new(&model, ContextOptions::default())?;
                fill(&mut context, 32).map(|()| context)
            })?;
            println!("{loading} {}", loading + starting);
        }
        [CHILD, folder, kind] => {
            let cache = tempfile::tempdir()?;
            let options = ModelOptions::default().cache_dir(cache.path()).import_as(kind.parse()?);
            let options = options.progress(|progress| match progress.stage {
                LoadStage::Load => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            });
            let time = millis(|| match Model::load_with(folder, options) {
                Err(llama::Error::LoadCancelled) => Ok(()),
                other => other.map(drop),
            })?;
            println!("{time} {}", memory_of_process("VmHWM")?);
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn child(path: &Path, more: &[&str]) -> Result<Vec<f64>> {
    figures_of(Command::new(std::env::current_exe()?).arg(CHILD).arg(path).args(more))
}

pub fn load(setup: &Setup) -> Result<()> {
    for path in setup.files_or(&[CHAT])? {
        let threads = crate::context(&Model::load(&path)?)?.threads();
        let name = format!("load {} MB, ms", path.metadata()?.len() / 1_000_000);
        compare_times(
            &[&name, "  and make a context and read 32 tokens"],
            5,
            &mut || child(&path, &[]),
            setup.peer.as_ref(),
            &[&"load", &path.display(), &threads],
        )?;
    }
    Ok(())
}

pub fn import(setup: &Setup) -> Result<()> {
    for folder in setup.paths.iter().filter(|path| path.is_dir()) {
        println!("{}", folder.display());
        for kind in ["F16", "Q8_0", "Q4_K_M"] {
            let parts = [&*format!("  import as {kind}, ms"), "    peak memory, MB"];
            compare_times(&parts, 1, &mut || child(folder, &[kind]), None, &[])?;
        }
    }
    Ok(())
}

pub fn quantize(setup: &Setup) -> Result<()> {
    let (input, output) = (fetch(&format!("{CHAT}:F16"))?, setup.scratch.path().join("quantised"));
    for kind in [Quantization::Q8_0, Quantization::Q4_K_M] {
        let time = millis(|| llama::quantize(&input, &output, kind))?;
        println!("quantise {} MB to {kind}: {time:.0} ms", input.metadata()?.len() / 1_000_000);
    }
    Ok(())
}

/// Resident memory over 1,000 cycles of loading, decoding and dropping.
pub fn memory(setup: &Setup) -> Result<()> {
    let path = setup.scratch.path().join("tiny");
    Tiny::new(Kind::Rope).build().write(&path);
    for cycle in 1..=1000 {
        fill(&mut Context::new(&Model::load(&path)?, ContextOptions::default().capacity(256))?, 2)?;
        if [100, 500, 1000].contains(&cycle) {
            println!("resident after {cycle} cycles: {:.1} MB", memory_of_process("VmRSS")?);
        }
    }
    Ok(())
}
