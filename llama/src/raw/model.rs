use std::any::Any;
use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use llama_sys::ggml::cpu::{Weights, with_weights};
use llama_sys::{self as sys, ggml};

use super::tensor::Tensor;
use super::{
    Readout, blame, c_path, catch, context, device, init, is_out_of_memory, log, logged_failure,
    text,
};
use crate::model::{Facts, LayerShape};
use crate::{DeviceKind, Error, MetadataValue, ModelOptions, Result, Split};

pub struct Model {
    pointer: NonNull<sys::llama_model>,
    /// `None` when only the vocabulary was loaded.
    facts: Option<Facts>,
    /// Adapters and YaRN contexts write to the model, which other contexts read.
    lock: RwLock<()>,
    /// llama.cpp keeps a pointer to this.
    _tensor_rules: Box<[sys::llama_model_tensor_buft_override; 2]>,
    /// Keeps the connections open.
    #[cfg(feature = "rpc")]
    _workers: super::rpc::Workers,
}

// SAFETY: a loaded model is tied to no thread.
unsafe impl Send for Model {}
// SAFETY: the engine's few writes to it, and whatever could read those, hold `lock`.
unsafe impl Sync for Model {}

/// How much of a model to load.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Vocabulary,
    /// Everything but the weights' data. Such a model must not be evaluated.
    Sizes,
    Weights,
}

/// What a dry run says of some options.
pub struct Plan {
    pub gpu_layers: usize,
    /// Whether the GPUs have room for those layers, and for the context that the options name.
    pub fits: bool,
}

const EXPERT_TENSORS: &CStr = c"\\.ffn_(up|down|gate|gate_up)_(ch|)exps";

struct Watcher<'a> {
    /// Gets the fraction done, and returns whether to go on.
    report: &'a dyn Fn(f32) -> bool,
    cancelled: bool,
    panic: Option<Box<dyn Any + Send>>,
}

impl Model {
    pub fn load(
        paths: &[&Path],
        options: &ModelOptions,
        vocab_only: bool,
        report: &dyn Fn(f32) -> bool,
    ) -> Result<Self> {
        let extent = if vocab_only { Extent::Vocabulary } else { Extent::Weights };
        Self::open(paths, options, extent, report)
    }

    /// Works out sizes, without reading a weight.
    pub fn plan(paths: &[&Path], options: &ModelOptions) -> Result<Plan> {
        let model = Self::open(paths, options, Extent::Sizes, &|_| true)?;
        let facts = model.facts()?;
        let capacity = options.room_for.check(facts)?;
        let params = context::parameters(&options.room_for, capacity, Readout::Logits);
        // SAFETY: nothing else has the model, and the barrier turns a failed check into an error.
        let fits = catch(|out| unsafe { sys::try_extra_fits(out, model.as_ptr(), params) });
        // If the engine cannot make this context, the error belongs to whoever asks for one.
        Ok(Plan { gpu_layers: facts.gpu_layers, fits: fits.unwrap_or(true) })
    }

