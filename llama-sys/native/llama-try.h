// llama.cpp's functions that can throw, behind the exception barrier.

#pragma once

#include "barrier.h"
#include "llama-extra.h"
#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

TRY_ASSERTS(struct llama_model *, llama_model_load_from_splits,
    (const char ** paths, size_t count, struct llama_model_params params), (paths, count, params))
TRY_ASSERTS(uint32_t, llama_model_quantize,
    (const char * input, const char * output, const llama_model_quantize_params * params), (input, output, params))
TRY(int32_t, llama_model_desc, (const struct llama_model * model, char * text, size_t room), (model, text, room))
TRY_ASSERTS(struct llama_adapter_lora *, llama_adapter_lora_init,
    (struct llama_model * model, const char * path), (model, path))

TRY_ASSERTS(int32_t, llama_tokenize,
    (const struct llama_vocab * vocab, const char * text, int32_t length, llama_token * tokens, int32_t room,
     bool add_special, bool parse_special),
    (vocab, text, length, tokens, room, add_special, parse_special))
TRY_ASSERTS(int32_t, llama_token_to_piece,
    (const struct llama_vocab * vocab, llama_token token, char * text, int32_t room, int32_t lstrip, bool special),
    (vocab, token, text, room, lstrip, special))

TRY_ASSERTS(struct llama_context *, llama_init_from_model,
    (struct llama_model * model, struct llama_context_params params), (model, params))
TRY(int32_t, llama_set_adapters_lora,
    (struct llama_context * context, struct llama_adapter_lora ** adapters, size_t count, float * scales),
    (context, adapters, count, scales))
TRY(int32_t, llama_set_adapter_cvec,
    (struct llama_context * context, const float * data, size_t length, int32_t width, int32_t first, int32_t last),
    (context, data, length, width, first, last))

TRY(struct llama_batch_ext *, llama_batch_ext_init, (struct llama_context * context), (context))
TRY(int32_t, llama_batch_ext_add_token,
    (struct llama_batch_ext * batch, llama_seq_id sequence, llama_token token), (batch, sequence, token))
TRY(int32_t, llama_batch_ext_add_embd,
    (struct llama_batch_ext * batch, llama_seq_id sequence, struct llama_embd row), (batch, sequence, row))
TRY(int32_t, llama_process,
    (struct llama_context * context, enum llama_process_type kind, struct llama_batch_ext * batch), (context, kind, batch))
TRY(float *, llama_get_logits_ith, (struct llama_context * context, int32_t index), (context, index))
TRY(float *, llama_get_embeddings_ith, (struct llama_context * context, int32_t index), (context, index))
TRY(float *, llama_get_embeddings_seq, (struct llama_context * context, llama_seq_id sequence), (context, sequence))

TRY_VOID(llama_memory_clear, (llama_memory_t memory, bool data), (memory, data))
TRY(bool, llama_memory_seq_rm,
    (llama_memory_t memory, llama_seq_id sequence, llama_pos start, llama_pos end), (memory, sequence, start, end))
TRY_VOID(llama_memory_seq_cp,
    (llama_memory_t memory, llama_seq_id from, llama_seq_id to, llama_pos start, llama_pos end),
    (memory, from, to, start, end))
TRY_VOID(llama_memory_seq_add,
    (llama_memory_t memory, llama_seq_id sequence, llama_pos start, llama_pos end, llama_pos delta),
    (memory, sequence, start, end, delta))

TRY(size_t, llama_state_get_size, (struct llama_context * context), (context))
TRY(size_t, llama_state_get_data, (struct llama_context * context, uint8_t * data, size_t size), (context, data, size))
TRY_ASSERTS(size_t, llama_state_set_data,
    (struct llama_context * context, const uint8_t * data, size_t size), (context, data, size))
TRY(size_t, llama_state_seq_get_size, (struct llama_context * context, llama_seq_id sequence), (context, sequence))
TRY(size_t, llama_state_seq_get_data,
    (struct llama_context * context, uint8_t * data, size_t size, llama_seq_id sequence), (context, data, size, sequence))
TRY_ASSERTS(size_t, llama_state_seq_set_data,
    (struct llama_context * context, const uint8_t * data, size_t size, llama_seq_id sequence),
    (context, data, size, sequence))

#define extra_fits lmrs_extra_fits
TRY_ASSERTS(bool, extra_fits, (struct llama_model * model, struct llama_context_params params), (model, params))
#define extra_apply_shift lmrs_extra_apply_shift
TRY_VOID(extra_apply_shift, (struct llama_context * context), (context))
#define extra_divide lmrs_extra_divide
TRY_VOID(extra_divide,
    (struct llama_context * context, llama_seq_id sequence, llama_pos start, llama_pos end, int divisor),
    (context, sequence, start, end, divisor))
#define extra_choose_types lmrs_extra_choose_types
TRY_VOID(extra_choose_types,
    (struct lmrs_extra_model_shape shape, enum llama_ftype mix, struct ggml_tensor * tensors, size_t count),
    (shape, mix, tensors, count))

#ifdef __cplusplus
}
#endif
