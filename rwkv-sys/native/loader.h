// Checks a file's tensors against what a model expects, and puts each where it runs fastest.

#pragma once

#include <set>

#include "file.h"
#include "ggml-cpp.h"

namespace lmrs_rwkv {

// Owns a model's tensors.
struct Weights {
    std::map<ggml_backend_buffer_type_t, ggml_context_ptr> contexts;
    std::vector<ggml_backend_buffer_ptr>                   buffers;
};

// Tensors are declared first and filled by finish(), so a bad file costs no large allocation.
class Loader {
  public:
    using Convert = float (*)(float);

    Loader(ModelFile & file, Weights & weights) : file(file), weights(weights) {}

    // The record of this name, which must exist.
    const Record & record(const std::string & name);

    // As above, and it must have this shape, axes of 1 aside.
    const Record & record(const std::string & name, const Shape & shape);

    // A dimension of a record.
    int64_t dimension(const std::string & name, size_t axis);

    // Lets the file hold a tensor that the model does not use.
    void ignore(const std::string & name) { used.insert(name); }

    // An FP32 vector. If the record is shorter, each of its values fills an equal run.
    ggml_tensor * vector(const Record & record, int64_t length, ggml_backend_dev_t device, Convert convert = nullptr);

    // A matrix to multiply by. Outputs beyond the record's are zero.
    ggml_tensor * matrix(const Record & record, int64_t inputs, int64_t outputs, ggml_backend_dev_t device);

    // A matrix to look rows up in.
    ggml_tensor * table(const Record & record, int64_t width, int64_t rows);

    // The size of what has been declared for a device's own memory.
    size_t bytes_on(ggml_backend_dev_t device) const;

    void finish();

  private:
    struct Pending {
        Record        record;
        ggml_tensor * tensor;
        bool          is_vector;
        Convert       convert;
    };

    ggml_tensor * declare(ggml_backend_buffer_type_t place, ggml_type type, int64_t columns, int64_t rows,
                          const Record & record);
    void          fill(const Pending & item);

    ModelFile &           file;
    Weights &             weights;
    std::set<std::string> used;
    std::vector<Pending>  pending;
};

}  // namespace lmrs_rwkv
