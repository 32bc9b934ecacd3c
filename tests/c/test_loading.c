// Which real GPU code loads on which card, and the messages when nothing can. The driver is the stand-in.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/jit/modules.h"
#include "cuda/jit/search.h"

#define STANDIN EG_BINARY_DIR "/tests/standin/libstandin_driver.so"
enum { SKIPPED = 77, KIB = 1024 };

typedef struct load_case {
  const char *target, *card;
  int shared_bytes;
  const char *refusal;
} load_case;

static const load_case cases[] = {
    {"sm_80", "86", 64 * KIB},
    {"sm_80", "90", 160 * KIB},
    {"sm_89", "120"},
    {"sm_90a", "90", 227 * KIB},
    {"sm_80", "89", 160 * KIB, "needs 163840 bytes of shared memory"},
    {"sm_89", "80", 0, "needs compute capability 8.9 or later, but GPU 1 has 8.0"},
    {"sm_90a", "100", 0, "needs compute capability 9.0 exactly"},
};

// A process asks about its driver and its cards once, so each test needs its own.
static void in_child(void (*test)(const void *), const void *argument) {
  if (fork() == 0) {
    test(argument);
    _exit(0);
  }
  int status = 0;
  assert(wait(&status) > 0 && status == 0);
}

static void test_loading(const void *argument) {
  const load_case *test = argument;
  const eg_kernel_source source = {"touch", "extern \"C\" __global__ void touch(int *x) { *x = 1; }",
                                   test->shared_bytes};
  const eg_module *module = NULL;
  const eg_gpu *gpu = NULL;
  void *function = NULL, *again = NULL;
  setenv("STANDIN_CAPABILITY", test->card, 1);
  assert(!eg_gpu_open(1, &gpu) &&
         !eg_module_compile(&source, eg_target_named(test->target), &(eg_options){0}, &module));
  const eg_status status = eg_module_load(module, gpu, &function);
  if (test->refusal) {
    assert(status == EG_UNSUPPORTED && strstr(eg_last_error(), test->refusal));
  } else {
    assert(!status && function && !eg_module_load(module, gpu, &again) && again == function);
  }
}

static void test_a_wrong_driver(const void *path) {
  int count = -1;
  setenv("EPIGEMM_DRIVER", path, 1);
  assert(eg_gpu_count(&count) == EG_UNAVAILABLE && count == 0 && strstr(eg_last_error(), path));
  setenv("EPIGEMM_DRIVER", STANDIN, 1);
  assert(!eg_gpu_count(&count) && count > 0);
  assert(eg_gpu_synchronize(count) == EG_INVALID && strstr(eg_last_error(), "there is no GPU"));
}

static void expect_refusal(const void *gpu) {
  assert(eg_gpu_synchronize(0) == EG_UNAVAILABLE && strstr(eg_last_error(), "forked"));
  assert(eg_context_enter(gpu, NULL, &(eg_context){0}) == EG_UNAVAILABLE);
}

static void test_a_forked_child_is_refused(void) {
  const eg_gpu *gpu = NULL;
  assert(!eg_gpu_open(0, &gpu));
  in_child(expect_refusal, gpu);
  assert(!eg_gpu_synchronize(0));
}

int main(void) {
  const eg_nvrtc_file *nvrtc = NULL;
  if (access(STANDIN, F_OK) != 0) return puts("the stand-in driver is not built"), SKIPPED;
  in_child(test_a_wrong_driver, "no-such-driver.so");
  in_child(test_a_wrong_driver, "libm.so.6");
  setenv("EPIGEMM_DRIVER", "no-such-driver.so", 1);
  if (eg_nvrtc_find(&nvrtc)) return puts(eg_last_error()), SKIPPED;
  setenv("EPIGEMM_DRIVER", STANDIN, 1);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) in_child(test_loading, &cases[i]);
  test_a_forked_child_is_refused();
  return 0;
}
