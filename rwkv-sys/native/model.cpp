// Which tensors each version has, and their shapes.

#include "model.h"

#include <algorithm>

#include "devices.h"
#include "gpu/room.h"
#include "runner.h"

namespace lmrs_rwkv {
namespace {

Version version_of(const ModelFile & file) {
    const auto has = [&](const std::string & name) { return file.find("blocks.0.att." + name); };
    return has("r_k")          ? Version::V7 :
           has("time_maa_x")   ? Version::V6 :
           !has("ln_x.weight") ? Version::V4 :
           has("gate.weight")  ? Version::V5_2 :
                                 Version::V5_1;
}

// The tensors whose names share a prefix, and the device that they go to.
struct Scope {
    Loader &           loader;
    const Model &      model;
    std::string        prefix;
    ggml_backend_dev_t device;

    Scope within(const std::string & name) const { return { loader, model, prefix + name, device }; }

    Scope on(ggml_backend_dev_t other) const { return { loader, model, prefix, other }; }

    ggml_tensor * vector(const std::string & name, const Shape & shape, Loader::Convert convert = nullptr) const {
        return loader.vector(loader.record(prefix + name, shape), model.width, device, convert);
    }

    ggml_tensor * vector(const std::string & name) const { return vector(name, { model.width }); }

    ggml_tensor * per_head(const std::string & name) const {
        return model.version == Version::V5_1 ? vector(name, { 1, 1, model.heads }) :
                                                vector(name, { model.head_size(), model.heads });
    }

    ggml_tensor * matrix(const std::string & name, int64_t inputs, int64_t outputs) const {
        return loader.matrix(loader.record(prefix + name, { inputs, outputs }), inputs, outputs, device);
    }

    ggml_tensor * square(const std::string & name) const { return matrix(name + ".weight", model.width, model.width); }

    Norm norm(const std::string & name) const { return { vector(name + ".weight"), vector(name + ".bias") }; }

    LowRank low_rank(const std::string & name, ggml_tensor * bias) const {
        const int64_t rank = loader.dimension(prefix + name + "1", 1);
        return { matrix(name + "1", model.width, rank), matrix(name + "2", rank, model.width), bias };
    }

