// A loaded model as bytes, from which another process can load it without its files.
#pragma once

#include "runtime/model_file.h"

namespace ovb::runtime {

// IR stays IR, which any machine can compile. The other formats become a blob.
Bytes pack(const ModelFile& file);
ModelFile unpack(const Bytes& packed, const Options& options);

}  // namespace ovb::runtime
