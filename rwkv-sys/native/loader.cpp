#include "loader.h"

#include <algorithm>

#include "devices.h"

namespace lmrs_rwkv {
namespace {

// A record may be cut into this many tensors.
constexpr size_t MOST_PARTS = 6;

Shape without_unit_axes(Shape shape) {
    shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
    return shape;
}

std::string describe(const Shape & shape) {
    std::string text;
    for (int64_t dimension : shape) {
        text += (text.empty() ? "[" : ", ") + std::to_string(dimension);
    }
    return text + "]";
}

ggml_context_ptr context_for(size_t tensors) {
    return ggml_context_ptr(ggml_init({ tensors * ggml_tensor_overhead(), nullptr, true }));
}

bool can_multiply(ggml_backend_dev_t device, ggml_backend_buffer_type_t place, ggml_type type, int64_t inputs,
                  int64_t outputs) {
    const auto                    context = context_for(3);
    const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(place, 0));
    ggml_tensor *                 weight = ggml_new_tensor_2d(context.get(), type, inputs, outputs);
    ggml_tensor *                 input  = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, inputs, 512);
    weight->buffer                       = empty.get();
    return ggml_backend_dev_supports_op(device, ggml_mul_mat(context.get(), weight, input));
}

// The GPU if asked for, then the CPU's packed layouts, then plain memory.
ggml_backend_buffer_type_t place_matrix(ggml_backend_dev_t device, ggml_type type, int64_t inputs, int64_t outputs) {
    const ggml_backend_dev_t cpu = cpu_device();
    if (device != cpu && can_multiply(device, ggml_backend_dev_buffer_type(device), type, inputs, outputs)) {
        return ggml_backend_dev_buffer_type(device);
    }
    auto extra = cpu_function<ggml_backend_dev_get_extra_bufts_t>("ggml_backend_dev_get_extra_bufts")(cpu);
    for (; extra && *extra; extra++) {
        if (can_multiply(cpu, *extra, type, inputs, outputs)) {
            return *extra;
        }
    }
    return ggml_backend_dev_buffer_type(cpu);
}

}  // namespace

const Record & Loader::record(const std::string & name) {
    const Record * found = file.find(name);
    if (!found) {
        throw Failure(RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_PARAM_MISSING, "the tensor " + name + " is missing");
    }
    used.insert(name);
    return *found;
}

const Record & Loader::record(const std::string & name, const Shape & shape) {
    const Record & found = record(name);
    // Blocks run along the first axis, so a quantised tensor cannot have another there.
    if (without_unit_axes(found.shape) != without_unit_axes(shape) ||
        (!is_float(found.type) && found.shape[0] != shape[0])) {
        throw Failure(RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_SHAPE,
                      "the tensor " + name + " has the shape " + describe(found.shape) + ", not " + describe(shape));
    }
    return found;
}

int64_t Loader::dimension(const std::string & name, size_t axis) {
    const Shape & shape = record(name).shape;
    return axis < shape.size() ? shape[axis] : 1;
}

ggml_tensor * Loader::vector(const Record & record, int64_t length, ggml_backend_dev_t device, Convert convert) {
    if (!is_float(record.type)) {
        throw Failure(RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_DATA_TYPE,
                      "the tensor " + record.name + " is quantised, which only a matrix may be");
    }
    ggml_tensor * tensor = declare(ggml_backend_dev_buffer_type(device), GGML_TYPE_F32, length, 1, record);
    pending.back().is_vector = true;
    pending.back().convert   = convert;
    return tensor;
}

ggml_tensor * Loader::matrix(const Record & record, int64_t inputs, int64_t outputs, ggml_backend_dev_t device) {
    return declare(place_matrix(device, record.type, inputs, outputs), record.type, inputs, outputs, record);
}

ggml_tensor * Loader::table(const Record & record, int64_t width, int64_t rows) {
    return declare(ggml_backend_dev_buffer_type(cpu_device()), record.type, width, rows, record);
}

ggml_tensor * Loader::declare(ggml_backend_buffer_type_t place, ggml_type type, int64_t columns, int64_t rows,
                              const Record & record) {
    ggml_context_ptr & context = weights.contexts[place];
    if (!context) {
        context = context_for(MOST_PARTS * file.records.size());
    }
    ggml_tensor * tensor = ggml_set_name(ggml_new_tensor_2d(context.get(), type, columns, rows), record.name.c_str());
    pending.push_back({ record, tensor, false, nullptr });
    return tensor;
}

size_t Loader::bytes_on(ggml_backend_dev_t device) const {
    const auto found = weights.contexts.find(ggml_backend_dev_buffer_type(device));
    return found == weights.contexts.end() ?
               0 :
               ggml_backend_alloc_ctx_tensors_from_buft_size(found->second.get(), found->first);
}

void Loader::finish() {
    for (const Record & record : file.records) {
        // Leaving out a tensor of some variant of RWKV would give wrong results silently.
        if (!used.count(record.name)) {
            throw Failure(RWKV_ERROR_MODEL_PARAMS | RWKV_ERROR_KEY,
                          "the tensor " + record.name + " is no part of this RWKV architecture");
        }
    }
    for (auto & [place, context] : weights.contexts) {
        ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), place));
        if (!buffer) {
            throw Failure(RWKV_ERROR_MODEL | RWKV_ERROR_ALLOC,
                          std::string("there is no room for the weights in ") + ggml_backend_buft_name(place));
        }
        ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        weights.buffers.push_back(std::move(buffer));
    }
    // Some tensors pass through a whole copy. The largest go first, while little is resident.
    std::stable_sort(pending.begin(), pending.end(),
                     [](const Pending & a, const Pending & b) { return a.record.size > b.record.size; });
    for (const Pending & item : pending) {
        fill(item);
    }
}

void Loader::fill(const Pending & item) {
    const auto & [record, tensor, is_vector, convert] = item;
    const size_t size        = ggml_nbytes(tensor);
    const auto   read_padded = [&](size_t at, size_t length, char * bytes) {
        const size_t start  = std::min<size_t>(at, item.record.size);
        const size_t stored = std::min<size_t>(length, item.record.size - start);
        file.read(item.record.offset + start, stored, bytes);
        std::fill(bytes + stored, bytes + length, 0);
    };
    if (is_vector) {
        const auto         stored = file.read_floats(record, 0, record.size / ggml_type_size(record.type));
        std::vector<float> values(tensor->ne[0]);
        const size_t       run = values.size() / stored.size();
        for (size_t i = 0; i < values.size(); i++) {
            values[i] = convert ? convert(stored[i / run]) : stored[i / run];
        }
        ggml_backend_tensor_set(tensor, values.data(), 0, size);
    } else if (ggml_backend_buffer_is_host(tensor->buffer)) {
        read_padded(0, size, static_cast<char *>(tensor->data));
    } else {
        // The kernels pack any range, so theirs pass through a copy that stays in the cache.
        const bool   in_pieces = ggml_backend_buffer_name(tensor->buffer) == std::string("CPU_KERNELS");
        const size_t step      = in_pieces ? std::min(size, 64 * tensor->nb[1]) : size;
        const std::unique_ptr<char[]> bytes(new char[step]);
        for (size_t at = 0; at < size; at += step) {
            read_padded(at, std::min(step, size - at), bytes.get());
            ggml_backend_tensor_set(tensor, bytes.get(), at, std::min(step, size - at));
        }
    }
}

}  // namespace lmrs_rwkv
