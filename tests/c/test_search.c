// Which NVRTC is found on machines with different installations, and what a user is told to install.
#include <fcntl.h>
#include <limits.h>

#include "base/files.h"
#include "cuda/jit/search.h"
#include "gpu_problem.h"

#define MACHINE EG_BINARY_DIR "/search-test"

// The search resolves each file that it finds. The linker sends it here, which hides this machine's own CUDA.
// NOLINTBEGIN(bugprone-reserved-identifier)
char *__wrap_realpath(const char *path, char *resolved) {
  return strncmp(path, MACHINE, strlen(MACHINE)) == 0 ? memcpy(resolved, path, strlen(path) + 1) : NULL;
}
char *__wrap___realpath_chk(const char *path, char *resolved) { return __wrap_realpath(path, resolved); }
// NOLINTEND(bugprone-reserved-identifier)

static const struct {
  const char *driver;
  int wheel, toolkit;   // their NVRTC's release, as in 1204, or 0
  const char *outcome;  // part of the path found, or of the message
} machines[] = {
    {"13000", 1300, 1208, "wheel/libnvrtc.so.13"},
    {"13000", 1204, 0, "wheel/libnvrtc.so.12"},
    {"13000", 1210, 0, "wheel/libnvrtc.so.12"},
    {"13000", 0, 1302, "toolkit/lib64/libnvrtc.so.13"},
    {"12040", 1300, 1204, "toolkit/lib64/libnvrtc.so.12"},
    {"12040", 1300, 0, "wheel/libnvrtc.so.13"},
    {"12040", 1203, 1204, "toolkit/lib64/libnvrtc.so.12"},
    {"13000", 1200, 1300, "toolkit/lib64/libnvrtc.so.13"},
    {"12040", 1201, 0, "wheel/libnvrtc.so.12 is NVRTC 12.1, which is too old"},
    {"13000", 0, 0, "'pip install nvidia-cuda-nvrtc'"},
    {"13000", 0, 1108, "/wheel, " MACHINE "/toolkit/lib64, "},
    {"12040", 0, 0, "'pip install nvidia-cuda-nvrtc-cu12'"},
};

static void install(const char *folder, int version) {
  assert(eg_make_directories(folder, 0700));
  if (!version) return;
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/libnvrtc.so.%d", folder, version / 100);
  assert(close(creat(path, 0600)) == 0);
  (void)snprintf(path, sizeof path, "%s/libnvrtc-builtins.so.%d.%d", folder, version / 100, version % 100);
  assert(close(creat(path, 0600)) == 0);
}

static int test_a_machine(int number) {
  remove_cache();
  install(MACHINE "/wheel", machines[number].wheel);
  install(MACHINE "/toolkit/lib64", machines[number].toolkit);
  setenv("STANDIN_VERSION", machines[number].driver, 1);
  setenv("CUDA_HOME", MACHINE "/toolkit", 1);
  unsetenv("LD_LIBRARY_PATH");
  unsetenv("EPIGEMM_NVRTC");
  SUCCEEDS(eg_nvrtc_add_directory(MACHINE "/wheel"));
  const eg_nvrtc_file *file = NULL;
  if (machines[number].wheel < 1204 && machines[number].toolkit < 1204) {
    FAILS(plan_and_run(new_problem(0), NULL, NULL), EG_UNAVAILABLE, machines[number].outcome);
  } else {
    assert(eg_nvrtc_find(&file) == EG_OK && strstr(file->path, machines[number].outcome));
  }
  _exit(0);  // a real NVRTC that the search loaded keeps memory
}

static int test_an_old_driver(int unused) {
  (void)unused;
  setenv("STANDIN_VERSION", "11080", 1);
  FAILS(plan_and_run(new_problem(0), NULL, NULL), EG_UNAVAILABLE, "only CUDA 11.8; install NVIDIA's driver, 525");
  return 0;
}

static int test_an_old_nvrtc_that_was_chosen(int unused) {
  (void)unused;
  remove_cache();
  install(MACHINE, 0);
  assert(symlink(STANDIN_FILE("nvrtc"), MACHINE "/chosen.so") == 0);
  setenv("EPIGEMM_NVRTC", MACHINE "/chosen.so", 1);
  setenv("STANDIN_NVRTC_VERSION", "1203", 1);
  FAILS(plan_and_run(new_problem(0), NULL, NULL), EG_UNAVAILABLE, "is NVRTC 12.3; install NVRTC 12.4 or later");
  return 0;
}

static int test_capability_11_is_native_where_nvrtc_has_it(int version) {
  remove_cache();
  install(MACHINE "/wheel", version);
  unsetenv("EPIGEMM_NVRTC");
  SUCCEEDS(eg_nvrtc_add_directory(MACHINE "/wheel"));
  STANDIN(configure, 110, 20);
  eg_device_info info = {sizeof info};
  SUCCEEDS(eg_device_get_info(EG_CUDA, 0, &info));
  assert(strcmp(info.target, version < 1300 ? "sm_100" : "sm_110") == 0);
  return 0;
}

int main(void) {
  use_standin(MACHINE, "1");
  for (int i = 0; i < EG_COUNT(machines); i++) assert(in_child(test_a_machine, i) == 0);
  assert(in_child(test_an_old_driver, 0) == 0);
  assert(in_child(test_an_old_nvrtc_that_was_chosen, 0) == 0);
  assert(in_child(test_capability_11_is_native_where_nvrtc_has_it, 1209) == 0);
  assert(in_child(test_capability_11_is_native_where_nvrtc_has_it, 1300) == 0);
  return 0;
}
