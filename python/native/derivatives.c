#include "derivatives.h"

#include "call.h"
#include "plans.h"
#include "problems.h"

PyObject *differentiate(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *text, *fields, *names, *operands[4] = {[3] = Py_None}, *result = NULL;
  unsigned long long ignored;
  if (!PyArg_ParseTuple(args, "UOOOOO!K", &text, &fields, operands, operands + 1, operands + 2, &PyTuple_Type, &names,
                        &ignored)) {
    return NULL;
  }
  eg_options options;
  const char *epilogue = c_string(text, "the epilogue"), *wanted[MAX_TENSORS];
  if (!epilogue || !read_options(fields, &options)) return NULL;
  int count = 0;
  for (; count < PyTuple_Size(names) && count < MAX_TENSORS; count++) {
    wanted[count] = c_string(PyTuple_GetItem(names, count), "an input's name");
    if (!wanted[count]) return NULL;
  }

  call examples;
  eg_derivative *made = NULL;
  if (read_call(&examples, operands, NULL) &&
      succeeded(eg_derivative_create(epilogue, &examples.arguments, &options, wanted, count, ignored, &made))) {
    result = Py_BuildValue("sNzNNN", made->forward, name_tuple(made->saved, made->forward_output_count), made->backward,
                           name_tuple(made->gradients, made->output_count), name_tuple(made->reads, made->read_count),
                           name_tuple(made->results, count));
  }
  eg_derivative_destroy(made);
  release_call(&examples);
  return result;
}
