#include "call.h"

#include <string.h>

static PyTypeObject *scaled_type, *gathered_type;

void set_up_calls(PyObject *scaled, PyObject *gathered) {
  scaled_type = (PyTypeObject *)Py_NewRef(scaled);
  gathered_type = (PyTypeObject *)Py_NewRef(gathered);
}

static bool is_list(PyObject *operand) {
  return PyType_HasFeature(Py_TYPE(operand), Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_TUPLE_SUBCLASS);
}

static Py_ssize_t length_of(PyObject *list) { return PyList_Check(list) ? PyList_Size(list) : PyTuple_Size(list); }

static PyObject *part_at(PyObject *list, Py_ssize_t index) {
  return PyList_Check(list) ? PyList_GetItem(list, index) : PyTuple_GetItem(list, index);
}

PyObject *stored_values(PyObject *operand) {
  if (is_list(operand) && length_of(operand) > 0) operand = part_at(operand, 0);
  if (Py_TYPE(operand) == gathered_type) {
    PyObject *source = PyObject_GetAttrString(operand, "source"), *values = source ? stored_values(source) : NULL;
    Py_XDECREF(source);
    return values;
  }
  return Py_TYPE(operand) == scaled_type ? PyObject_GetAttrString(operand, "values") : Py_NewRef(operand);
}

static bool has_room(const call *self, Py_ssize_t more) {
  Py_ssize_t total = self->arguments.input_count + self->arguments.output_count + more;
  return total <= MAX_TENSORS || REFUSE("a call takes at most %d inputs and outputs", MAX_TENSORS);
}

bool has_parts(Py_ssize_t count) {
  return (count >= 1 && count <= EG_MAX_B_PARTS) ||
         REFUSE("b has %zd parts; it may have 1 to %d", count, EG_MAX_B_PARTS);
}

static bool add_input(call *self, PyObject *array, const char *name, bool running) {
  int index = self->arguments.input_count++;
  if (!read_array(array, name, self->stream, &self->tensors[index], &self->stores[index])) return false;
  self->tensors[index].name = name;
  return !running || check_plain(array, name, &self->stores[index]);
}

static bool add_metadata(call *self, PyObject *array, const char *name, bool running, const eg_tensor **tensor) {
  int index = self->metadata_count++;
  backing *store = &self->metadata_stores[index];
  *tensor = &self->metadata[index];
  return read_array(array, name, self->stream, &self->metadata[index], store) &&
         (!running || check_plain(array, name, store));
}

static int to_block_size(PyObject *size, void *result) {
  *(int64_t *)result = size == Py_None ? 0 : PyLong_AsLongLong(size);
  return !PyErr_Occurred();
}

typedef struct operand_names {
  const char *values, *scale, *zero, *index;
} operand_names;

#define NAMES(name) \
  { name, name ".scale", name ".zero", name ".index" }
#define NAMES_OF_PARTS(name)                                                                                    \
  {                                                                                                             \
    NAMES(name), NAMES(name "[1]"), NAMES(name "[2]"), NAMES(name "[3]"), NAMES(name "[4]"), NAMES(name "[5]"), \
        NAMES(name "[6]"), NAMES(name "[7]")                                                                    \
  }
static const operand_names names_of_a[EG_MAX_B_PARTS] = NAMES_OF_PARTS("a");
static const operand_names names_of_b[EG_MAX_B_PARTS] = NAMES_OF_PARTS("b");

// Adds a part of a or of b. Reading the first decides the stream, if the caller gave none.
static bool add_values(call *self, PyObject *array, const operand_names *names, PyObject *stream) {
  bool is_a = self->arguments.input_count == 0;
  if (is_a && stream && !check_unobserved(array)) return false;
  if (!add_input(self, array, names->values, stream != NULL)) return false;
  bool on_current = is_a && stream == Py_None && self->tensors[0].device == EG_CUDA;
  return !on_current || current_stream(&self->tensors[0], &self->stores[0], &self->stream);
}

static bool add_matrix(call *self, PyObject *operand, const operand_names *names, PyObject *stream) {
  if (Py_TYPE(operand) != scaled_type) return add_values(self, operand, names, stream);
  bool running = stream != NULL;
  eg_tensor *tensor = &self->tensors[self->arguments.input_count];
  PyObject *values, *scale, *zero, *parts = PyObject_GetAttrString(operand, "_parts");
  int64_t block[2];
  bool ok =
      parts &&
      PyArg_ParseTuple(parts, "OOO(O&O&)", &values, &scale, &zero, to_block_size, block, to_block_size, block + 1) &&
      add_values(self, values, names, stream) && add_metadata(self, scale, names->scale, running, &tensor->scale) &&
      (zero == Py_None || add_metadata(self, zero, names->zero, running, &tensor->zero));
  if (ok) memcpy(tensor->block, block, sizeof block);
  Py_XDECREF(parts);
  return ok;
}

