// Streams, graphs and events. A captured launch is checked but never run: replaying it only moves a pretend clock.
#include <stdlib.h>
#include <string.h>

#include "driver/driver.h"

typedef enum handle_kind { STREAM, EVENT, GRAPH, GRAPH_EXEC } handle_kind;

// For each stream, in the order in which they were first named, how much of its work is known to come before.
enum { ORDERED_STREAMS = 16 };
typedef struct history {
  int64_t work[ORDERED_STREAMS];
} history;

typedef struct handle {
  struct handle *next;
  handle_kind kind;
  context_state *context;
  history before;  // an event's
  bool capturing, recorded;
  double microseconds;  // the length of a graph or of a capture so far, or an event's time
} handle;

static handle *handles;
static double clock_now;

static int make(handle_kind kind, double microseconds, void **made) {
  handle *added = malloc(sizeof *added);
  if (!added) abort();
  *added = (handle){handles, kind, current_context(), .microseconds = microseconds};
  *made = handles = added;
  return SUCCESS;
}

static handle **link_to(const void *wanted, handle_kind kind) {
  handle **link = &handles;
  while (*link && (*link != wanted || (*link)->kind != kind)) link = &(*link)->next;
  return link;
}

#define FIND(name, wanted, kind)               \
  handle *const name = *link_to(wanted, kind); \
  REQUIRE(name, INVALID_HANDLE, "%s: %p is no " #kind, __func__, wanted)

// One that is made to fail still destroys: its caller has no other way.
static int destroy(const char *call, void *wanted, handle_kind kind) {
  HOLD_LOCK();
  const int result = standin_admit(call, NEEDS_INIT);
  handle **link = link_to(wanted, kind), *found = *link;
  REQUIRE(found, INVALID_HANDLE, "%s: %p is not alive", call, wanted);
  *link = found->next;
  free(found);
  return result;
}

int handle_count(void) {
  int count = 0;
  for (const handle *each = handles; each; each = each->next) count++;
  return count;
}

// Tests also name streams that were never made; those are never captured.
bool is_capturing(const void *stream) {
  const handle *found = *link_to(stream, STREAM);
  return found && found->capturing;
}

context_state *context_of(const void *stream) {
  const handle *found = *link_to(stream, STREAM);
  return found ? found->context : current_context();
}

static const void *named[ORDERED_STREAMS];
static int named_count;

// The streams past the last share its place.
static int place_of(const void *stream) {
  for (int i = 0; i < named_count; i++)
    if (named[i] == stream) return i;
  if (named_count < ORDERED_STREAMS) named[named_count++] = stream;
  return named_count - 1;
}

// What comes before each stream's next work, and what came before its last.
static history before_next[ORDERED_STREAMS], before_last[ORDERED_STREAMS];

void queue_work(const void *stream) {
  const int place = place_of(stream);
  before_next[place].work[place]++;
  before_last[place] = before_next[place];
}

void standin_queue_work(void *stream) {
  HOLD_LOCK();
  queue_work(stream);
}

void standin_forget_work(void) {
  HOLD_LOCK();
  named_count = 0;
  memset(before_next, 0, sizeof before_next);
  memset(before_last, 0, sizeof before_last);
}

int standin_follows(void *stream, void *earlier) {
  HOLD_LOCK();
  const int place = place_of(earlier);
  return before_last[place_of(stream)].work[place] == before_last[place].work[place];
}

bool named_by(const char *variable, const char *kernel) {
  const char *end = getenv(variable);
  return end && *end && strlen(end) <= strlen(kernel) && strcmp(kernel + strlen(kernel) - strlen(end), end) == 0;
}

void capture_launch(void *stream, const char *kernel) {
  ((handle *)stream)->microseconds += named_by("STANDIN_FAST", kernel) ? 5 : 10;
}

int cuStreamCreate(void **stream, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(flags <= EG_CU_STREAM_NON_BLOCKING, INVALID_VALUE, "no stream has flags %u", flags);
  return make(STREAM, 0, stream);
}

// For a stream that was never made it answers as some drivers do for a green context's.
int cuStreamGetCtx(void *stream, void **context) {
  ENTER(NEEDS_INIT);
  const handle *found = *link_to(stream, STREAM);
  if (!found) return NOT_SUPPORTED;
  *context = found->context;
  return SUCCESS;
}

int cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  FIND(found, event, EVENT);
  REQUIRE(flags == 0, NOT_SUPPORTED, "the stand-in's waits take no flags");
  REQUIRE(is_capturing(stream) == found->capturing, STREAM_CAPTURE_ISOLATION, "the wait crosses the edge of a capture");
  int64_t *known = before_next[place_of(stream)].work;
  for (int i = 0; i < ORDERED_STREAMS; i++)
    if (found->before.work[i] > known[i]) known[i] = found->before.work[i];
  return SUCCESS;
}

