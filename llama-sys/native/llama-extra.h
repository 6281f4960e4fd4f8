// What the safe crate must know or do, and llama.h does not offer.

#pragma once

#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

// A weight by its GGUF name, or NULL.
const struct ggml_tensor * lmrs_extra_tensor(const struct llama_model * model, const char * name);

struct lmrs_extra_layer_shape {
    uint32_t heads;  // 0 for a layer without attention
    uint32_t key_width;
    uint32_t value_width;
};

// `layer` is below llama_model_n_layer.
struct lmrs_extra_layer_shape lmrs_extra_layer(const struct llama_model * model, int32_t layer);

struct lmrs_extra_gpu_share {
    uint32_t layers;  // the output counts as one
    uint64_t bytes;   // of weights
};

// What the model keeps on GPUs.
struct lmrs_extra_gpu_share lmrs_extra_on_gpu(const struct llama_model * model);

// For a model loaded with `no_alloc`: whether each of its GPUs has room for it and such a context.
bool lmrs_extra_fits(struct llama_model * model, struct llama_context_params params);

// Whether the memory is only cells of keys and values, one per token, which can be edited freely.
bool lmrs_extra_is_plain_cache(const struct llama_context * context);

// Writes, for up to `room` cells of the cache that `layer` attends to, the position that the cell
// holds for `sequence`, or -1. False if the layer has no such cache.
bool lmrs_extra_cell_positions(const struct llama_context * context, int32_t layer, llama_seq_id sequence,
                               llama_pos * positions, size_t room);

// Whether moving a token to another position amounts to rotating its key in the layers that
// llama.cpp rotates. llama_memory_can_shift also says yes where it does not.
bool lmrs_extra_keys_rotate(const struct llama_context * context);

// llama_memory_seq_div for a plain cache. That one rotates the keys the wrong way.
void lmrs_extra_divide(struct llama_context * context, llama_seq_id sequence, llama_pos start, llama_pos end, int divisor);

// Carries out shifts and copies now. llama.cpp waits for the next decode, and saves stale data.
void lmrs_extra_apply_shift(struct llama_context * context);

// Replaces `cb_eval`, so that a context pays for a callback only while it needs one.
void lmrs_extra_set_eval_callback(struct llama_context * context, ggml_backend_sched_eval_callback callback, void * data);

// Asks the system to back this memory with huge pages, which are several times quicker to fill.
void lmrs_extra_prefer_huge_pages(void * data, size_t size);

struct lmrs_extra_model_shape {
    const char * architecture;
    uint32_t     layers;
    uint32_t     heads;
    uint32_t     kv_heads;
};

// Changes each tensor's type to the one that llama_model_quantize would give it. They are all the
// tensors of a model without experts, in the order of its layers.
void lmrs_extra_choose_types(struct lmrs_extra_model_shape shape, enum llama_ftype mix, struct ggml_tensor * tensors,
                             size_t count);

#ifdef __cplusplus
}
#endif