    fn open(
        paths: &[&Path],
        options: &ModelOptions,
        extent: Extent,
        report: &dyn Fn(f32) -> bool,
    ) -> Result<Self> {
        init()?;
        let names = paths.iter().map(|path| c_path(path)).collect::<Result<Vec<_>>>()?;
        let mut names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let mut devices = options.devices.as_deref().map(devices_named).transpose()?;
        #[cfg(feature = "rpc")]
        let workers = super::rpc::Workers::connect(&options.workers)?;
        #[cfg(feature = "rpc")]
        workers.put_first(&mut devices)?;
        if options.gpu_layers == Some(0) {
            // Or the engine would still send each large batch, with the weights, to a GPU.
            devices = Some(vec![ptr::null_mut()]);
        }
        let shares = device_shares(&options.device_shares)?;
        let overrides = metadata_overrides(options)?;
        let mut watcher = Watcher { report, cancelled: false, panic: None };
        let mut rules = Box::<[sys::llama_model_tensor_buft_override; 2]>::default();

        // SAFETY: it has no preconditions.
        let mut params = unsafe { sys::llama_model_default_params() };
        if options.experts_on_cpu {
            rules[0].pattern = EXPERT_TENSORS.as_ptr();
            // SAFETY: it returns a static.
            rules[0].buft = unsafe { ggml::ggml_backend_cpu_buffer_type() };
            params.tensor_buft_overrides = rules.as_ptr();
        }
        params.devices = devices.as_mut().map_or(ptr::null_mut(), |list| list.as_mut_ptr());
        params.n_gpu_layers = options.gpu_layers.map_or(-1, |n| n.min(i32::MAX as usize) as i32);
        params.split_mode = match options.split {
            Split::Layers => sys::LLAMA_SPLIT_MODE_LAYER,
            Split::Rows => sys::LLAMA_SPLIT_MODE_ROW,
        };
        params.load_mode = match (options.mmap, options.mlock) {
            (false, false) => sys::LLAMA_LOAD_MODE_NONE,
            (true, false) => sys::LLAMA_LOAD_MODE_MMAP,
            (false, true) => sys::LLAMA_LOAD_MODE_MLOCK,
            (true, true) => sys::LLAMA_LOAD_MODE_MMAP_MLOCK,
        };
        if !options.mmap {
            params.lazy_mode = sys::LLAMA_LAZY_MODE_OFF;
        }
        params.tensor_split = shares.as_ptr();
        params.kv_overrides = overrides.as_ptr();
        params.progress_callback = Some(on_progress);
        params.progress_callback_user_data = (&raw mut watcher).cast();
        params.vocab_only = extent == Extent::Vocabulary;
        params.check_tensors = options.check_tensors;
        if extent == Extent::Sizes {
            (params.no_alloc, params.use_extra_bufts) = (true, false);
            params.load_mode = sys::LLAMA_LOAD_MODE_NONE;
        }

        let weights = match (options.mmap, options.mlock) {
            (true, _) => Weights::Mapped,
            (false, true) => Weights::Locked,
            (false, false) => Weights::Packed,
        };
        let loaded = with_weights(weights, || {
            // SAFETY: the lists are terminated as llama.h asks. The engine reads them only during
            // the call, but for `rules`, which the model keeps.
            catch(|out| unsafe {
                sys::try_llama_model_load_from_splits(out, names.as_mut_ptr(), names.len(), params)
            })
        });
        if let Some(panic) = watcher.panic {
            resume_unwind(panic);
        }
        if watcher.cancelled {
            return Err(Error::LoadCancelled);
        }
        let pointer = loaded
            .and_then(|pointer| NonNull::new(pointer).ok_or_else(logged_failure))
            .map_err(|error| match is_out_of_memory(&error) {
            true => error,
            false => blame(paths.first().copied().unwrap_or(Path::new("")))(error),
        })?;
        let mut model = Self {
            pointer,
            facts: None,
            lock: RwLock::new(()),
            _tensor_rules: rules,
            #[cfg(feature = "rpc")]
            _workers: workers,
        };
        let complaint = log::take_error();
        if complaint.contains(log::IGNORED_OVERRIDE) {
            return Err(Error::InvalidArgument(complaint));
        }
        if extent != Extent::Vocabulary {
            model.facts = Some(model.read_facts()?);
        }
        Ok(model)
    }

    pub(super) fn as_ptr(&self) -> *mut sys::llama_model {
        self.pointer.as_ptr()
    }

    pub(super) fn reading(&self) -> RwLockReadGuard<'_, ()> {
        self.lock.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn writing(&self) -> RwLockWriteGuard<'_, ()> {
        self.lock.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails when only the vocabulary was loaded.
    pub fn facts(&self) -> Result<&Facts> {
        self.facts.as_ref().ok_or_else(|| Error::Unsupported("the model has no weights".into()))
    }

    /// A weight by its GGUF name.
    pub fn tensor(&self, name: &CStr) -> Option<Tensor<'_>> {
        // SAFETY: weights live, unchanged, as long as the model.
        unsafe { Tensor::new(sys::extra_tensor(self.as_ptr(), name.as_ptr())) }
    }

    fn read_facts(&self) -> Result<Facts> {
        let model = self.as_ptr();
        let mut description = [0 as c_char; 256];
        // SAFETY: the buffer's size is passed with it.
        catch(|out| unsafe {
            sys::try_llama_model_desc(out, model, description.as_mut_ptr(), 256)
        })?;
        let count = |number: i32| number.max(0) as usize;
        // SAFETY: the model has its weights, is not yet shared, and each layer index is in range.
        unsafe {
            let layers = (0..sys::llama_model_n_layer(model)).map(|layer| {
                let shape = sys::extra_layer(model, layer);
                LayerShape {
                    heads: shape.heads as usize,
                    key_width: shape.key_width as usize,
                    value_width: shape.value_width as usize,
                }
            });
            let layers: Vec<_> = layers.collect();
            let on_gpu = sys::extra_on_gpu(model);
            Ok(Facts {
                description: text(description.as_ptr()),
                vocab_size: count(sys::llama_vocab_n_tokens(sys::llama_model_get_vocab(model))),
                width: count(sys::llama_model_n_embd(model)),
                output_width: count(sys::llama_model_n_embd_out(model)),
                kv_heads: if layers.is_empty() {
                    0
                } else {
                    count(sys::llama_model_n_head_kv(model))
                },
                layers,
                trained_length: count(sys::llama_model_n_ctx_train(model)),
                sliding_window: count(sys::llama_model_n_swa(model)),
                learned_positions: self.tensor(c"position_embd.weight").map(|t| t.shape()[1]),
                classes: sys::llama_model_n_cls_out(model) as usize,
                parameters: sys::llama_model_n_params(model),
                size: sys::llama_model_size(model),
                gpu_layers: on_gpu.layers as usize,
                gpu_size: on_gpu.bytes,
                recurrent: sys::llama_model_is_recurrent(model),
                hybrid: sys::llama_model_is_hybrid(model),
                diffusion: sys::llama_model_is_diffusion(model),
                has_encoder: sys::llama_model_has_encoder(model),
                has_decoder: sys::llama_model_has_decoder(model),
            })
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: contexts, adapters and vocabularies hold this value, so none is left.
        unsafe { sys::llama_model_free(self.as_ptr()) }
    }
}

