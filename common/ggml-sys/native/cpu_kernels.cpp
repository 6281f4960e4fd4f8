// An extra buffer type that hands weights and operations to the Rust kernels.

#include "cpu_kernels.h"

#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "ops.h"
#include "traits.h"

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#if !defined(_WIN32)
#    include <sys/mman.h>
#endif

extern "C" void lmrs_compute_node(ggml_compute_params * params, ggml_tensor * node);

namespace {

const cpu_kernels *      kernels;
ggml_backend_buffer_type buffer_type;

struct storage {
    void *     data;
    bool       locked = false;
    std::mutex mutex;
    // Copies in ggml's layout, of the rare weights that a graph uses in a way no kernel covers.
    std::map<const ggml_tensor *, std::vector<char>> unpacked;
};

storage & storage_of(ggml_backend_buffer_t buffer) {
    return *static_cast<storage *>(buffer->context);
}

const ggml_tensor * owner(const ggml_tensor * tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

bool is_ours(const ggml_tensor * tensor) {
    return tensor && owner(tensor)->buffer && owner(tensor)->buffer->buft == &buffer_type;
}

bool is_packed(const ggml_tensor * tensor) {
    return is_ours(tensor) && owner(tensor)->extra;
}

char * unpacked_data(const ggml_tensor * tensor) {
    const ggml_tensor *         whole = owner(tensor);
    storage &                   store = storage_of(whole->buffer);
    std::lock_guard<std::mutex> lock(store.mutex);
    std::vector<char> &         copy = store.unpacked[whole];
    if (copy.empty()) {
        copy.resize(ggml_nbytes(whole));
        kernels->read(whole, copy.data(), 0, copy.size());
    }
    return copy.data() + tensor->view_offs;
}

void free_buffer(ggml_backend_buffer_t buffer) {
    storage * store = &storage_of(buffer);
#if !defined(_WIN32)
    if (store->locked) {
        munlock(store->data, buffer->size);
    }
#endif
    ggml_aligned_free(store->data, buffer->size);
    delete store;
}

ggml_status init_tensor(ggml_backend_buffer_t, ggml_tensor * tensor) {
    if (!tensor->view_src && kernels->packed_size(tensor)) {
        tensor->extra = &buffer_type;
        kernels->clear_padding(tensor);
    }
    return GGML_STATUS_SUCCESS;
}

void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor * tensor, const void * data, size_t offset, size_t size) {
    if (!is_packed(tensor)) {
        memcpy(static_cast<char *>(tensor->data) + offset, data, size);
        return;
    }
    kernels->write(owner(tensor), data, tensor->view_offs + offset, size);
    std::lock_guard<std::mutex> lock(storage_of(buffer).mutex);
    storage_of(buffer).unpacked.erase(owner(tensor));
}

void get_tensor(ggml_backend_buffer_t, const ggml_tensor * tensor, void * data, size_t offset, size_t size) {
    if (is_packed(tensor)) {
        kernels->read(owner(tensor), data, tensor->view_offs + offset, size);
    } else {
        memcpy(data, static_cast<const char *>(tensor->data) + offset, size);
    }
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    void * data = ggml_aligned_malloc(size);
    if (!data) {
        return nullptr;
    }
    storage * store = new storage{ data };
#if defined(MADV_HUGEPAGE)
    // Decoding reads every weight for each token, and small pages interrupt the prefetcher.
    const size_t page = 4096, skipped = -reinterpret_cast<uintptr_t>(data) % page;
    if (size > skipped + page) {
        madvise(static_cast<char *>(data) + skipped, (size - skipped) / page * page, MADV_HUGEPAGE);
    }
#endif
#if !defined(_WIN32)
    if (kernels->locks() && !(store->locked = mlock(data, size) == 0)) {
        GGML_LOG_WARN("failed to mlock %zu bytes of weights: %s\n", size, strerror(errno));
    }
#endif

    ggml_backend_buffer_i functions = {};
    functions.free_buffer = free_buffer;
    functions.get_base    = [](ggml_backend_buffer_t buffer) { return storage_of(buffer).data; };
    functions.init_tensor = init_tensor;
    functions.set_tensor  = set_tensor;
    functions.get_tensor  = get_tensor;
    functions.clear       = [](ggml_backend_buffer_t buffer, uint8_t value) {
        memset(storage_of(buffer).data, value, buffer->size);
        storage_of(buffer).unpacked.clear();
    };
    return ggml_backend_buffer_init(type, functions, store, size);
}

// A bit for each source that is packed.
unsigned packed_sources(const ggml_tensor * op) {
    unsigned bits = 0;
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        bits |= unsigned(is_packed(op->src[i])) << i;
    }
    return bits;
}

