// epigemm._native: the C library as the Python package needs it.
#include "call.h"
#include "gpu.h"
#include "lookup.h"
#include "operators.h"
#include "plans.h"
#include "problems.h"
#include "reads.h"
#include "run.h"
#include "watchers.h"

static PyObject *set_up(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *framework_of, *numpy_types, *scaled, *gathered;
  if (!PyArg_ParseTuple(args, "OO!O!O!", &framework_of, &PyDict_Type, &numpy_types, &PyType_Type, &scaled, &PyType_Type,
                        &gathered))
    return NULL;
  set_up_calls(scaled, gathered);
  return set_up_arrays(framework_of, numpy_types) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *type_code(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *name;
  return PyArg_ParseTuple(args, "s", &name) ? PyLong_FromLong(eg_type_from_name(name)) : NULL;
}

static PyObject *add_nvrtc_directory(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  return PyArg_ParseTuple(args, "y", &path) && succeeded(eg_nvrtc_add_directory(path)) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"set_up", set_up, METH_VARARGS},
    {"set_up_watchers", set_up_watchers, METH_VARARGS},
    {"register_operators", register_operators, METH_O},
    {"is_watched", ask_is_watched, METH_NOARGS},
    {"needs_operator", ask_needs_operator, METH_O},
    {"type_code", type_code, METH_VARARGS},
    {"add_nvrtc_directory", add_nvrtc_directory, METH_VARARGS},
    {"gpu_target", gpu_target, METH_VARARGS},
    {"gpu_count", gpu_count, METH_NOARGS},
    {"gpu_allocate", gpu_allocate, METH_VARARGS},
    {"gpu_free", gpu_free, METH_VARARGS},
    {"gpu_copy", gpu_copy, METH_VARARGS},
    {"gpu_synchronize", gpu_synchronize, METH_VARARGS},
    {"inspect", inspect_array, METH_O},
    {"create_plan", create_plan, METH_VARARGS},
    {"infer_problem", infer_problem, METH_VARARGS},
    {"set_up_lookup", set_up_lookup, METH_VARARGS},
    {"plan_cache_info", plan_cache_info, METH_NOARGS},
    {"set_plan_cache_limit", set_plan_cache_limit, METH_O},
    {"describe", describe_plan, METH_VARARGS},
    {"launches", plan_launches, METH_VARARGS},
    {"emit", emit_plan, METH_VARARGS},
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "epigemm._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
  PyObject *module = PyModule_Create(&definition);
  if (module && (!add_error_type(module) || !add_problem_functions(module) || !add_read_functions(module) ||
                 PyModule_AddStringConstant(module, "version", eg_version()) < 0)) {
    Py_CLEAR(module);
  }
  return module;
}
