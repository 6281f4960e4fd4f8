// The only file that uses llama.cpp's internal headers: check it when the pin moves.

#include "llama-extra.h"

#include "gpu/room.h"
#include "llama-context.h"
#include "llama-cpp.h"
#include "llama-ext.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-memory-hybrid-iswa.h"
#include "llama-memory-hybrid.h"
#include "llama-model.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>
#include <stdexcept>
#include <vector>

#if defined(__linux__)
#    include <sys/mman.h>
#endif

const ggml_tensor * lmrs_extra_tensor(const llama_model * model, const char * name) {
    return model->get_tensor(name);
}

lmrs_extra_layer_shape lmrs_extra_layer(const llama_model * model, int32_t layer) {
    const llama_hparams & shape = model->hparams;
    const uint32_t heads = shape.is_recr(layer) ? 0 : shape.n_head(layer);
    return { heads, shape.n_embd_head_k(layer), shape.n_embd_head_v(layer) };
}

static bool is_gpu(ggml_backend_dev_t device) {
    return device && ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU;
}

// Null for host memory, which a GPU's back end may also allocate.
static ggml_backend_dev_t gpu_of(ggml_backend_buffer_type_t place) {
    const ggml_backend_dev_t device = ggml_backend_buft_get_device(place);
    return is_gpu(device) && !ggml_backend_buft_is_host(place) ? device : nullptr;
}

lmrs_extra_gpu_share lmrs_extra_on_gpu(const llama_model * model) {
    lmrs_extra_gpu_share share = { is_gpu(model->dev_output()), 0 };
    for (uint32_t layer = 0; layer < model->hparams.n_layer_all; layer++) {
        share.layers += is_gpu(model->dev_layer(layer));
    }
    for (const auto & [name, tensor] : model->tensors_by_name) {
        if (tensor->buffer && gpu_of(ggml_backend_buffer_get_type(tensor->buffer))) {
            share.bytes += ggml_nbytes(tensor);
        }
    }
    return share;
}

bool lmrs_extra_fits(llama_model * model, llama_context_params params) {
    std::map<ggml_backend_dev_t, size_t> needs;
    {
        const llama_context_ptr context(llama_init_from_model(model, params));
        if (!context) {
            throw std::runtime_error("cannot plan a context");
        }
        for (const auto & [place, sizes] : context->memory_breakdown()) {
            needs[gpu_of(place)] += sizes.total();
        }
    }
    needs.erase(nullptr);
    return std::all_of(needs.begin(), needs.end(), [](const auto & need) { return lmrs_has_room(need.first, need.second); });
}

bool lmrs_extra_is_plain_cache(const llama_context * context) {
    const llama_memory_t memory = context->get_memory();
    return dynamic_cast<llama_kv_cache *>(memory) || dynamic_cast<llama_kv_cache_iswa *>(memory);
}

static const llama_kv_cache * cache_of(llama_memory_t memory, bool sliding) {
    if (auto * hybrid = dynamic_cast<llama_memory_hybrid *>(memory)) {
        return hybrid->get_mem_attn();
    }
    if (auto * hybrid = dynamic_cast<llama_memory_hybrid_iswa *>(memory)) {
        memory = hybrid->get_mem_attn();
    }
    if (auto * pair = dynamic_cast<llama_kv_cache_iswa *>(memory)) {
        return sliding ? pair->get_swa() : pair->get_base();
    }
    return dynamic_cast<llama_kv_cache *>(memory);
}

bool lmrs_extra_cell_positions(const llama_context * context, int32_t layer, llama_seq_id sequence,
                               llama_pos * positions, size_t room) {
    const llama_kv_cache * cache = cache_of(context->get_memory(), context->get_model().hparams.is_swa(layer));
    if (!cache) {
        return false;
    }
    const llama_kv_cells & cells = cache->get_cells(sequence);
    for (size_t cell = 0; cell < room; cell++) {
        positions[cell] = cell < cells.size() && cells.seq_has(cell, sequence) ? cells.pos_get(cell) : -1;
    }
    return true;
}

bool lmrs_extra_keys_rotate(const llama_context * context) {
    const llama_model * model = &context->get_model();
    const llama_hparams & shape = model->hparams;
    const llama_cparams & rope = context->get_cparams();
    // Architectures differ in which of these settings reach their sliding-window layers.
    const bool overridden = rope.rope_freq_base != shape.rope_freq_base_train ||
                            rope.rope_freq_scale != shape.rope_freq_scale_train;
    const bool uneven_yarn = rope.yarn_ext_factor != 0.0f && rope.rope_freq_scale != shape.rope_freq_scale_train_swa;
    if (shape.is_swa_any() && (overridden || uneven_yarn)) {
        return false;
    }
    switch (model->arch) {
        // These leave RoPE out of some layers, and do not tell the cache.
        case LLM_ARCH_AFMOE:
        case LLM_ARCH_COHERE2:
        case LLM_ARCH_COHERE2MOE:
        case LLM_ARCH_EXAONE4:
        case LLM_ARCH_EXAONE_MOE:
        case LLM_ARCH_LLAMA4:
        case LLM_ARCH_MUSE_GLIMMER:
        case LLM_ARCH_SMALLTHINKER:
        case LLM_ARCH_SMOLLM3:
        // These scale each channel of a key after rotating it.
        case LLM_ARCH_HUNYUAN_DENSE:
        case LLM_ARCH_HUNYUAN_MOE:
        case LLM_ARCH_HUNYUAN_VL:
        case LLM_ARCH_MAINCODER:
            return false;
        default:
            return llama_model_rope_type(model) != LLAMA_ROPE_TYPE_NONE && !model->pos_embd &&
                   shape.f_max_alibi_bias == 0.0f;
    }
}

