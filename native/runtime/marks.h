// Makes libtorch's copy-on-write marks, with which both of its hosts notice writes, safe between threads.
//
// libtorch clears a mark without a lock whenever anyone asks for a storage's writable address, as many ops do only to
// read. Two threads that did so at once would free the memory twice. So its calls of the function that clears a mark
// are redirected to one that takes a lock, and placing a mark keeps them out too.
#pragma once

namespace ovb::runtime {

// `storage` is a c10::StorageImpl, and `data` its memory. A request to clear its mark takes effect only at the end.
void begin_marking(void* storage, const void* data);
void end_marking(void* storage);

}  // namespace ovb::runtime