// Kernels read no packed tensor but a whole first source.
bool kernels_can_read(const ggml_tensor * op, unsigned packed) {
    return packed == 0 || (packed == 1 && !op->src[0]->view_src);
}

cpu_team team_of(const ggml_compute_params * params) {
    return { size_t(params->ith), size_t(params->nth), params->wdata, params->threadpool, ggml_barrier };
}

struct hooks : ggml::cpu::extra_buffer_type, ggml::cpu::tensor_traits {
    bool supports_op(ggml_backend_dev_t, const ggml_tensor * op) override {
        for (const ggml_tensor * source : op->src) {
            if (is_ours(source) && !owner(source)->data) {
                // A loader is asking where to put this weight.
                return source == op->src[0] && kernels->wants(op);
            }
        }
        return !is_packed(op->view_src);
    }

    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor *) override { return this; }

    bool work_size(int threads, const ggml_tensor * op, size_t & size) override {
        if (ggml_op_is_empty(op->op) || ggml_is_empty(op)) {
            return false;
        }
        const unsigned packed = packed_sources(op);
        if (kernels_can_read(op, packed) && kernels->scratch_size(op, packed, threads, &size)) {
            return true;
        }
        // Made now, because a worker thread could not report running out of memory.
        for (const ggml_tensor * source : op->src) {
            if (is_packed(source)) {
                unpacked_data(source);
            }
        }
        return false;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        const unsigned packed = packed_sources(op);
        const cpu_team team   = team_of(params);
        if (kernels_can_read(op, packed) && kernels->compute(op, packed, &team)) {
            return true;
        }
        if (!packed) {
            return false;
        }
        ggml_tensor plain = *op, sources[GGML_MAX_SRC];
        for (int i = 0; i < GGML_MAX_SRC; i++) {
            if (packed >> i & 1) {
                sources[i]          = *op->src[i];
                sources[i].data     = unpacked_data(op->src[i]);
                sources[i].buffer   = nullptr;
                sources[i].view_src = nullptr;
                plain.src[i]        = &sources[i];
            }
        }
        lmrs_compute_node(params, &plain);
        return true;
    }
};

}  // namespace

extern "C" void lmrs_scaled_norm(const ggml_compute_params * params, ggml_tensor * norm, ggml_tensor * product) {
    const cpu_team team = team_of(params);
    if (!kernels || !kernels->scaled_norm(norm, product, &team)) {
        ggml_compute_forward_rms_norm_mul_fused(params, norm, product);
    }
}

void install_kernels(const cpu_kernels * table) {
    kernels = table;

    ggml_backend_buffer_type_i & functions = buffer_type.iface;
    functions.get_name       = [](ggml_backend_buffer_type_t) { return "CPU_KERNELS"; };
    functions.alloc_buffer   = alloc_buffer;
    functions.get_alignment  = [](ggml_backend_buffer_type_t) { return size_t(64); };
    functions.get_alloc_size = [](ggml_backend_buffer_type_t, const ggml_tensor * tensor) {
        const size_t size = kernels->packed_size(tensor);
        return size ? size : ggml_nbytes(tensor);
    };
    buffer_type.device  = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    buffer_type.context = static_cast<ggml::cpu::extra_buffer_type *>(new hooks);

    auto & types = ggml_backend_cpu_get_extra_buffer_types();
    types.insert(types.begin(), &buffer_type);
}
