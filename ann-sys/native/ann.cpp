#include "ann.h"

#include <armnn/IRuntime.hpp>

#include "barrier.hpp"
#include "graph.hpp"
#include "log.hpp"

// ABI 23 is release 20.11, and ABI 24 is 21.02.
#define HAS_FAST_MATH (ARMNN_MAJOR_VERSION >= 23)
#define HAS_CACHE (ARMNN_MAJOR_VERSION >= 24)

struct ann_runtime {
    armnn::IRuntimePtr inner;
};

struct Binding {
    armnn::LayerBindingId id;
    std::string name;
    armnn::TensorInfo info;
    std::vector<uint32_t> shape;
    // Arm NN wants a buffer for every output, kept or not.
    std::vector<char> spare;

    void describe(const armnn::TensorInfo & loaded) {
        info = loaded;
        double bytes = armnn::GetDataTypeSize(info.GetDataType());
        for (unsigned axis = 0; axis < info.GetNumDimensions(); axis++) {
            shape.push_back(info.GetShape()[axis]);
            bytes *= shape.back();
        }
        // Arm NN counts bytes in 32 bits.
        if (bytes == 0 || bytes != info.GetNumBytes()) {
            throw std::runtime_error("the tensor \"" + name + "\" is empty, has no fixed shape or passes 4 GiB");
        }
    }

    void * spare_buffer() {
        spare.resize(info.GetNumBytes());
        return spare.data();
    }
};

struct ann_network {
    armnn::IRuntime & runtime;
    armnn::NetworkId id = -1;
    std::vector<Binding> sides[2];
    // Kept between runs, to save allocating them.
    armnn::InputTensors inputs;
    armnn::OutputTensors outputs;

    explicit ann_network(ann_runtime & owner) : runtime(*owner.inner) {}

    ~ann_network() {
        try {
            if (id >= 0) {
                runtime.UnloadNetwork(id);
            }
        } catch (...) {
            // The runtime tries again when it is destroyed.
        }
    }

    void load(const Graph & graph, const ann_load_options & options) {
        inspect(*graph.network, [&](ann_side side, armnn::LayerBindingId binding, const char * name) {
            sides[side].push_back({binding, name});
        });
        armnn::NetworkId loaded;
        std::string error;
        if (runtime.LoadNetwork(loaded, optimize(*graph.network, options), error) != armnn::Status::Success) {
            throw std::runtime_error(error);
        }
        id = loaded;
        for (Binding & input : sides[ANN_SIDE_INPUT]) {
            input.describe(runtime.GetInputTensorInfo(id, input.id));
        }
        for (Binding & output : sides[ANN_SIDE_OUTPUT]) {
            output.describe(runtime.GetOutputTensorInfo(id, output.id));
        }
    }

    armnn::IOptimizedNetworkPtr optimize(const armnn::INetwork & network, const ann_load_options & options) {
        armnn::OptimizerOptions settings;
        settings.m_ReduceFp32ToFp16 = options.fp16;
#if HAS_FAST_MATH
        armnn::BackendOptions gpu("GpuAcc", {{"FastMathEnabled", options.fast_math}});
        if (options.cache_file) {
            gpu.AddOption({"SaveCachedNetwork", options.save_cache});
            gpu.AddOption({"CachedNetworkFilePath", options.cache_file});
        }
        settings.m_ModelOptions = {gpu, armnn::BackendOptions("CpuAcc", {{"FastMathEnabled", options.fast_math}})};
#endif
        std::vector<armnn::BackendId> backends(options.backends, options.backends + options.backend_count);
        std::vector<std::string> messages;
        auto optimized = armnn::Optimize(network, backends, runtime.GetDeviceSpec(), settings,
                                         armnn::Optional<std::vector<std::string> &>(messages));
        if (!optimized) {
            throw std::runtime_error(messages.empty() ? logged_error() : messages.front());
        }
        return optimized;
    }

