// Contexts: each device's primary one, and others that have part of its multiprocessors.
#include <stdlib.h>

#include "driver/driver.h"

enum { CONTEXT_DEPTH = 16, MOST_CONTEXTS = 64 };

static context_state contexts[MOST_CONTEXTS];  // the primary ones first
static int context_count = STANDIN_DEVICES;
static unsigned long long last_id;

static _Thread_local context_state *stack[CONTEXT_DEPTH];
static _Thread_local int depth;

context_state *current_context(void) { return depth ? stack[depth - 1] : NULL; }
int current_device(void) { return depth ? current_context()->device : -1; }
int pushed_count(void) { return depth; }
bool holds_cluster(const context_state *context, int blocks) {
  return !context->most_cluster || blocks <= context->most_cluster;
}

void *standin_create_context(int device, int processors, int most_cluster) {
  HOLD_LOCK();
  if (context_count == MOST_CONTEXTS) abort();
  contexts[context_count] = (context_state){++last_id, device, processors, most_cluster};
  return &contexts[context_count++];
}

void standin_reset(int device) {
  HOLD_LOCK();
  contexts[device].id = 0;
}

static int check_alive(const void *context) {
  for (int i = 0; i < context_count; i++) {
    if (context != &contexts[i]) continue;
    REQUIRE(contexts[i].id, CONTEXT_IS_DESTROYED, "context %p is not active", context);
    return SUCCESS;
  }
  return refuse(INVALID_CONTEXT, "%p is not a context", context);
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
  ENTER(NEEDS_INIT);
  REQUIRE_DEVICE(device);
  if (!contexts[device].id) contexts[device] = (context_state){++last_id, device};
  *context = &contexts[device];
  return SUCCESS;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  ENTER(NEEDS_INIT);
  REQUIRE_DEVICE(device);
  *flags = 0;
  *active = contexts[device].id != 0;
  return SUCCESS;
}

int cuCtxGetCurrent(void **context) {
  ENTER(NEEDS_INIT);
  *context = current_context();
  return SUCCESS;
}

int cuCtxGetId(void *context, unsigned long long *id) {
  ENTER(NEEDS_INIT);
  const int result = check_alive(context);
  if (!result) *id = ((context_state *)context)->id;
  return result;
}

int cuCtxGetDevice(int *device) {
  ENTER(NEEDS_CONTEXT);
  *device = current_device();
  return SUCCESS;
}

int cuCtxGetDevResource(void *context, eg_cu_resource *resource, int type) {
  ENTER(NEEDS_INIT);
  REQUIRE(type == EG_CU_DEV_RESOURCE_TYPE_SM, INVALID_VALUE, "the stand-in lacks resource %d", type);
  const int result = check_alive(context);
  if (result) return result;
  const int own = ((context_state *)context)->processors;
  resource->processors = (unsigned)(own ? own : card_processors());
  return SUCCESS;
}

int cuCtxPushCurrent_v2(void *context) {
  ENTER(NEEDS_INIT);
  REQUIRE(depth < CONTEXT_DEPTH, INVALID_VALUE, "%d contexts were pushed and not popped", depth);
  const int result = check_alive(context);
  if (!result) stack[depth++] = context;
  return result;
}

// A pop that is made to fail still pops: its caller has no other way to restore the stack.
int cuCtxPopCurrent_v2(void **context) {
  HOLD_LOCK();
  const int result = standin_admit(__func__, NEEDS_CONTEXT);
  if (depth == 0) return result;
  depth--;
  if (context) *context = stack[depth];
  return result;
}

int cuCtxSynchronize(void) {
  ENTER(NEEDS_CONTEXT);
  return SUCCESS;
}