int cuStreamSynchronize(void *stream) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(!is_capturing(stream), NOT_SUPPORTED, "a stream cannot be waited for while it is captured");
  return SUCCESS;
}

int cuStreamIsCapturing(void *stream, int *status) {
  ENTER(NEEDS_CONTEXT);
  *status = is_capturing(stream);
  return SUCCESS;
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
  ENTER(NEEDS_CONTEXT);
  FIND(found, stream, STREAM);
  REQUIRE(!found->capturing && mode <= EG_CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE, "the capture cannot begin");
  found->capturing = true;
  found->microseconds = 0;
  return SUCCESS;
}

int cuStreamEndCapture(void *stream, void **graph) {
  ENTER(NEEDS_CONTEXT);
  FIND(found, stream, STREAM);
  REQUIRE(found->capturing, INVALID_VALUE, "the stream is not being captured");
  found->capturing = false;
  return make(GRAPH, found->microseconds, graph);
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags) {
  ENTER(NEEDS_CONTEXT);
  FIND(found, graph, GRAPH);
  REQUIRE(flags == 0, NOT_SUPPORTED, "the stand-in's graphs take no flags");
  return make(GRAPH_EXEC, found->microseconds, executable);
}

int cuGraphLaunch(void *executable, void *stream) {
  ENTER(NEEDS_CONTEXT);
  FIND(found, executable, GRAPH_EXEC);
  REQUIRE(!is_capturing(stream), NOT_SUPPORTED, "the stand-in cannot capture a graph's launch");
  clock_now += found->microseconds;
  return SUCCESS;
}

int cuEventCreate(void **event, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(flags == 0 || flags == EG_CU_EVENT_DISABLE_TIMING, NOT_SUPPORTED, "the stand-in lacks event flags %u", flags);
  return make(EVENT, 0, event);
}

int cuEventRecord(void *event, void *stream) {
  ENTER(NEEDS_CONTEXT);
  FIND(found, event, EVENT);
  REQUIRE(found->context == context_of(stream), INVALID_HANDLE, "the event and the stream are of different contexts");
  found->before = before_next[place_of(stream)];
  found->capturing = is_capturing(stream);
  found->recorded = !found->capturing;
  found->microseconds = clock_now;
  return SUCCESS;
}

int cuEventElapsedTime(float *milliseconds, void *start, void *stop) {
  ENTER(NEEDS_CONTEXT);
  FIND(first, start, EVENT);
  FIND(last, stop, EVENT);
  REQUIRE(first->recorded && last->recorded, INVALID_HANDLE, "an event was not recorded");
  *milliseconds = (float)((last->microseconds - first->microseconds) / 1000);
  return SUCCESS;
}

int cuStreamDestroy_v2(void *stream) { return destroy(__func__, stream, STREAM); }
int cuEventDestroy_v2(void *event) { return destroy(__func__, event, EVENT); }
int cuGraphDestroy(void *graph) { return destroy(__func__, graph, GRAPH); }
int cuGraphExecDestroy(void *executable) { return destroy(__func__, executable, GRAPH_EXEC); }
