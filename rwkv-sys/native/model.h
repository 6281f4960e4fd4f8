// An RWKV model's weights. Nothing changes after loading, so contexts share one freely.

#pragma once

#include "loader.h"

namespace lmrs_rwkv {

enum class Version { V4, V5_1, V5_2, V6, V7 };

struct Norm {
    ggml_tensor *weight, *bias;
};

// up(f(down(x))) + bias. Each use has its own f, and some have no bias.
struct LowRank {
    ggml_tensor *down, *up, *bias;
};

// How much of the previous token goes into one projection's input. v6 adds a learned offset.
struct Mix {
    ggml_tensor * share;
    LowRank       offset;
};

// What a version lacks is null.
struct Attention {
    Norm          norm, head_norm;
    Mix           mix_r, mix_k, mix_v, mix_g, mix_w, mix_a, mix_x;
    ggml_tensor * receptance, *key, *value, *gate, *output;
    // Before v7: the weight of the current token.
    ggml_tensor * bonus;
    // Before v6 the decay is fixed, and is only the bias.
    LowRank       decay;
    // v7.
    LowRank       learning_rate, value_residual, low_rank_gate;
    ggml_tensor * k_k, *k_a, *r_k;
};

struct FeedForward {
    Norm          norm;
    Mix           mix_k, mix_r;
    ggml_tensor * key, *value, *receptance;
};

struct Layer {
    Attention   attention;
    FeedForward feed_forward;
    bool        offloaded;
};

struct Model {
    // As rwkv_init_from_file.
    static std::shared_ptr<const Model> load(const char * path, uint32_t gpu_layers);

    // With `must_fit` it fails, before it reads a weight, unless the GPU also has room to evaluate.
    Model(ModelFile & file, uint32_t gpu_layers, bool must_fit);

    uint32_t gpu_layers() const;

    int64_t head_size() const { return width / heads; }

    // A layer's state is the feed-forward's previous input, the attention's, then its memory.
    int64_t memory_length() const { return width * (version == Version::V4 ? 3 : head_size()); }
    int64_t layer_state_length() const { return 2 * width + memory_length(); }
    size_t  state_length() const { return layers.size() * layer_state_length(); }

    void init_state(float * state) const;

    Version            version;
    int64_t            vocab, width, heads;
    ggml_tensor *      embedding, *head;
    Norm               input_norm, output_norm;
    std::vector<Layer> layers;
    // Null when everything runs on the CPU.
    ggml_backend_dev_t gpu;
    Weights            weights;
};

}  // namespace lmrs_rwkv