unsafe extern "C" fn on_progress(fraction: f32, watcher: *mut c_void) -> bool {
    // SAFETY: `load` passes its watcher, and the engine calls back on that thread.
    let watcher = unsafe { &mut *watcher.cast::<Watcher<'_>>() };
    match catch_unwind(AssertUnwindSafe(|| (watcher.report)(fraction))) {
        Ok(go_on) => watcher.cancelled |= !go_on,
        Err(panic) => (watcher.cancelled, watcher.panic) = (true, Some(panic)),
    }
    !watcher.cancelled
}

fn devices_named(names: &[String]) -> Result<Vec<ggml::ggml_backend_dev_t>> {
    let mut gpus: Vec<_> = device::devices()?.into_iter().zip(device::handles()).collect();
    gpus.retain(|(device, _)| matches!(device.kind, DeviceKind::Gpu | DeviceKind::IntegratedGpu));
    let take = |name: &String| {
        let index = gpus.iter().position(|(device, _)| device.name.eq_ignore_ascii_case(name));
        index.map(|index| gpus.remove(index).1).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "`{name}` is not a GPU in `llama::devices()`, or is repeated"
            ))
        })
    };
    names.iter().map(take).chain([Ok(ptr::null_mut())]).collect()
}

fn device_shares(shares: &[f32]) -> Result<Vec<f32>> {
    // SAFETY: it returns a constant.
    let most = unsafe { sys::llama_max_devices() };
    if shares.len() > most || shares.iter().any(|share| !(0.0..=1e12).contains(share)) {
        return Err(Error::InvalidArgument(format!(
            "device shares must be at most {most} finite numbers, none negative"
        )));
    }
    let mut padded = shares.to_vec();
    padded.resize(most, 0.0);
    Ok(padded)
}

fn metadata_overrides(options: &ModelOptions) -> Result<Vec<sys::llama_model_kv_override>> {
    let fixed = |text: &str| {
        if text.len() >= 128 || text.contains('\0') {
            return Err(Error::InvalidArgument(format!(
                "a metadata override's key and text must be under 128 bytes, without NUL: {text:?}"
            )));
        }
        Ok(std::array::from_fn(|index| text.as_bytes().get(index).map_or(0, |&b| b as c_char)))
    };
    let mut list = Vec::new();
    for (key, value) in &options.metadata {
        let mut entry = sys::llama_model_kv_override { key: fixed(key)?, ..Default::default() };
        let slot = &mut entry.__bindgen_anon_1;
        match value {
            MetadataValue::Integer(v) => {
                (entry.tag, slot.val_i64) = (sys::LLAMA_KV_OVERRIDE_TYPE_INT, *v)
            }
            MetadataValue::Float(v) => {
                (entry.tag, slot.val_f64) = (sys::LLAMA_KV_OVERRIDE_TYPE_FLOAT, *v)
            }
            MetadataValue::Bool(v) => {
                (entry.tag, slot.val_bool) = (sys::LLAMA_KV_OVERRIDE_TYPE_BOOL, *v)
            }
            MetadataValue::Text(v) => {
                (entry.tag, slot.val_str) = (sys::LLAMA_KV_OVERRIDE_TYPE_STR, fixed(v)?)
            }
        }
        if !key.is_empty() {
            list.push(entry);
        }
    }
    // An empty key ends the list.
    list.push(Default::default());
    Ok(list)
}
