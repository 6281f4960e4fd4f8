// Graph nodes that work on the caller's states where they lie, so that no step copies a whole one.
// They run on the CPU. Activations have a column per token; each state has an equal run of them.

#pragma once

#include "ggml.h"

namespace lmrs_rwkv {

// The same range of each state in a step. It must outlive the graph.
struct StatePart {
    // Set before each step.
    float * const * const * states;
    int64_t                 count;
    int64_t                 offset;
    int64_t                 length;

    float * of(int64_t state) const { return (*states)[state] + offset; }
};

// The part, with a column per state.
ggml_tensor * read_state(ggml_context * ctx, StatePart * part);

// Writes `values`, once `read` has been computed.
ggml_tensor * write_state(ggml_context * ctx, StatePart * part, ggml_tensor * values, ggml_tensor * read);

// v4's recurrence, for which ggml has no operation, times the sigmoid of r.
ggml_tensor * wkv4(ggml_context * ctx, StatePart * memory, ggml_tensor * r, ggml_tensor * k, ggml_tensor * v,
                   ggml_tensor * bonus, ggml_tensor * decay);

// ggml_rwkv_wkv7 for any head size, in place.
ggml_tensor * wkv7(ggml_context * ctx, StatePart * memory, ggml_tensor * r, ggml_tensor * w, ggml_tensor * k,
                   ggml_tensor * v, ggml_tensor * a, ggml_tensor * b);

}  // namespace lmrs_rwkv
