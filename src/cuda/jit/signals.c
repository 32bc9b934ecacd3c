// During its first compilation, NVRTC 12.4 or 13.0 gives SIGINT and SIGTERM a handler that ends the process with status
// 4. It then puts the old handlers back with signal(), which drops their flags and masks. No option stops that, and
// blocking the signals would only send them to another thread, so its import of signal() is bound to a function of
// ours.
#include "cuda/jit/signals.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/error.h"

static sighandler_t leave_handler(int number, sighandler_t handler) {
  (void)number, (void)handler;
  return SIG_DFL;
}

static void *pointer_to(uintptr_t address) { return (void *)address; }  // NOLINT(performance-no-int-to-ptr)

// The loader has made the addresses among these absolute. 0 if there is no such entry.
static uintptr_t dynamic_entry(const struct link_map *map, Elf64_Sxword tag) {
  const Elf64_Dyn *entry = map->l_ld;
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) entry++;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// The address of the slot through which the library calls a function, or 0 if it does not.
static uintptr_t find_import(const struct link_map *map, const char *name) {
  const Elf64_Rela *imports = pointer_to(dynamic_entry(map, DT_JMPREL));
  const Elf64_Sym *symbols = pointer_to(dynamic_entry(map, DT_SYMTAB));
  const char *names = pointer_to(dynamic_entry(map, DT_STRTAB));
  const size_t count = dynamic_entry(map, DT_PLTRELSZ) / sizeof *imports;
  for (size_t i = 0; i < count; i++) {
    const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(imports[i].r_info)];
    if (strcmp(names + symbol->st_name, name) == 0) return map->l_addr + imports[i].r_offset;
  }
  return 0;
}

eg_status eg_nvrtc_disarm_signals(void *library) {
  struct link_map *map = NULL;
  if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) != 0) {
    return eg_fail(EG_UNAVAILABLE, "cannot inspect NVRTC (%s)", dlerror());
  }
  const uintptr_t slot = find_import(map, "signal"), page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
  if (!slot) return EG_OK;
  // The slots of a library that was linked with -z now are read-only.
  if (mprotect(pointer_to(slot - slot % page_bytes), page_bytes, PROT_READ | PROT_WRITE) != 0) {
    return eg_fail(EG_UNAVAILABLE, "cannot keep NVRTC from taking over signals: mprotect failed with error %d", errno);
  }
  __typeof__(&leave_handler) *import = pointer_to(slot);
  *import = leave_handler;
  return EG_OK;
}