    Mix mix(const std::string & role) const {
        if (model.version >= Version::V6) {
            return { vector((model.version == Version::V6 ? "time_maa_" : "x_") + role) };
        }
        // These versions store the current token's share.
        return { vector("time_mix_" + role, { model.width }, [](float current) { return 1 - current; }) };
    }
};

void load_v6_mixes(const Scope & scope, Attention & att) {
    Loader &      loader = scope.loader;
    const int64_t width = scope.model.width, rank = loader.dimension(scope.prefix + "time_maa_w2", 0);
    const auto &  down = loader.record(scope.prefix + "time_maa_w1", { width, 5 * rank });
    const auto &  up   = loader.record(scope.prefix + "time_maa_w2", { rank, width, 5 });
    att.mix_x          = scope.mix("x");
    att.mix_w          = scope.mix("w");
    int index          = 0;
    for (Mix * mix : { &att.mix_w, &att.mix_k, &att.mix_v, &att.mix_r, &att.mix_g }) {
        mix->offset.down = loader.matrix(down.part(index, 5), width, rank, scope.device);
        mix->offset.up   = loader.matrix(up.part(index, 5), rank, width, scope.device);
        index++;
    }
}

void load_before_v7(const Scope & scope, Attention & att) {
    const Version version = scope.model.version;
    att.mix_r             = scope.mix("r");
    att.mix_k             = scope.mix("k");
    att.mix_v             = scope.mix("v");
    if (version == Version::V4) {
        // v4's recurrence always runs on the CPU.
        att.bonus      = scope.on(cpu_device()).vector("time_first");
        att.decay.bias = scope.on(cpu_device()).vector("time_decay");
        return;
    }
    att.bonus      = scope.per_head(version == Version::V5_1 ? "time_first" : "time_faaaa");
    att.decay.bias = scope.per_head("time_decay");
    if (version >= Version::V5_2) {
        att.mix_g = scope.mix("g");
        att.gate  = scope.square("gate");
    }
    if (version == Version::V6) {
        att.decay = scope.low_rank("time_decay_w", att.decay.bias);
        load_v6_mixes(scope, att);
    }
}

void load_v7(const Scope & scope, Attention & att, bool is_first) {
    const auto & shares = scope.loader.record(scope.prefix + "x_rwkvag", { scope.model.width, 1, 6 });
    int          index  = 0;
    for (Mix * mix : { &att.mix_r, &att.mix_w, &att.mix_k, &att.mix_v, &att.mix_a, &att.mix_g }) {
        mix->share = scope.loader.vector(shares.part(index++, 6), scope.model.width, scope.device);
    }
    att.decay         = scope.low_rank("w", scope.vector("w0"));
    att.learning_rate = scope.low_rank("a", scope.vector("a0"));
    att.low_rank_gate = scope.low_rank("g", nullptr);
    if (is_first) {
        for (const char * name : { "v0", "v1", "v2" }) {
            scope.loader.ignore(scope.prefix + name);
        }
    } else {
        att.value_residual = scope.low_rank("v", scope.vector("v0"));
    }
    att.k_k = scope.vector("k_k");
    att.k_a = scope.vector("k_a");
    att.r_k = scope.per_head("r_k");
}

Attention load_attention(const Scope & block, bool is_first) {
    const Scope scope = block.within("att.");
    Attention   att{};
    att.norm       = block.norm("ln1");
    att.receptance = scope.square("receptance");
    att.key        = scope.square("key");
    att.value      = scope.square("value");
    att.output     = scope.square("output");
    if (scope.model.version != Version::V4) {
        att.head_norm = scope.norm("ln_x");
    }
    if (scope.model.version == Version::V7) {
        load_v7(scope, att, is_first);
    } else {
        load_before_v7(scope, att);
    }
    return att;
}

FeedForward load_feed_forward(const Scope & block) {
    const Scope   scope = block.within("ffn.");
    const int64_t inner = scope.loader.dimension(scope.prefix + "key.weight", 1);
    FeedForward   ffn{};
    ffn.norm  = block.norm("ln2");
    ffn.mix_k = scope.mix("k");
    ffn.key   = scope.matrix("key.weight", scope.model.width, inner);
    ffn.value = scope.matrix("value.weight", inner, scope.model.width);
    if (scope.model.version != Version::V7) {
        ffn.mix_r      = scope.mix("r");
        ffn.receptance = scope.square("receptance");
    }
    return ffn;
}

}  // namespace

std::shared_ptr<const Model> Model::load(const char * path, uint32_t gpu_layers) {
    ModelFile file(path);
    if (gpu_layers != RWKV_GPU_LAYERS_FIT || !gpu_device()) {
        return std::make_shared<const Model>(file, gpu_layers, false);
    }
    for (gpu_layers = std::min<uint32_t>(file.header.layers, gpu_layers) + 1;; gpu_layers--) {
        try {
            return std::make_shared<const Model>(file, gpu_layers, true);
        } catch (const Failure & failure) {
            if (gpu_layers == 0 || failure.code != (RWKV_ERROR_MODEL | RWKV_ERROR_ALLOC)) {
                throw;
            }
        }
    }
}

Model::Model(ModelFile & file, uint32_t gpu_layers, bool must_fit) {
    Loader loader(file, weights);
    version   = version_of(file);
    vocab     = file.header.vocab;
    width     = file.header.width;
    gpu       = gpu_layers > 0 ? gpu_device() : nullptr;
    embedding = loader.table(loader.record("emb.weight", { width, vocab }), width, vocab);
    heads     = version == Version::V4 ? 1 :
                version == Version::V7 ? loader.dimension("blocks.0.att.r_k", 1) :
                                         loader.dimension("blocks.0.att.time_decay", 2);
    if (width % heads != 0) {
        throw Failure(RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_DIMENSION,
                      std::to_string(heads) + " heads do not divide its width of " + std::to_string(width));
    }

    const auto scope_of = [&](uint32_t layer, std::string prefix) {
        return Scope{ loader, *this, std::move(prefix), gpu && layer < gpu_layers ? gpu : cpu_device() };
    };
    input_norm = scope_of(0, "blocks.0.").norm("ln0");
    for (uint32_t layer = 0; layer < file.header.layers; layer++) {
        const Scope block = scope_of(layer, "blocks." + std::to_string(layer) + ".");
        layers.push_back({ load_attention(block, layer == 0), load_feed_forward(block), block.device == gpu });
    }
    const Scope top = scope_of(file.header.layers, "");
    output_norm     = top.norm("ln_out");
    // Fast kernels take whole tiles of rows, which 50,277 tokens are not.
    head = loader.matrix(loader.record("head.weight", { width, vocab }), width, GGML_PAD(vocab, 32), top.device);
    if (must_fit && gpu && !lmrs_has_room(gpu, loader.bytes_on(gpu) + Runner::most_bytes(*this))) {
        throw Failure(RWKV_ERROR_MODEL | RWKV_ERROR_ALLOC, "there is no room on the GPU");
    }
    loader.finish();
}

uint32_t Model::gpu_layers() const {
    const auto is_on_gpu = [&](const ggml_tensor * weight) {
        return gpu && ggml_backend_buffer_get_type(weight->buffer) == ggml_backend_dev_buffer_type(gpu);
    };
    return is_on_gpu(head) +
           std::count_if(layers.begin(), layers.end(), [&](const Layer & layer) { return is_on_gpu(layer.attention.key); });
}

void Model::init_state(float * state) const {
    std::fill_n(state, state_length(), 0.0f);
    if (version == Version::V4) {
        // The last vector of each layer is a running maximum.
        for (size_t layer = 1; layer <= layers.size(); layer++) {
            std::fill_n(state + layer * layer_state_length() - width, width, -1e30f);
        }
    }
}

}  // namespace lmrs_rwkv
