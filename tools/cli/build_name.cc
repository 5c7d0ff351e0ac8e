#include "tools/cli/build_name.h"

#include <fmt/core.h>
#include <link.h>

#include <span>

#include "kernels/tensor.h"

namespace rote {
namespace {

// A dl_iterate_phdr callback, which stops at the first object: the executable.
int AppendBuildId(dl_phdr_info* object, size_t /*size*/, void* name) {
  for (const Elf64_Phdr& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const uint8_t*>(object->dlpi_addr + segment.p_vaddr);
    for (size_t at = 0; at < segment.p_memsz;) {
      const auto& note = *reinterpret_cast<const Elf64_Nhdr*>(notes + at);
      at += sizeof(note) + RoundUp<size_t>(note.n_namesz, 4);
      for (size_t i = 0; note.n_type == NT_GNU_BUILD_ID && i < note.n_descsz; ++i) {
        *static_cast<std::string*>(name) += fmt::format("{}{:02x}", i == 0 ? "+" : "", notes[at + i]);
      }
      at += RoundUp<size_t>(note.n_descsz, 4);
    }
  }
  return 1;
}

}  // namespace

std::string BuildName() {
  std::string name(kVersion);
  dl_iterate_phdr(AppendBuildId, &name);
  return name;
}

}  // namespace rote
