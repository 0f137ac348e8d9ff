#include "base/redirect.h"

#ifndef _WIN32
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <map>
#include <span>
#include <utility>
#endif

namespace ovb::platform {

#ifndef _WIN32

namespace {

using Address = Elf64_Addr;
using Object = dl_phdr_info;  // The program, or one of its libraries.

void each_object(std::function<void(const Object&)> visit) {
  const auto call = [](Object* object, size_t /*size*/, void* function) {
    (*static_cast<decltype(visit)*>(function))(*object);
    return 0;
  };
  dl_iterate_phdr(call, &visit);
}

std::span<const Elf64_Phdr> segments(const Object& object) { return {object.dlpi_phdr, object.dlpi_phnum}; }

Address page_size() { return static_cast<Address>(getpagesize()); }
Address page_of(Address place) { return place - place % page_size(); }

// As the loader has left it, or PROT_NONE if the object does not hold the place.
int protection_of(const Object& object, Address place) {
  int protection = PROT_NONE;
  for (const Elf64_Phdr& segment : segments(object)) {
    const Address start = object.dlpi_addr + segment.p_vaddr;
    const Address end = start + segment.p_memsz;
    if (segment.p_type == PT_GNU_RELRO && place >= start && place < page_of(end)) return PROT_READ;
    if (segment.p_type != PT_LOAD || place < start || place >= end) continue;
    protection =
        PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  }
  return protection;
}

bool overwrite(const Object& object, Address place, Address value) {
  const int protection = protection_of(object, place);
  void* page = std::bit_cast<void*>(page_of(place));
  if (protection == PROT_NONE || mprotect(page, page_size(), protection | PROT_WRITE) != 0) return false;
  std::atomic_ref(*std::bit_cast<Address*>(place)).store(value);
  mprotect(page, page_size(), protection);
  return true;
}

// Rewrites the slots that the loader has filled with `original`.
bool rebind(const Object& object, Address original, Address replacement) {
  const auto all = segments(object);
  const auto dynamic = std::ranges::find(all, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (dynamic == all.end()) return true;
  std::map<Elf64_Sxword, Address> entries;
  for (const auto* entry = std::bit_cast<const Elf64_Dyn*>(object.dlpi_addr + dynamic->p_vaddr);
       entry->d_tag != DT_NULL; ++entry)
    entries[entry->d_tag] = entry->d_un.d_val;

  bool is_whole = true;
  for (const auto& [table, size] : {std::pair{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}}) {
    // The loader makes these addresses absolute only where it can write to them.
    const Address first = entries[table] + (entries[table] < object.dlpi_addr ? object.dlpi_addr : 0);
    for (const Elf64_Rela& slot : std::span(std::bit_cast<Elf64_Rela*>(first), entries[size] / sizeof(Elf64_Rela))) {
      const Address place = object.dlpi_addr + slot.r_offset;
      if (ELF64_R_SYM(slot.r_info) != 0 && place % sizeof place == 0 && *std::bit_cast<Address*>(place) == original)
        is_whole = overwrite(object, place, replacement) && is_whole;
    }
  }
  return is_whole;
}

}  // namespace

bool redirect(void* original, void* replacement) {
  Dl_info owner{};
  void* symbol = nullptr;
  if (dladdr1(original, &owner, &symbol, RTLD_DL_SYMENT) == 0 || owner.dli_saddr != original) return false;
  const auto from = std::bit_cast<Address>(original);
  const auto to = std::bit_cast<Address>(replacement);

  // What is bound later follows the owner's table of symbols.
  const auto value = std::bit_cast<Address>(&static_cast<Elf64_Sym*>(symbol)->st_value);
  bool is_done = false;
  each_object([&](const Object& object) { is_done = is_done || overwrite(object, value, to - object.dlpi_addr); });
  if (!is_done) return false;

  dladdr(original, &owner);  // This waits for a library that another thread is loading.
  each_object([&](const Object& object) { is_done = rebind(object, from, to) && is_done; });
  return is_done;
}

#else

bool redirect(void* /*original*/, void* /*replacement*/) { return false; }

#endif

}  // namespace ovb::platform
