// rwkv.cpp's file format: a header, then tensor records until the end.

#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "ggml.h"

namespace lmrs_rwkv {

// Dimensions, the fastest-varying first.
using Shape = std::vector<int64_t>;

struct Header {
    uint32_t  vocab;
    uint32_t  width;
    uint32_t  layers;
    ggml_type type;
};

// Where a tensor lies in a file.
struct Record {
    std::string name;
    ggml_type   type;
    Shape       shape;
    uint64_t    offset;
    uint64_t    size;

    // One of `count` equal consecutive parts of its data.
    Record part(int index, int count) const {
        return { name, type, {}, offset + index * (size / count), size / count };
    }
};

// An open file whose records are all well formed and complete.
class ModelFile {
  public:
    explicit ModelFile(const char * path);

    // Null if there is none.
    const Record * find(const std::string & name) const;

    void read(uint64_t offset, uint64_t size, void * into);

    // Reads values of an FP32 or FP16 record as FP32.
    std::vector<float> read_floats(const Record & record, uint64_t first, uint64_t count);

    Header              header;
    std::vector<Record> records;

  private:
    uint32_t read_u32();
    void     read_header();
    void     read_record();

    std::ifstream                 stream;
    uint64_t                      length;
    uint64_t                      position = 0;
    std::map<std::string, size_t> index;
};

void write_header(std::ostream & out, const Header & header);

// Writes what comes before a record's data.
void write_record_header(std::ostream & out, const Record & record);

inline bool is_float(ggml_type type) {
    return type == GGML_TYPE_F32 || type == GGML_TYPE_F16;
}

}  // namespace lmrs_rwkv
