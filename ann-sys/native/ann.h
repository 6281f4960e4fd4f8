// A C interface to Arm NN. No function throws: one that can fail returns false.
// Make one call at a time, in the whole process.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ann_runtime ann_runtime;
typedef struct ann_network ann_network;

// What an installation may lack. The first three are file formats.
enum ann_feature {
    ANN_FEATURE_ARMNN,
    ANN_FEATURE_TFLITE,
    ANN_FEATURE_ONNX,
    ANN_FEATURE_FAST_MATH,
    ANN_FEATURE_CACHE,
};

enum ann_side { ANN_SIDE_INPUT, ANN_SIDE_OUTPUT };

enum ann_level { ANN_LEVEL_TRACE, ANN_LEVEL_DEBUG, ANN_LEVEL_INFO, ANN_LEVEL_WARN, ANN_LEVEL_ERROR };

struct ann_load_options {
    enum ann_feature format;
    const char * path;
    const char * const * backends;
    size_t backend_count;
    bool fp16;
    bool fast_math;
    const char * cache_file;  // or null
    bool save_cache;
};

// Its pointers live as long as the network.
struct ann_tensor {
    const char * name;
    const char * type_name;
    bool is_f32;
    const uint32_t * shape;
    size_t rank;
};

// The ABI version of the headers that the shim was built with.
const char * lmrs_ann_version(void);
bool lmrs_ann_has_feature(enum ann_feature feature);

// Why the last failing call failed.
const char * lmrs_ann_last_error(void);

// Takes the oldest line that Arm NN logged, or returns null. It is valid until the next call.
const char * lmrs_ann_next_log(enum ann_level * level);

// Only one runtime may live at a time: the first unloads the back ends that later ones use.
// `tuning_file` may be null. GpuAcc may overwrite it at any level when the runtime is destroyed.
bool lmrs_ann_runtime_create(ann_runtime ** result, int tuning_level, const char * tuning_file);
bool lmrs_ann_runtime_has_backend(const ann_runtime * runtime, const char * name);
void lmrs_ann_runtime_destroy(ann_runtime * runtime);

// Tries the file in a forked process first, so that a crash in Arm NN is a failure.
// The runtime must outlive the network.
bool lmrs_ann_network_load(ann_network ** result, ann_runtime * runtime, const struct ann_load_options * options);
// False past the last tensor of that side.
bool lmrs_ann_network_tensor(struct ann_tensor * result, const ann_network * network, enum ann_side side,
                             size_t index);
// Runs a network that has one input, and keeps one output. Each buffer holds its whole tensor.
bool lmrs_ann_network_run(ann_network * network, const void * input, size_t output_index, void * output);
void lmrs_ann_network_destroy(ann_network * network);

#ifdef __cplusplus
}
#endif
