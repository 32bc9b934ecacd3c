#include "watchers.h"

#include <dlfcn.h>

// c10::impl::raw_local_dispatch_key_set, which PyTorch's headers read inline: how a thread's dispatch keys differ from
// the defaults. Python's functions tell the same, but would make a small call a tenth slower.
static const char local_keys_symbol[] = "_ZN3c104impl26raw_local_dispatch_key_setE";
typedef struct local_keys {
  uint64_t included, excluded;
} local_keys;

static void *c10;
static unsigned long long ignored_keys, autocast_keys;
static PyObject *has_function_mode, *get_default_dtype, *profiler_globals, *forward_ad_globals, *profiling_name,
    *dual_level_name;

PyObject *set_up_watchers(PyObject *Py_UNUSED(module), PyObject *args) {
  if (!PyArg_ParseTuple(args, "KKOOO!O!", &ignored_keys, &autocast_keys, &has_function_mode, &get_default_dtype,
                        &PyDict_Type, &profiler_globals, &PyDict_Type, &forward_ad_globals)) {
    return NULL;
  }
  Py_INCREF(args);  // for the rest of the process
  profiling_name = PyUnicode_InternFromString("_is_profiler_enabled");
  dual_level_name = PyUnicode_InternFromString("_current_level");
  if (!profiling_name || !dual_level_name) return NULL;
  void *library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library || !dlsym(library, local_keys_symbol) || !PyDict_GetItem(profiler_globals, profiling_name) ||
      !PyDict_GetItem(forward_ad_globals, dual_level_name)) {
    raise_error("epigemm cannot tell whether this version of PyTorch is tracing or profiling a call");
    return NULL;
  }
  c10 = library;
  return Py_NewRef(Py_None);
}

static const local_keys *keys_of_this_thread(void) {
  static _Thread_local const local_keys *keys;
  if (!keys) keys = dlsym(c10, local_keys_symbol);
  return keys;
}

bool is_watched(void) {
  if (!c10) return false;
  if (keys_of_this_thread()->included & ~ignored_keys) return true;
  if (PyDict_GetItemWithError(profiler_globals, profiling_name) == Py_True) return true;
  if (PyLong_AsLong(PyDict_GetItemWithError(forward_ad_globals, dual_level_name)) >= 0) return true;
  PyObject *answer = PyObject_CallNoArgs(has_function_mode);  // it cannot fail
  const bool has_mode = answer == Py_True;
  Py_XDECREF(answer);
  return has_mode;
}

bool is_autocast_on(void) { return c10 && (keys_of_this_thread()->excluded & autocast_keys); }

intptr_t default_float(void) {
  if (!c10) return 0;
  PyObject *dtype = PyObject_CallNoArgs(get_default_dtype);  // it cannot fail, and PyTorch keeps its dtypes for good
  const intptr_t address = (intptr_t)dtype;
  Py_XDECREF(dtype);
  return address;
}
