//! Each module needs its own kind of machine. `.ci/vulkan` and `.ci/cuda` provide them.

use llama::{Context, ContextOptions, DeviceKind, Model, ModelOptions, Result};
use tiny_models::{Gguf, Kind, Tiny};

use crate::support::*;

/// A software driver takes minutes to compile each of flash attention's shaders.
fn options() -> ContextOptions {
    crate::support::options().flash_attention(false)
}

fn context(model: &Model) -> Context {
    Context::new(model, options()).unwrap()
}

fn load_with(file: &Gguf, options: ModelOptions) -> Result<Model> {
    with_file(file, |path| Model::load_with(path, options))
}

fn with_layers(file: &Gguf, layers: usize) -> Model {
    load_with(file, ModelOptions::default().gpu_layers(layers)).unwrap()
}

/// The prompt is long enough for a GPU to borrow the weights of the CPU's layers.
#[track_caller]
fn assert_agrees_with_cpu(context: &mut Context, file: &Gguf) {
    let cpu = &mut self::context(&with_layers(file, 0));
    for tokens in [tokens(1, 70), tokens(2, 1)] {
        assert_close(&feed(context, A, &tokens), &feed(cpu, A, &tokens));
    }
}

/// Each layer has 1.3 MB of weights, and 1 KiB of cache for each token.
fn eight_layers() -> Gguf {
    Tiny { layers: 8, width: 256, heads: 4, kv_heads: 4, ..Tiny::new(Kind::Rope) }.build()
}

mod present {
    use llama::Split;

    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn every_decoder_agrees_with_the_cpu_however_many_layers_move() {
        for kind in DECODERS {
            let file = Tiny::new(kind).build();
            let models = [with_layers(&file, 0), with_layers(&file, 2), load(&file)];
            assert_eq!(models.each_ref().map(Model::gpu_layers), [0, 2, 3], "{kind:?}");
            let [none, some, all] = models.each_ref().map(Model::gpu_size);
            assert!(none == 0 && 0 < some && some < all, "{kind:?}");
            for model in &models[1..] {
                assert_agrees_with_cpu(&mut context(model), &file);
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn experts_can_stay_on_the_cpu() {
        let file = Tiny { experts: 4, ..Tiny::new(Kind::Rope) }.build();
        let model = load_with(&file, ModelOptions::default().experts_on_cpu(true)).unwrap();
        assert!(0 < model.gpu_size() && model.gpu_size() < load(&file).gpu_size() / 2);
        assert_agrees_with_cpu(&mut context(&model), &file);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn layers_give_way_to_the_cache_that_was_announced() {
        let gpu = llama::devices().unwrap().remove(0);
        assert_ne!(gpu.kind, DeviceKind::Cpu);
        // So many, that no tensor is too large for the device. Each caches 128 bytes a token.
        let file = Tiny { layers: 300, hidden: 32, ..Tiny::new(Kind::Rope) }.build();
        let layers_beside = |capacity: u64| {
            let context = options().capacity(capacity as usize).micro_batch_size(1).sequences(1);
            let options = ModelOptions::default().devices([&gpu.name]).room_for(context);
            load_with(&file, options).unwrap().gpu_layers()
        };
        assert_eq!(layers_beside(256), 301);
        let layers = layers_beside(gpu.free_memory / (240 * 128));
        assert!((180..240).contains(&layers), "{layers}, where 240 would take every byte");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn bad_options_are_refused() {
        let file = Tiny::new(Kind::Rope).build();
        let defaults = ModelOptions::default;
        assert_refused(load_with(&file, defaults().split(Split::Rows)), "split");
        assert_refused(load_with(&file, defaults().room_for(options().capacity(0))), "capacity");
    }
}

#[cfg(feature = "vulkan")]
mod refusing {
    use llama::Error;

    use super::*;

    #[test]
    #[ignore = "needs a GPU, and GGML_VK_FORCE_MAX_BUFFER_SIZE=6000000"]
    fn layers_and_then_the_cache_move_to_the_host_unless_they_were_asked_for() {
        let file = eight_layers();
        let all = load_with(&file, ModelOptions::default().gpu_layers(9));
        assert!(matches!(all, Err(Error::Engine(_))), "{all:?}");
        let model = load(&file);
        assert!(model.gpu_layers() >= 3 && (1..6_000_000).contains(&model.gpu_size()));

        let large = options().capacity(2560).micro_batch_size(8);
        assert_refused(Context::new(&model, large.clone().cache_on_gpu(true)), "room_for");
        assert_agrees_with_cpu(&mut Context::new(&model, large).unwrap(), &file);
    }
}

mod absent {
    use super::*;

    #[test]
    #[ignore = "needs a machine with no GPU"]
    fn everything_runs_on_the_cpu() {
        let kinds: Vec<_> = llama::devices().unwrap().iter().map(|device| device.kind).collect();
        assert_eq!(kinds, [DeviceKind::Cpu]);
        let file = eight_layers();
        for model in [load(&file), with_layers(&file, 9)] {
            assert_eq!((model.gpu_layers(), model.gpu_size()), (0, 0));
            assert_agrees_with_cpu(&mut context(&model), &file);
        }
    }
}
