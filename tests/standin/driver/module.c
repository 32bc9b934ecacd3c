// Libraries of one kernel each, which serve every context: real GPU code, or a shared object from the stand-in NVRTC.
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver/driver.h"

typedef struct loaded_module {
  struct loaded_module *next;
  void *library;
  function kernel;
  unsigned char image[];
} loaded_module;

static loaded_module *modules;

static bool is_elf(const void *image) { return strncmp(image, ELFMAG, SELFMAG) == 0; }

static loaded_module **link_to(const void *module) {
  loaded_module **link = &modules;
  while (*link && *link != module) link = &(*link)->next;
  return link;
}

bool function_is_loaded(const function *f) {
  for (const loaded_module *m = modules; m; m = m->next)
    if (&m->kernel == f) return f->name[0] != '\0';
  return false;
}

int module_count(void) {
  int count = 0;
  for (const loaded_module *m = modules; m; m = m->next) count++;
  return count;
}

static int open_library(loaded_module *m) {
  char path[] = P_tmpdir "/standin-module-XXXXXX";
  const int file = mkstemp(path);
  REQUIRE(file >= 0, OUT_OF_MEMORY, "cannot create %s", path);
  const bool written = write(file, m->image, m->kernel.image_bytes) == (ssize_t)m->kernel.image_bytes;
  close(file);
  if (written) m->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  unlink(path);
  if (m->library) m->kernel.emulated = dlsym(m->library, "standin_entry");
  REQUIRE(m->kernel.emulated, INVALID_IMAGE, "%s", written ? dlerror() : "cannot write the module to a file");
  return SUCCESS;
}

static void decode_text(loaded_module *m) {
  const unsigned char *letters = m->image + strlen(OBJECT_AS_TEXT);
  m->kernel.image_bytes = strlen((const char *)letters) / 2;
  for (size_t i = 0; i < m->kernel.image_bytes; i++)
    m->image[i] = (unsigned char)((letters[2 * i] - 'a') << 4 | (letters[2 * i + 1] - 'a'));
}

static int prepare(loaded_module *m) {
  if (strncmp((const char *)m->image, OBJECT_AS_TEXT, strlen(OBJECT_AS_TEXT)) == 0) decode_text(m);
  int capability = 0;
  bool specific = false, binary = false;
  if (!is_elf(m->image)) {
    capability = ptx_capability((const char *)m->image, &specific);
    REQUIRE(capability, INVALID_IMAGE, "the image is neither ELF nor PTX");
  } else if (elf_is_cubin(m->image)) {
    capability = cubin_capability(m->image);
    binary = true;
  } else {
    const int result = open_library(m);
    if (result) return result;
    capability = m->kernel.emulated->capability;
    specific = m->kernel.emulated->specific;
  }
  const int card = card_capability();
  REQUIRE(specific ? capability == card : capability <= card && (!binary || capability / 10 == card / 10),
          NO_BINARY_FOR_GPU, "code for sm_%d does not run on sm_%d", capability, card);
  return SUCCESS;
}

static void destroy(loaded_module *m) {
  if (m->library) dlclose(m->library);
  free(m);
}

// NOLINTNEXTLINE(readability-non-const-parameter)
int cuLibraryLoadData(void **library, const void *image, int *jit_options, void **jit_values, unsigned jit_count,
                      int *options, void **values, unsigned count) {
  ENTER(NEEDS_INIT);
  REQUIRE(!jit_options && !jit_values && !jit_count && !options && !values && !count, NOT_SUPPORTED,
          "the stand-in's libraries take no options");
  REQUIRE(image, INVALID_VALUE, "there is no image");
  const size_t bytes = is_elf(image) ? elf_bytes(image) : strlen(image) + 1;
  loaded_module *m = calloc(1, sizeof *m + bytes);
  REQUIRE(m, OUT_OF_MEMORY, "no room for a module of %zu bytes", bytes);
  memcpy(m->image, image, bytes);
  m->kernel = (function){.max_threads = 1024, .cluster = 1, .image = m->image, .image_bytes = bytes};
  const int result = prepare(m);
  if (result) {
    destroy(m);
    return result;
  }
  m->next = modules;
  *library = modules = m;
  return SUCCESS;
}

int cuLibraryUnload(void *library) {
  ENTER(NEEDS_INIT);
  loaded_module **link = link_to(library), *m = *link;
  REQUIRE(m, INVALID_HANDLE, "%p is not a loaded library", library);
  *link = m->next;
  destroy(m);
  return SUCCESS;
}

static bool describe(function *f) {
  if (!f->emulated) return is_elf(f->image) ? cubin_describe(f->image, f) : ptx_describe((const char *)f->image, f);
  f->parameter_bytes = f->emulated->parameter_bytes;
  if (f->emulated->bounds) f->max_threads = f->emulated->bounds[0];
  if (f->emulated->cluster) f->cluster = f->emulated->cluster[0];
  return strcmp(f->name, f->emulated->name) == 0;
}

int cuLibraryGetKernel(void **kernel, void *library, const char *name) {
  ENTER(NEEDS_INIT);
  loaded_module *m = *link_to(library);
  REQUIRE(m, INVALID_HANDLE, "%p is not a loaded library", library);
  function found = m->kernel;
  (void)snprintf(found.name, sizeof found.name, "%s", name);
  REQUIRE(describe(&found), NOT_FOUND, "the module has no kernel named %s", name);
  for (int device = 0; device < STANDIN_DEVICES && !m->kernel.name[0]; device++)
    found.dynamic_shared_limit[device] = DEFAULT_SHARED_BYTES - found.static_shared_bytes;
  m->kernel = found;
  *kernel = &m->kernel;
  return SUCCESS;
}

int cuKernelGetFunction(void **handle, void *kernel) {  // NOLINT(readability-inconsistent-*)
  ENTER(NEEDS_CONTEXT);
  REQUIRE(function_is_loaded(kernel), INVALID_HANDLE, "%p is not a loaded kernel", kernel);
  *handle = kernel;
  return SUCCESS;
}

int cuKernelSetAttribute(int attribute, int value, void *kernel, int device) {
  ENTER(NEEDS_INIT);
  REQUIRE_DEVICE(device);
  function *f = kernel;
  REQUIRE(function_is_loaded(f), INVALID_HANDLE, "%p is not a loaded kernel", kernel);
  REQUIRE(attribute == EG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE,
          "the stand-in lacks function attribute %d", attribute);
  REQUIRE(value >= 0 && value + f->static_shared_bytes <= most_shared_bytes(card_capability()), INVALID_VALUE,
          "%s asks for %d + %d bytes of shared memory, and a block may have %d", f->name, value, f->static_shared_bytes,
          most_shared_bytes(card_capability()));
  f->dynamic_shared_limit[device] = value;
  return SUCCESS;
}
