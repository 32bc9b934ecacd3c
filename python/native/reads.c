#include "reads.h"

// The fields of Reads, and of _Read.
enum { NAMES, TYPES, READS };
enum { OWNER, ROOT, CELL, ATTRIBUTES, INPUT, EXPECTED, READ_FIELDS };

typedef enum verdict { FAILED = -1, CHANGED, SAME } verdict;

static PyObject *globals_name, *closure_name, *contents_name, *code_name;

// Takes the reference to the object, which may be NULL.
static PyObject *attribute_of(PyObject *object, PyObject *name) {
  PyObject *attribute = object ? PyObject_GetAttr(object, name) : NULL;
  Py_XDECREF(object);
  return attribute;
}

static PyObject *look_up(PyObject *function, PyObject *read) {
  PyObject *cell = PyTuple_GetItem(read, CELL), *attributes = PyTuple_GetItem(read, ATTRIBUTES);
  const bool is_global = cell == Py_None;
  PyObject *names = PyObject_GetAttr(function, is_global ? globals_name : closure_name);
  if (!names) return NULL;
  PyObject *x = PyObject_GetItem(names, is_global ? PyTuple_GetItem(read, ROOT) : cell);
  Py_DECREF(names);
  if (!is_global) x = attribute_of(x, contents_name);
  for (Py_ssize_t i = 0; x && i < PyTuple_Size(attributes); i++) x = attribute_of(x, PyTuple_GetItem(attributes, i));
  return x;
}

// One input may be read by several paths, which must still lead to one array.
static verdict capture(PyObject *captured, PyObject *name, PyObject *x, PyObject *type) {
  if ((PyObject *)Py_TYPE(x) != type) return CHANGED;
  const PyObject *earlier = PyDict_GetItem(captured, name);
  if (earlier) return earlier == x ? SAME : CHANGED;
  return PyDict_SetItem(captured, name, x) < 0 ? FAILED : SAME;
}

// Zeros may differ in sign.
static verdict compare_numbers(PyObject *x, PyObject *expected) {
  const bool are_numbers = Py_TYPE(x) == Py_TYPE(expected) && (PyLong_CheckExact(x) || PyFloat_CheckExact(x));
  return are_numbers && PyObject_IsTrue(x) ? (verdict)PyObject_RichCompareBool(x, expected, Py_EQ) : CHANGED;
}

// A helper is known by its code, and owns some of the later reads. The list is made for the first one.
static verdict add_helper(PyObject **helpers, PyObject *x, const PyObject *expected) {
  PyObject *code = PyObject_GetAttr(x, code_name);
  if (!code) return FAILED;
  const bool is_expected = code == expected;
  Py_DECREF(code);
  if (!is_expected) return CHANGED;
  if (!*helpers) *helpers = PyList_New(0);
  return *helpers && PyList_Append(*helpers, x) == 0 ? SAME : FAILED;
}

static verdict check_read(PyObject *function, PyObject *read, PyObject **helpers, PyObject *captured) {
  if (PyTuple_Size(read) != READ_FIELDS) return FAILED;
  const Py_ssize_t number = PyLong_AsSsize_t(PyTuple_GetItem(read, OWNER));
  if (number != 0 && !*helpers) return CHANGED;
  PyObject *owner = number == 0 ? function : PyList_GetItem(*helpers, number - 1);
  PyObject *x = owner ? look_up(owner, read) : NULL;
  if (!x) return FAILED;
  PyObject *name = PyTuple_GetItem(read, INPUT), *expected = PyTuple_GetItem(read, EXPECTED);
  verdict result = SAME;
  if (name != Py_None) {
    result = capture(captured, name, x, expected);
  } else if (x != expected) {
    result = Py_TYPE(x) == Py_TYPE(function) ? add_helper(helpers, x, expected) : compare_numbers(x, expected);
  }
  Py_DECREF(x);
  return result;
}

static bool are_the_inputs(PyObject *inputs, PyObject *names, PyObject *types) {
  if (PyDict_Size(inputs) != PyTuple_Size(names)) return false;
  PyObject *name, *x;
  for (Py_ssize_t position = 0, i = 0; PyDict_Next(inputs, &position, &name, &x); i++) {
    if ((PyObject *)Py_TYPE(x) != PyTuple_GetItem(types, i)) return false;
    if (PyObject_RichCompareBool(name, PyTuple_GetItem(names, i), Py_EQ) <= 0) return false;
  }
  return true;
}

// A name that is gone, or a cell that is empty, is a change like any other.
static bool is_missing_name(void) {
  return PyErr_ExceptionMatches(PyExc_LookupError) || PyErr_ExceptionMatches(PyExc_AttributeError) ||
         PyErr_ExceptionMatches(PyExc_ValueError);
}

static PyObject *read_again(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  enum { KNOWN, FUNCTION, INPUTS, PARAMETER_COUNT };
  if (count != PARAMETER_COUNT) return PyErr_Format(PyExc_TypeError, "read_again takes %d arguments", PARAMETER_COUNT);
  PyObject *reads = PyTuple_GetItem(args[KNOWN], READS);
  if (!reads) return NULL;
  PyObject *names = PyTuple_GetItem(args[KNOWN], NAMES), *types = PyTuple_GetItem(args[KNOWN], TYPES);
  PyObject *captured = PyDict_New(), *helpers = NULL;
  if (!captured) return NULL;
  verdict result = are_the_inputs(args[INPUTS], names, types) ? SAME : CHANGED;
  for (Py_ssize_t i = 0; result == SAME && i < PyTuple_Size(reads); i++) {
    result = check_read(args[FUNCTION], PyTuple_GetItem(reads, i), &helpers, captured);
  }
  Py_XDECREF(helpers);
  if (result == SAME) return captured;
  Py_DECREF(captured);
  if (PyErr_Occurred() && !is_missing_name()) return NULL;
  PyErr_Clear();
  return Py_NewRef(Py_None);
}

bool add_read_functions(PyObject *module) {
  static PyMethodDef functions[] = {{"read_again", (PyCFunction)(void (*)(void))read_again, METH_FASTCALL}, {NULL}};
  globals_name = PyUnicode_InternFromString("__globals__");
  closure_name = PyUnicode_InternFromString("__closure__");
  contents_name = PyUnicode_InternFromString("cell_contents");
  code_name = PyUnicode_InternFromString("__code__");
  return globals_name && closure_name && contents_name && code_name && PyModule_AddFunctions(module, functions) == 0;
}
