// The forward pass as a ggml graph. Its size does not depend on the number of tokens.

#pragma once

#include <deque>

#include "model.h"
#include "state_ops.h"

namespace lmrs_rwkv {

// A step takes several tokens of one state, or one token of each of several states.
struct StepShape {
    int64_t tokens;
    int64_t states;
    bool    wants_logits;

    bool operator==(const StepShape & other) const {
        return tokens == other.tokens && states == other.states && wants_logits == other.wants_logits;
    }
};

struct Graph {
    Graph(const Model & model, StepShape shape);
    Graph(const Graph &) = delete;

    // The most tensors in a graph of this model, weights included.
    static size_t capacity(const Model & model) { return 64 + 192 * model.layers.size(); }

    StepShape             shape;
    ggml_context_ptr      context;
    ggml_cgraph *         nodes;
    ggml_tensor *         tokens;
    // A column per state, which may end in padding; or null.
    ggml_tensor *         logits = nullptr;
    // The states that the next step advances.
    float * const *       states = nullptr;
    std::deque<StatePart> parts;
};

}  // namespace lmrs_rwkv
