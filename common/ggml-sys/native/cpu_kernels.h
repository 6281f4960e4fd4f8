// What the Rust kernels give to a CPU level. `src/plugin/mod.rs` mirrors these types.

#pragma once

#include "ggml.h"

struct cpu_team {
    size_t index;
    size_t size;
    void * scratch;
    void * pool;
    void (*barrier)(struct ggml_threadpool * pool);
};

// `packed` tells whether the operation's first source is packed, and none of the others is.
struct cpu_kernels {
    // Zero for a tensor that keeps ggml's layout.
    size_t (*packed_size)(const ggml_tensor * tensor);
    // Whether the operation's first source, a weight that is about to be loaded, should be packed.
    bool (*wants)(const ggml_tensor * op);
    // Whether the weights that this thread allocates must stay in memory.
    bool (*locks)(void);
    void (*clear_padding)(const ggml_tensor * tensor);
    void (*write)(const ggml_tensor * tensor, const void * data, size_t offset, size_t size);
    void (*read)(const ggml_tensor * tensor, void * data, size_t offset, size_t size);
    // These return false for an operation that is left to ggml.
    bool (*scratch_size)(const ggml_tensor * op, bool packed, size_t threads, size_t * size);
    bool (*compute)(const ggml_tensor * op, bool packed, const cpu_team * team);
    // An RMS norm, and the multiplication that ggml fuses with it.
    bool (*scaled_norm)(const ggml_tensor * norm, const ggml_tensor * product, const cpu_team * team);
};

// Puts the kernels first among this level's extra buffer types. Call it once.
void install_kernels(const cpu_kernels * table);
