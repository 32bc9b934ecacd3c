// A stand-in for NVRTC that compiles a kernel with the host's compiler, for the emulator. Its "cubin" is the
// shared object, and its "PTX" is the same as text.
#include "cuda/jit/nvrtc.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver/driver.h"

#define DECLARE_CALL(name, parameters) int name parameters;
EG_NVRTC_FUNCTIONS(DECLARE_CALL)

// The values of nvrtcResult.
enum { NO_MEMORY = 1, INVALID_INPUT = 3, INVALID_PROGRAM = 4, INVALID_OPTION = 5, COMPILATION_FAILED = 6 };

typedef struct contents {
  char *data;
  size_t bytes;  // with a final zero
} contents;

typedef struct kernel_program {
  char *source, *name;
  int capability;
  bool specific;
  contents object, text, log;
} kernel_program;

static int admit(const char *call) {
  HOLD_LOCK();
  return standin_admit(call, NEEDS_NOTHING) ? NO_MEMORY : SUCCESS;
}

#define ENTER_WITH(program)              \
  if (admit(__func__)) return NO_MEMORY; \
  if (!(program)) return INVALID_PROGRAM

int nvrtcVersion(int *major, int *minor) {
  if (admit(__func__)) return NO_MEMORY;
  const int version = (int)standin_setting("STANDIN_NVRTC_VERSION", 1300);
  *major = version / 100, *minor = version % 100;
  return SUCCESS;
}

int nvrtcCreateProgram(void **program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names) {
  ENTER_WITH(program);
  if (!source || !name || header_count || headers || header_names) return INVALID_INPUT;
  kernel_program *p = calloc(1, sizeof *p);
  if (!p) return NO_MEMORY;
  p->source = strdup(source);
  p->name = strndup(name, strcspn(name, "."));
  if (!p->source || !p->name) abort();
  *program = p;
  return SUCCESS;
}

int nvrtcDestroyProgram(void **program) {
  const int result = admit(__func__);
  kernel_program *p = *program;
  if (!p) return INVALID_PROGRAM;
  free(p->source), free(p->name), free(p->object.data), free(p->text.data), free(p->log.data), free(p);
  *program = NULL;
  return result;
}

static bool read_option(kernel_program *p, const char *option) {
  static const char *const ignored[] = {"--std=c++17",  "--ptxas-options=-v", "--generate-line-info",
                                        "--fmad=false", "--no-cache",         "--modify-stack-limit=false"};
  static const char architecture[] = "--gpu-architecture=sm_";
  for (size_t i = 0; i < sizeof ignored / sizeof *ignored; i++)
    if (strcmp(option, ignored[i]) == 0) return true;
  if (strncmp(option, architecture, strlen(architecture)) != 0) return false;
  char *suffix = NULL;
  p->capability = (int)strtol(option + strlen(architecture), &suffix, 10);
  p->specific = *suffix == 'a';
  return true;
}

// Whether the file goes on after this marker's section. In a joint launch it may instead start again.
static bool is_resumed(const char *path, const char *end) {
  static const char start[] = "#line 1 ";
  const char *next = memmem(end, strlen(end), path, (size_t)(end - path));
  return next && strncmp(next - strlen(start), start, strlen(start)) != 0;
}

// Each file under ptx/ gives way to its host version. That goes where the file's last section was, so that what the
// file includes comes first.
static void write_host_source(const kernel_program *p, FILE *out) {
  static const char ptx[] = "\"ptx/";
  bool dropping = false;
  for (const char *line = p->source, *end = NULL; *line; line = end + (*end != '\0')) {
    end = strchrnul(line, '\n');
    const char *path = strncmp(line, "#line ", strlen("#line ")) == 0 ? strchr(line, '"') : NULL;
    if (path) dropping = strncmp(path, ptx, strlen(ptx)) == 0;
    if (!dropping) (void)fprintf(out, "%.*s\n", (int)(end - line), line);
    if (dropping && path && !is_resumed(path, end)) (void)fprintf(out, "#include %.*s\n", (int)(end - path), path);
  }
  (void)fprintf(out, "#line 1 \"entry\"\nSTANDIN_ENTRY(%s, %d, %d)\n", p->name, p->capability, p->specific);
}

