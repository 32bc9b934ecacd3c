// Compiling with the real NVRTC: once for each source, from many threads, and not at all after a cache hit.
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/jit/modules.h"
#include "cuda/jit/search.h"

enum { SKIPPED = 77, THREADS = 6 };

#define KERNEL(body) "extern \"C\" __global__ void scale(float *x) { " body " }"
static const eg_kernel_source sources[] = {
    {"scale", KERNEL("x[0] = x[1] * x[2] + x[3];")},
    {"scale", KERNEL("x[0] = x[1] / x[2];")},
};

static const eg_module *compile(const eg_kernel_source *source, const char *target, eg_options options) {
  const eg_module *module = NULL;
  const eg_status status = eg_module_compile(source, eg_target_named(target), &options, &module);
  if (status) fprintf(stderr, "%s\n", eg_last_error());
  assert(status == EG_OK);
  return module;
}

static void *compile_in_thread(void *source) { return (void *)compile(source, "sm_90a", (eg_options){0}); }

static void test_threads_share_modules(void) {
  pthread_t threads[THREADS];
  void *modules[THREADS];
  for (int i = 0; i < THREADS; i++)
    assert(!pthread_create(&threads[i], NULL, compile_in_thread, (void *)&sources[i % 2]));
  for (int i = 0; i < THREADS; i++) assert(!pthread_join(threads[i], &modules[i]));
  for (int i = 2; i < THREADS; i++) assert(modules[i] == modules[i - 2] && modules[i] != modules[i - 1]);
}

static void test_what_a_module_holds(void) {
  const eg_module *module = compile(&sources[0], "sm_90a", (eg_options){0});
  assert(memcmp(module->binary.cubin, "\177ELF", 4) == 0 && module->binary.exclusive);
  assert(strstr(module->binary.ptx, ".target sm_90a") && strstr(module->log, "0 bytes spill stores"));
}

static void test_options_reach_the_compiler(void) {
  const char *plain = compile(&sources[0], "sm_80", (eg_options){0})->binary.ptx;
  assert(strstr(plain, ".target sm_80") && strstr(plain, "fma.rn.f32") && !strstr(plain, ".loc"));
  assert(strstr(compile(&sources[0], "sm_80", (eg_options){.debug = 1})->binary.ptx, ".loc"));
  assert(!strstr(compile(&sources[0], "sm_80", (eg_options){.batch_invariant = 1})->binary.ptx, "fma."));
  assert(strstr(compile(&sources[1], "sm_90a", (eg_options){0})->binary.ptx, "div.rn.f32"));
}

static void test_an_error_shows_the_log(void) {
  const eg_kernel_source broken = {"scale", KERNEL("x[0] = missing;")};
  const eg_module *module = NULL;
  for (int attempt = 0; attempt < 2; attempt++) {
    assert(eg_module_compile(&broken, eg_target_named("sm_80"), &(eg_options){0}, &module) == EG_INTERNAL);
    assert(strstr(eg_last_error(), "\"missing\" is undefined"));
  }
}

static void test_a_wrong_path_is_named(void) {
  const eg_nvrtc_file *file = NULL;
  setenv("EPIGEMM_NVRTC", "no such file", 1);
  assert(eg_nvrtc_find(&file) == EG_UNAVAILABLE && strstr(eg_last_error(), "'no such file'"));
  unsetenv("EPIGEMM_NVRTC");
}

static void test_a_cache_hit_does_not_load_nvrtc(const eg_nvrtc_file *file) {
  const bool was_loaded = dlopen(file->path, RTLD_LAZY | RTLD_NOLOAD) != NULL;
  if (fork() == 0) {
    test_what_a_module_holds();
    _exit(0);
  }
  int status = 0;
  assert(wait(&status) > 0 && status == 0);
  test_what_a_module_holds();
  assert(was_loaded || !dlopen(file->path, RTLD_LAZY | RTLD_NOLOAD));
}

static void test_targets(void) {
  static const struct {
    int capability;
    const char *name;
  } cases[] = {{80, "sm_80"}, {87, "sm_86"},   {89, "sm_89"},   {90, "sm_90a"},
               {91, "sm_89"}, {103, "sm_100"}, {110, "sm_110"}, {121, "sm_120"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert(eg_target_for(cases[i].capability) == eg_target_named(cases[i].name));
    assert(strstr(eg_target_names(), cases[i].name));
  }
  assert(!eg_target_for(75) && !eg_target_named("sm_90"));
}

// NVRTC keeps memory until the process ends.
const char *__lsan_default_suppressions(void);  // NOLINT(bugprone-reserved-identifier)
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) { return "leak:libnvrtc\n"; }

int main(void) {
  test_targets();
  test_a_wrong_path_is_named();
  const eg_nvrtc_file *file = NULL;
  if (eg_nvrtc_find(&file)) return puts(eg_last_error()), SKIPPED;
  test_a_cache_hit_does_not_load_nvrtc(file);
  test_threads_share_modules();
  test_options_reach_the_compiler();
  test_an_error_shows_the_log();
  return 0;
}