// A plain cache has one part, or one for full and one for sliding-window layers.
static std::set<const llama_kv_cache *> parts_of(const llama_context * context) {
    return { cache_of(context->get_memory(), false), cache_of(context->get_memory(), true) };
}

void lmrs_extra_divide(llama_context * context, llama_seq_id sequence, llama_pos start, llama_pos end, int divisor) {
    for (const llama_kv_cache * cache : parts_of(context)) {
        auto & cells = const_cast<llama_kv_cells &>(cache->get_cells(sequence));
        for (uint32_t cell = 0; cell < cells.size(); cell++) {
            if (cells.seq_has(cell, sequence) && cells.pos_in(cell, start, end)) {
                cells.pos_add(cell, cells.pos_get(cell) / divisor - cells.pos_get(cell));
            }
        }
    }
}

void lmrs_extra_apply_shift(llama_context * context) {
    if (!lmrs_extra_is_plain_cache(context)) {
        context->memory_update(false);
        return;
    }
    // llama.cpp aborts on a part that has no layer to rotate.
    const auto rotates = [&](uint32_t layer) { return context->get_model().hparams.has_rope(layer); };
    for (const llama_kv_cache * cache : parts_of(context)) {
        const auto layers = cache->get_layer_ids();
        if (std::none_of(layers.begin(), layers.end(), rotates)) {
            const_cast<llama_kv_cells &>(cache->get_cells(0)).reset_shift();
        }
    }
    // RoPE also scales by an attention factor, which the cached keys already carry. This one
    // comes out as 1.
    struct restore_factor {
        llama_cparams & rope;
        const float factor = rope.yarn_attn_factor;
        ~restore_factor() { rope.yarn_attn_factor = factor; }
    } scope{ const_cast<llama_cparams &>(context->get_cparams()) };
    const float yarn = scope.rope.yarn_ext_factor == 0.0f ? 0.0f : 0.1f * std::log(1.0f / scope.rope.rope_freq_scale);
    scope.rope.yarn_attn_factor = 1.0f / (1.0f + yarn);
    context->memory_update(false);
}

void lmrs_extra_set_eval_callback(llama_context * context, ggml_backend_sched_eval_callback callback, void * data) {
    // The parameters serve graphs yet to be built, and the scheduler one that is reused.
    auto & parameters = const_cast<llama_cparams &>(context->get_cparams());
    parameters.cb_eval = callback;
    parameters.cb_eval_user_data = data;
    ggml_backend_sched_set_eval_callback(context->get_sched(), callback, data);
}

void lmrs_extra_prefer_huge_pages(void * data, size_t size) {
#if defined(MADV_HUGEPAGE)
    const size_t page = 2 << 20, skipped = -reinterpret_cast<uintptr_t>(data) % page;
    if (size >= skipped + page) {
        madvise(static_cast<char *>(data) + skipped, (size - skipped) / page * page, MADV_HUGEPAGE);
    }
#endif
}

void lmrs_extra_choose_types(lmrs_extra_model_shape shape, llama_ftype mix, ggml_tensor * tensors, size_t count) {
    if (shape.layers == 0 || shape.layers > LLAMA_MAX_LAYERS) {
        throw std::runtime_error("the number of layers is out of range");
    }
    llama_quant_model_desc description = {};
    description.architecture = shape.architecture;
    description.n_layer      = shape.layers;
    description.n_head       = shape.heads;
    description.n_head_kv    = shape.kv_heads;
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = mix;
    const std::unique_ptr<llama_model> model(llama_quant_model_from_metadata(&description));
    const std::unique_ptr<quantize_state_impl, decltype(&llama_quant_free)> state(
        llama_quant_init(model.get(), &params), llama_quant_free);

    std::vector<ggml_tensor *> list(count);
    std::vector<ggml_type>     types(count);
    for (size_t i = 0; i < count; i++) {
        list[i] = &tensors[i];
    }
    llama_quant_compute_types(state.get(), mix, list.data(), types.data(), count);
    for (size_t i = 0; i < count; i++) {
        tensors[i].type = types[i];
    }
}