static contents take_file(const char *path) {
  contents taken = {0};
  struct stat status;
  FILE *file = stat(path, &status) == 0 ? fopen(path, "rbe") : NULL;
  if (!file) return taken;
  taken.data = calloc((size_t)status.st_size + 1, 1);
  if (taken.data) taken.bytes = fread(taken.data, 1, (size_t)status.st_size, file) + 1;
  (void)fclose(file);
  unlink(path);
  return taken;
}

static contents as_text(contents object) {
  char *text = calloc(sizeof OBJECT_AS_TEXT + 2 * object.bytes, 1);
  if (!text) abort();
  char *next = stpcpy(text, OBJECT_AS_TEXT);
  for (size_t i = 0; i < object.bytes; i++) {
    *next++ = (char)('a' + ((unsigned char)object.data[i] >> 4));
    *next++ = (char)('a' + (object.data[i] & 15));
  }
  return (contents){text, strlen(text) + 1};
}

static bool run_compiler(const kernel_program *p, char *source, char *object, const char *log) {
  char architecture[64];
  (void)snprintf(architecture, sizeof architecture, "-D__CUDA_ARCH__=%d0", p->capability);
  char *const arguments[] = {STANDIN_COMMAND, architecture, source, "-o", object, STANDIN_LIBRARY, NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  pid_t child = 0;
  int status = 1;
  if (posix_spawn(&child, arguments[0], &actions, NULL, arguments, environ) == 0) waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&actions);
  return status == 0;
}

static void end_process(int number) {
  (void)number;
  _exit(4);
}

// As NVRTC's front end, takes the signal over for a while. STANDIN_SIGNAL arrives just then.
static void meet_signal(void) {
  const int number = (int)standin_setting("STANDIN_SIGNAL", 0);
  if (!number) return;
  const sighandler_t old = signal(number, end_process);
  (void)raise(number);
  (void)signal(number, old);
}

int nvrtcCompileProgram(void *program, int option_count, const char *const *options) {
  ENTER_WITH(program);
  meet_signal();
  kernel_program *p = program;
  for (int i = 0; i < option_count; i++)
    if (!read_option(p, options[i])) return INVALID_OPTION;
  char directory[] = P_tmpdir "/standin-nvrtc-XXXXXX", source[64], object[64], log[64];
  if (!mkdtemp(directory)) return NO_MEMORY;
  (void)snprintf(source, sizeof source, "%s/kernel.cpp", directory);
  (void)snprintf(object, sizeof object, "%s/kernel.so", directory);
  (void)snprintf(log, sizeof log, "%s/log", directory);
  FILE *out = fopen(source, "we");
  if (out) write_host_source(p, out);
  const bool compiled = out && fclose(out) == 0 && run_compiler(p, source, object, log);
  p->object = take_file(object);
  p->text = as_text(p->object);
  p->log = take_file(log);
  unlink(source);
  rmdir(directory);
  return compiled ? SUCCESS : COMPILATION_FAILED;
}

#define GETTERS(what, member)                                   \
  int nvrtcGet##what##Size(void *program, size_t *bytes) {      \
    ENTER_WITH(program);                                        \
    const contents *c = &((kernel_program *)program)->member;   \
    *bytes = c->data ? c->bytes : 1;                            \
    return SUCCESS;                                             \
  }                                                             \
  int nvrtcGet##what(void *program, char *to) {                 \
    ENTER_WITH(program);                                        \
    const contents *c = &((kernel_program *)program)->member;   \
    memcpy(to, c->data ? c->data : "", c->data ? c->bytes : 1); \
    return SUCCESS;                                             \
  }

GETTERS(CUBIN, object)
GETTERS(PTX, text)
GETTERS(ProgramLog, log)
