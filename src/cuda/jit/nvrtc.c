#include "cuda/jit/nvrtc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/jit/signals.h"
#include "runtime/error.h"

// No option here loosens arithmetic. The second asks for the report on registers and spills.
#define STANDARD_OPTION "--std=c++17"
#define REPORT_OPTION "--ptxas-options=-v"
#define DEBUG_OPTION "--generate-line-info"
#define SEPARATE_OPTION "--fmad=false"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
#define MEMBER(name, parameters) int(*name) parameters;  // NOLINT(bugprone-macro-parentheses)
  EG_NVRTC_FUNCTIONS(MEMBER)
#undef MEMBER
  int version;  // 1209 for 12.9; 0 until the library is ready
} nvrtc;

// NVRTC opens this library by its bare name, which fails for a wheel's copy unless it is loaded already.
static void load_builtins(const char *nvrtc_path, int major, int minor) {
  char path[PATH_MAX + 64];
  int directory_length = (int)(strrchr(nvrtc_path, '/') - nvrtc_path);
  snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", directory_length, nvrtc_path, major, minor);
  dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

static eg_status load_library(const char *path) {
  static const struct {
    const char *name;
    void *slot;
  } functions[] = {
#define SLOT(name, parameters) {#name, (void *)&nvrtc.name},
      EG_NVRTC_FUNCTIONS(SLOT)
#undef SLOT
  };
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (!library) return eg_fail(EG_UNAVAILABLE, "cannot load NVRTC (%s); EPIGEMM_NVRTC selects another", dlerror());
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    void *address = dlsym(library, functions[i].name);
    if (!address) {
      return eg_fail(EG_UNAVAILABLE, "%s lacks %s; install NVRTC 12.4 or later", path, functions[i].name);
    }
    memcpy(functions[i].slot, (const void *)&address, sizeof address);
  }
  int major = 0, minor = 0;
  if (nvrtc.nvrtcVersion(&major, &minor) != EG_NVRTC_SUCCESS || 100 * major + minor < EG_OLDEST_NVRTC) {
    return eg_fail(EG_UNAVAILABLE, "%s is NVRTC %d.%d; install NVRTC 12.4 or later", path, major, minor);
  }
  EG_TRY(eg_nvrtc_disarm_signals(library));
  load_builtins(path, major, minor);
  nvrtc.version = 100 * major + minor;
  return EG_OK;
}

static _Thread_local int compilations;

int eg_nvrtc_thread_compilations(void) { return compilations; }

static int run_compiler(void *program, const eg_compile_job *job) {
  compilations++;
  char architecture[64];
  snprintf(architecture, sizeof architecture, "--gpu-architecture=%s", job->target);
  const char *options[7] = {architecture, STANDARD_OPTION, REPORT_OPTION};
  int count = 3;
  if (job->debug) options[count++] = DEBUG_OPTION;
  if (!job->contract) options[count++] = SEPARATE_OPTION;
  // Otherwise NVRTC changes the whole process's stack limit.
  options[count++] = "--modify-stack-limit=false";
  // Its own cache would swallow the report, and open the driver.
  if (nvrtc.version >= 1209) options[count++] = "--no-cache";
  return nvrtc.nvrtcCompileProgram(program, count, options);
}

static eg_status explain_failure(void *program, int result, const eg_compile_job *job) {
  if (result == EG_NVRTC_ERROR_OUT_OF_MEMORY) return eg_fail(EG_NO_MEMORY, "out of memory compiling %s", job->name);
  size_t bytes = 0;
  char *log = program && !nvrtc.nvrtcGetProgramLogSize(program, &bytes) ? calloc(bytes + 1, 1) : NULL;
  if (log) nvrtc.nvrtcGetProgramLog(program, log);
  int major = nvrtc.version / 100, minor = nvrtc.version % 100;
  eg_status status =
      result == EG_NVRTC_ERROR_INVALID_OPTION
          ? eg_fail(EG_UNAVAILABLE,
                    "NVRTC %d.%d cannot compile for %s; install a newer one or choose an older target\n%s", major,
                    minor, job->target, log ? log : "")
          : eg_fail(EG_INTERNAL, "NVRTC %d.%d failed on %s with error %d\n%s", major, minor, job->name, result,
                    log ? log : "");
  free(log);
  return status;
}

size_t eg_compiled_bytes(const eg_compiled *compiled) {
  return sizeof *compiled + compiled->cubin_bytes + compiled->ptx_bytes + compiled->log_bytes;
}

bool eg_compiled_is_whole(const eg_compiled *compiled, size_t bytes) {
  if (bytes < sizeof *compiled || compiled->cubin_bytes > bytes || compiled->ptx_bytes > bytes ||
      compiled->log_bytes > bytes || eg_compiled_bytes(compiled) != bytes) {
    return false;
  }
  const char *ptx = compiled->data + compiled->cubin_bytes, *log = ptx + compiled->ptx_bytes;
  return memchr(ptx, 0, compiled->ptx_bytes) && memchr(log, 0, compiled->log_bytes);
}

static int collect(void *program, eg_compiled **result) {
  size_t cubin = 0, ptx = 0, log = 0;
  int error = nvrtc.nvrtcGetCUBINSize(program, &cubin);
  if (!error) error = nvrtc.nvrtcGetPTXSize(program, &ptx);
  if (!error) error = nvrtc.nvrtcGetProgramLogSize(program, &log);
  if (error) return error;
  eg_compiled *compiled = calloc(1, sizeof *compiled + cubin + ptx + log);
  if (!compiled) return EG_NVRTC_ERROR_OUT_OF_MEMORY;
  compiled->cubin_bytes = cubin;
  compiled->ptx_bytes = ptx;
  compiled->log_bytes = log;
  error = nvrtc.nvrtcGetCUBIN(program, compiled->data);
  if (!error) error = nvrtc.nvrtcGetPTX(program, compiled->data + cubin);
  if (!error) error = nvrtc.nvrtcGetProgramLog(program, compiled->data + cubin + ptx);
  if (error) free(compiled);
  *result = error ? NULL : compiled;
  return error;
}

eg_status eg_nvrtc_compile(const eg_nvrtc_file *file, const eg_compile_job *job, eg_compiled **compiled) {
  pthread_mutex_lock(&lock);
  eg_status status = nvrtc.version ? EG_OK : load_library(file->path);
  pthread_mutex_unlock(&lock);
  if (status) return status;
  char name[256];
  snprintf(name, sizeof name, "%s.cu", job->name);
  void *program = NULL;
  int result = nvrtc.nvrtcCreateProgram(&program, job->source, name, 0, NULL, NULL);
  if (!result) result = run_compiler(program, job);
  if (!result) result = collect(program, compiled);
  if (result) status = explain_failure(program, result, job);
  if (program) nvrtc.nvrtcDestroyProgram(&program);
  return status;
}

char *eg_nvrtc_key(const eg_nvrtc_file *file, const eg_compile_job *job) {
  char *key;
  int length = asprintf(&key, "%s\n%s " STANDARD_OPTION " " REPORT_OPTION " %s %s\n%s\n%s", file->identity, job->target,
                        job->debug ? DEBUG_OPTION : "", job->contract ? "" : SEPARATE_OPTION, job->name, job->source);
  return length < 0 ? NULL : key;
}
