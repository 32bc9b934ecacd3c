#include "examples.h"

#include "problems.h"

static PyObject *size_at(const void *sizes, int index) { return PyLong_FromLongLong(((const int64_t *)sizes)[index]); }

PyObject *size_tuple(const int64_t *sizes, int count) { return make_tuple(size_at, sizes, count); }

PyObject *gpu_of(const eg_tensor *tensor) {
  return tensor->device == EG_CUDA ? PyLong_FromLong(tensor->device_index) : Py_NewRef(Py_None);
}

// ---- Writing ----

static unsigned long long made_up_address(const call *self, const eg_tensor *tensor) {
  enum { ALIGNMENT = 256 };
  const int count = self->arguments.input_count + self->arguments.output_count;
  int first = 0;
  while (first < count && self->tensors[first].data != tensor->data) first++;
  return (unsigned long long)(first + 1) * ALIGNMENT + (uintptr_t)tensor->data % ALIGNMENT;
}

static PyObject *write_tensor(const call *self, const eg_tensor *tensor) {
  if (!tensor || tensor->type == EG_NO_TYPE) return Py_NewRef(Py_None);
  return Py_BuildValue("zsNKNNNNNNi", tensor->name, eg_type_name(tensor->type), gpu_of(tensor),
                       made_up_address(self, tensor), size_tuple(tensor->shape, tensor->rank),
                       size_tuple(tensor->strides, tensor->rank), write_tensor(self, tensor->scale),
                       write_tensor(self, tensor->zero), size_tuple(tensor->block, 2),
                       write_tensor(self, tensor->index), tensor->index_axis);
}

static PyObject *input_at(const void *self, int index) {
  return write_tensor(self, &((const call *)self)->arguments.inputs[index]);
}

static PyObject *output_at(const void *self, int index) {
  return write_tensor(self, &((const call *)self)->arguments.outputs[index]);
}

PyObject *write_examples(const call *self) {
  return Py_BuildValue("NN", make_tuple(input_at, self, self->arguments.input_count),
                       make_tuple(output_at, self, self->arguments.output_count));
}

// ---- Reading ----

static bool read_sizes(PyObject *tuple, int count, int64_t *sizes) {
  if (count > EG_MAX_RANK || PyTuple_Size(tuple) != count) return REFUSE("an example has a bad number of sizes");
  for (int i = 0; i < count && !PyErr_Occurred(); i++) sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
  return !PyErr_Occurred();
}

static bool read_tensor(call *self, PyObject *fields, eg_tensor *tensor, backing *store);

static bool read_table(call *self, PyObject *fields, const eg_tensor **table) {
  if (fields == Py_None) return true;
  if (self->metadata_count == MAX_METADATA) return REFUSE("the examples have too many scales");
  const int index = self->metadata_count++;
  *table = &self->metadata[index];
  return read_tensor(self, fields, &self->metadata[index], &self->metadata_stores[index]);
}

static bool read_tensor(call *self, PyObject *fields, eg_tensor *tensor, backing *store) {
  *tensor = (eg_tensor){.size = sizeof *tensor, .shape = store->shape, .strides = store->strides};
  store->owner = NULL;
  if (fields == Py_None) return true;
  const char *type;
  PyObject *gpu, *address, *shape, *strides, *scale, *zero, *block, *index = Py_None;
  if (!PyTuple_Check(fields)) return REFUSE("an example is no tuple");
  if (!PyArg_ParseTuple(fields, "zsOO!O!O!OOO!|Oi", &tensor->name, &type, &gpu, &PyLong_Type, &address, &PyTuple_Type,
                        &shape, &PyTuple_Type, &strides, &scale, &zero, &PyTuple_Type, &block, &index,
                        &tensor->index_axis)) {
    return false;
  }
  tensor->type = eg_type_from_name(type);
  tensor->data = PyLong_AsVoidPtr(address);
  tensor->rank = (int)PyTuple_Size(shape);
  tensor->device = gpu == Py_None ? EG_CPU : EG_CUDA;
  return (gpu == Py_None || PyArg_Parse(gpu, "i", &tensor->device_index)) &&
         read_sizes(shape, tensor->rank, store->shape) && read_sizes(strides, tensor->rank, store->strides) &&
         read_sizes(block, 2, tensor->block) && read_table(self, scale, &tensor->scale) &&
         read_table(self, zero, &tensor->zero) && read_table(self, index, &tensor->index);
}

bool read_examples(call *self, PyObject *examples) {
  eg_arguments *arguments = &self->arguments;
  *arguments = (eg_arguments){.size = sizeof *arguments, .inputs = self->tensors};
  self->metadata_count = 0;
  PyObject *inputs, *outputs;
  if (!PyArg_ParseTuple(examples, "O!O!", &PyTuple_Type, &inputs, &PyTuple_Type, &outputs)) return false;
  if (PyTuple_Size(inputs) > MAX_TENSORS) return REFUSE("there are too many examples");
  while (arguments->input_count < PyTuple_Size(inputs)) {
    const int at = arguments->input_count++;
    if (!read_tensor(self, PyTuple_GetItem(inputs, at), &self->tensors[at], &self->stores[at])) return false;
  }
  if (!extend_outputs(self, PyTuple_Size(outputs))) return false;
  for (int i = 0, at = arguments->input_count; i < arguments->output_count; i++, at++) {
    if (!read_tensor(self, PyTuple_GetItem(outputs, i), &self->tensors[at], &self->stores[at])) return false;
  }
  return true;
}