    void run(const void * input, size_t output_index, void * output) {
        const Binding & first = sides[ANN_SIDE_INPUT].at(0);
        armnn::TensorInfo info = first.info;
#if ARMNN_MAJOR_VERSION >= 27
        info.SetConstant(true);
#endif
        inputs.clear();
        inputs.emplace_back(first.id, armnn::ConstTensor(info, input));
        outputs.clear();
        for (Binding & binding : sides[ANN_SIDE_OUTPUT]) {
            void * buffer = outputs.size() == output_index ? output : binding.spare_buffer();
            outputs.emplace_back(binding.id, armnn::Tensor(binding.info, buffer));
        }
        if (runtime.EnqueueWorkload(id, inputs, outputs) != armnn::Status::Success) {
            throw std::runtime_error(logged_error());
        }
    }
};

// A forked process lacks GpuAcc's driver and CpuAcc's threads, so it compiles for CpuRef, and
// never unloads. Without CpuRef, Arm NN still checks the graph before it gives up.
static void trial_load(ann_runtime & runtime, ann_load_options options) {
    Graph graph = parse(options.format, options.path);
    const char * reference = "CpuRef";
    bool prefers_reference = options.backend_count > 0 && options.backends[0] == std::string(reference);
    options.backends = &reference;
    options.backend_count = 1;
    // Only a crash counts: another back end may support what CpuRef refuses.
    attempt([&] {
        auto network = new ann_network(runtime);
        network->load(graph, options);
        // CpuRef checks few shapes, so some damage shows only when it runs.
        if (prefers_reference) {
            lift_time_limit();
            network->run(network->sides[ANN_SIDE_INPUT].at(0).spare_buffer(), SIZE_MAX, nullptr);
        }
    });
}

const char * lmrs_ann_version(void) {
    return ARMNN_VERSION;
}

bool lmrs_ann_has_feature(ann_feature feature) {
    switch (feature) {
#ifdef ANN_ARMNN
    case ANN_FEATURE_ARMNN:
#endif
#ifdef ANN_TFLITE
    case ANN_FEATURE_TFLITE:
#endif
#ifdef ANN_ONNX
    case ANN_FEATURE_ONNX:
#endif
#if HAS_FAST_MATH
    case ANN_FEATURE_FAST_MATH:
#endif
#if HAS_CACHE
    case ANN_FEATURE_CACHE:
#endif
        return true;
    default:
        return false;
    }
}

const char * lmrs_ann_last_error(void) {
    return last_error;
}

const char * lmrs_ann_next_log(ann_level * level) {
    static LogLine & taken = *new LogLine;
    if (log_lines.empty()) {
        return nullptr;
    }
    taken = std::move(log_lines.front());
    log_lines.pop_front();
    *level = taken.level;
    return taken.text.c_str();
}

bool lmrs_ann_runtime_create(ann_runtime ** result, int tuning_level, const char * tuning_file) {
    return attempt([&] {
        capture_log();
        armnn::IRuntime::CreationOptions options;
        if (tuning_file) {
            options.m_BackendOptions.push_back(
                armnn::BackendOptions("GpuAcc", {{"TuningLevel", tuning_level}, {"TuningFile", tuning_file}}));
        }
        *result = new ann_runtime{armnn::IRuntime::Create(options)};
    });
}

bool lmrs_ann_runtime_has_backend(const ann_runtime * runtime, const char * name) {
    bool found = false;
    attempt([&] { found = runtime->inner->GetDeviceSpec().GetSupportedBackends().count(name); });
    return found;
}

void lmrs_ann_runtime_destroy(ann_runtime * runtime) {
    delete runtime;
}

bool lmrs_ann_network_load(ann_network ** result, ann_runtime * runtime, const ann_load_options * options) {
    return attempt([&] {
        rehearse([&] { trial_load(*runtime, *options); });
        auto network = std::make_unique<ann_network>(*runtime);
        network->load(parse(options->format, options->path), *options);
        *result = network.release();
    });
}

bool lmrs_ann_network_tensor(ann_tensor * result, const ann_network * network, ann_side side, size_t index) {
    if (index >= network->sides[side].size()) {
        return false;
    }
    const Binding & binding = network->sides[side][index];
    armnn::DataType type = binding.info.GetDataType();
    *result = {binding.name.c_str(), armnn::GetDataTypeName(type), type == armnn::DataType::Float32,
               binding.shape.data(), binding.shape.size()};
    return true;
}

bool lmrs_ann_network_run(ann_network * network, const void * input, size_t output_index, void * output) {
    return attempt([&] { network->run(input, output_index, output); });
}

void lmrs_ann_network_destroy(ann_network * network) {
    delete network;
}