static bool add_operand(call *self, PyObject *operand, const operand_names *names, PyObject *stream) {
  if (Py_TYPE(operand) != gathered_type) return add_matrix(self, operand, names, stream);
  eg_tensor *tensor = &self->tensors[self->arguments.input_count];
  PyObject *source, *index, *parts = PyObject_GetAttrString(operand, "_parts");
  int axis;
  const bool ok = parts && PyArg_ParseTuple(parts, "OOi", &source, &index, &axis) &&
                  add_matrix(self, source, names, stream) &&
                  add_metadata(self, index, names->index, stream != NULL, &tensor->index);
  if (ok) tensor->index_axis = axis;
  Py_XDECREF(parts);
  return ok;
}

static bool add_parts(call *self, PyObject *list, const operand_names *names, PyObject *stream) {
  const Py_ssize_t count = length_of(list);
  if (!has_parts(count)) return false;
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *part = part_at(list, i);
    if (!part || !add_operand(self, part, &names[i], stream)) return false;
  }
  return true;
}

static bool add_operands(call *self, PyObject *a, PyObject *b, PyObject *stream) {
  const bool is_summed = is_list(a);
  if (is_summed && (!is_list(b) || length_of(a) != length_of(b)))
    return REFUSE("a is a list of %zd, so b must be a list of as many: their products are summed", length_of(a));
  if (!(is_summed ? add_parts : add_operand)(self, a, names_of_a, stream)) return false;
  self->a_count = self->arguments.input_count;
  if (!(is_list(b) ? add_parts : add_operand)(self, b, names_of_b, stream)) return false;
  self->b_count = self->arguments.input_count - self->a_count;
  return true;
}

bool extend_outputs(call *self, Py_ssize_t count) {
  eg_arguments *arguments = &self->arguments;
  if (!has_room(self, count - arguments->output_count)) return false;
  arguments->outputs = self->tensors + arguments->input_count;
  for (; arguments->output_count < count; arguments->output_count++) {
    int index = arguments->input_count + arguments->output_count;
    self->tensors[index] = (eg_tensor){.size = sizeof(eg_tensor)};
    self->stores[index].owner = NULL;
    self->stores[index].synchronous = false;
    self->outputs[arguments->output_count] = NULL;
  }
  return true;
}

bool set_output(call *self, int index, PyObject *array) {
  int position = self->arguments.input_count + index;
  self->outputs[index] = array;
  return read_array(array, "out", self->stream, &self->tensors[position], &self->stores[position]);
}

static bool add_outputs(call *self, PyObject *out, bool running) {
  if (out == Py_None) return true;
  bool several = PyTuple_Check(out) || PyList_Check(out);
  if (!extend_outputs(self, several ? PySequence_Size(out) : 1)) return false;
  for (int i = 0; i < self->arguments.output_count; i++) {
    PyObject *array = several ? PySequence_GetItem(out, i) : Py_NewRef(out);
    if (array == Py_None) {
      Py_DECREF(array);
      continue;
    }
    if (!array || !set_output(self, i, array)) return false;
    const backing *store = &self->stores[self->arguments.input_count + i];
    if (!store->writable || store->synchronous) return REFUSE("out must be a writable array, and output %d is not", i);
    if (running && !check_plain(array, "out", store)) return false;
  }
  return true;
}

static bool is_managed(argument array) { return array.tensor->device == EG_CUDA && array.store->managed; }

// Managed memory goes with the GPU of the first array that has one of its own.
static void place_managed_memory(call *self) {
  const eg_tensor *placed = NULL;
  for (int i = 0; i < array_count(self) && !placed; i++) {
    const argument array = array_at(self, i);
    if (array.tensor->device == EG_CUDA && !is_managed(array)) placed = array.tensor;
  }
  if (!placed || placed->device_index == 0) return;
  for (int i = 0; i < array_count(self); i++) {
    if (is_managed(array_at(self, i))) array_at(self, i).tensor->device_index = placed->device_index;
  }
}

bool read_call(call *self, PyObject *const *operands, PyObject *stream) {
  PyObject *inputs = operands[2], *name, *array;
  bool running = stream != NULL;
  self->arguments = (eg_arguments){.size = sizeof(eg_arguments), .inputs = self->tensors};
  self->metadata_count = 0;
  self->stream = running && stream != Py_None ? PyLong_AsVoidPtr(stream) : NULL;
  Py_ssize_t input_count = PyDict_Size(inputs);
  if (PyErr_Occurred() || !add_operands(self, operands[0], operands[1], stream)) return false;
  if (!has_room(self, input_count)) return false;
  for (Py_ssize_t position = 0; PyDict_Next(inputs, &position, &name, &array);) {
    const char *text = c_string(name, "an input's name");
    if (!text || !add_input(self, array, text, running)) return false;
  }
  if (!add_outputs(self, operands[3], running)) return false;
  place_managed_memory(self);
  return true;
}

void release_call(call *self) {
  const eg_arguments *arguments = &self->arguments;
  for (int i = 0; i < arguments->input_count + arguments->output_count; i++) Py_XDECREF(self->stores[i].owner);
  for (int i = 0; i < arguments->output_count; i++) Py_XDECREF(self->outputs[i]);
  for (int i = 0; i < self->metadata_count; i++) Py_XDECREF(self->metadata_stores[i].owner);
}
