// Compiling leaves the process's signals to the process, although NVRTC would take them over.
#include <signal.h>

#include "cuda/jit/modules.h"
#include "cuda/jit/search.h"
#include "gpu_problem.h"

static const int numbers[] = {SIGINT, SIGTERM};
static volatile sig_atomic_t caught;

static void note(int number, siginfo_t *info, void *context) {
  (void)info, (void)context;
  caught = number;
}

static void catch_signal(int number) {
  struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  assert(sigaction(number, &action, NULL) == 0);
}

static void compile(void) {
  const eg_kernel_source source = {"touch", "extern \"C\" __global__ void touch(int *x) { *x = 1; }"};
  const eg_module *module = NULL;
  remove_cache();
  SUCCEEDS(eg_module_compile(&source, eg_target_named("sm_80"), &(eg_options){0}, &module));
}

static void send_while_compiling(int number) {
  char text[16];
  (void)snprintf(text, sizeof text, "%d", number);
  setenv("STANDIN_SIGNAL", text, 1);
  remove_cache();
  SUCCEEDS(plan_and_run(new_problem(0), NULL, NULL));
}

static int test_a_handler_runs(int number) {
  catch_signal(number);
  send_while_compiling(number);
  assert(caught == number);
  return 0;
}

static void test_without_a_handler_the_signal_ends_the_process(int number) {
  if (fork() == 0) {
    (void)signal(number, SIG_DFL);
    send_while_compiling(number);
    _exit(0);
  }
  int status = 0;
  assert(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == number);
}

// Had the real NVRTC taken a signal over for any time at all, it would have given it back with signal()'s flags.
static int test_the_real_nvrtc_touches_no_handler(int unused) {
  (void)unused;
  const eg_nvrtc_file *file = NULL;
  unsetenv("EPIGEMM_NVRTC");
  if (eg_nvrtc_find(&file)) return puts("skipped with the real NVRTC: there is none"), 0;
  for (int i = 0; i < EG_COUNT(numbers); i++) catch_signal(numbers[i]);
  compile();
  for (int i = 0; i < EG_COUNT(numbers); i++) {
    struct sigaction now;
    assert(sigaction(numbers[i], NULL, &now) == 0 && now.sa_sigaction == note);
    assert((now.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_RESTART)) == (SA_SIGINFO | SA_ONSTACK));
  }
  _exit(0);  // NVRTC keeps memory
}

int main(void) {
  use_standin(EG_BINARY_DIR "/signals-test-cache", "2");
  for (int i = 0; i < EG_COUNT(numbers); i++) {
    assert(in_child(test_a_handler_runs, numbers[i]) == 0);
    test_without_a_handler_the_signal_ends_the_process(numbers[i]);
  }
  assert(in_child(test_the_real_nvrtc_touches_no_handler, 0) == 0);
  return 0;
}
