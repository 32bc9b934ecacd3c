#include "arrays.h"

#include <stdlib.h>
#include <string.h>

#include "dlpack.h"
#include "watchers.h"

// The values of Reader in _arrays/frameworks.py.
typedef enum reader { DESCRIBED, NUMPY, TORCH, NIBBLES, TRUTH, INTEGER, REAL } reader;

typedef struct kind {
  PyTypeObject *type;
  PyObject *framework;
  reader reader;
  bool synchronous;
  bool overrides;  // PyTorch's functions, as a subclass of its tensors may
  const dl_exchange *exchange;
  struct kind *next;
} kind;

// The start of NumPy's array object, which is part of its stable ABI.
typedef struct numpy_array {
  PyObject head;
  char *data;
  int rank;
  Py_ssize_t *shape, *byte_strides;
  PyObject *base, *dtype;
  int flags;
} numpy_array;
enum { NUMPY_WRITABLE = 0x400 };

static kind *kinds;
static PyObject *find_framework, *numpy_type_codes;
static PyObject *requires_grad_name, *is_neg_name, *is_meta_name, *grad_enabled_name, *parts_name;

bool set_up_arrays(PyObject *framework_of, PyObject *numpy_types) {
  find_framework = Py_NewRef(framework_of);
  numpy_type_codes = Py_NewRef(numpy_types);
  requires_grad_name = PyUnicode_InternFromString("requires_grad");
  is_neg_name = PyUnicode_InternFromString("is_neg");
  is_meta_name = PyUnicode_InternFromString("is_meta");
  grad_enabled_name = PyUnicode_InternFromString("grad_enabled");
  parts_name = PyUnicode_InternFromString("_parts");
  return requires_grad_name && is_neg_name && is_meta_name && grad_enabled_name && parts_name;
}

static bool learn_kind(PyTypeObject *type, kind *found) {
  int way, synchronous, overrides;
  PyObject *framework, *table;
  PyObject *answer = PyObject_CallFunctionObjArgs(find_framework, (PyObject *)type, NULL);
  bool ok = answer && PyArg_ParseTuple(answer, "OippO", &framework, &way, &synchronous, &overrides, &table);
  const dl_exchange *exchange = NULL;
  if (ok && way == TORCH) {
    exchange = PyCapsule_GetPointer(table, "dlpack_exchange_api");
    while (exchange && exchange->major != DL_MAJOR_VERSION) exchange = exchange->older;
    ok = (exchange && exchange->borrow) || REFUSE("this version of PyTorch lacks DLPack 1's exchange table");
  }
  if (ok)
    *found = (kind){
        (PyTypeObject *)Py_NewRef((PyObject *)type), Py_NewRef(framework), way, synchronous, overrides, exchange};
  Py_XDECREF(answer);
  return ok;
}

static const kind *kind_of(PyObject *array) {
  for (const kind *known = kinds; known; known = known->next) {
    if (known->type == Py_TYPE(array)) return known;
  }
  kind *fresh = malloc(sizeof *fresh);
  if (!fresh) PyErr_NoMemory();
  if (!fresh || !learn_kind(Py_TYPE(array), fresh)) {
    free(fresh);
    return NULL;
  }
  fresh->next = kinds;
  kinds = fresh;
  return fresh;
}

static bool set_rank(eg_tensor *tensor, Py_ssize_t rank) {
  if (rank > EG_MAX_RANK) return REFUSE("it has %zd dimensions, and the limit is %d", rank, EG_MAX_RANK);
  tensor->rank = (int)rank;
  return true;
}

static bool refuse_dtype(PyObject *array) {
  PyObject *dtype = PyObject_GetAttrString(array, "dtype");
  if (!dtype) return false;
  raise_error(
      "its type is %S, not one of f32, f16, bf16, e4m3, e5m2, e8m0, f64, i8, u8, i16, u16, i32, u32, i64, u64 and bool",
      dtype);
  Py_DECREF(dtype);
  return false;
}

static bool set_numpy_type(PyObject *array, PyObject *dtype, eg_tensor *tensor) {
  PyObject *code = PyDict_GetItemWithError(numpy_type_codes, dtype);
  if (!code) return !PyErr_Occurred() && refuse_dtype(array);
  tensor->type = (eg_type)PyLong_AsLong(code);
  return true;
}

static bool set_axis(const eg_tensor *tensor, backing *store, int axis, int64_t size, int64_t byte_stride) {
  int width = eg_type_bits(tensor->type) / 8;
  if (size > 1 && byte_stride % width) {
    return REFUSE("its stride of %lld bytes is no whole number of elements", (long long)byte_stride);
  }
  store->shape[axis] = size;
  store->strides[axis] = byte_stride / width;
  return true;
}

static bool read_numpy(PyObject *object, eg_tensor *tensor, backing *store) {
  const numpy_array *array = (const numpy_array *)object;
  if (!set_numpy_type(object, array->dtype, tensor) || !set_rank(tensor, array->rank)) return false;
  tensor->data = array->data;
  store->writable = array->flags & NUMPY_WRITABLE;
  for (int axis = 0; axis < array->rank; axis++) {
    if (!set_axis(tensor, store, axis, array->shape[axis], array->byte_strides[axis])) return false;
  }
  return true;
}

static eg_type type_from_dlpack(const dl_tensor *view) {
  static const struct {
    uint8_t code, bits;
    eg_type type;
  } types[] = {{DL_BFLOAT, 16, EG_BF16}, {DL_FLOAT, 16, EG_F16}, {DL_FLOAT, 32, EG_F32}, {DL_E4M3FN, 8, EG_E4M3},
               {DL_E5M2, 8, EG_E5M2},    {DL_INT, 8, EG_I8},     {DL_UINT, 8, EG_U8},    {DL_INT, 32, EG_I32},
               {DL_INT, 64, EG_I64},     {DL_FLOAT, 64, EG_F64}, {DL_BOOL, 8, EG_BOOL},  {DL_INT, 16, EG_I16},
               {DL_UINT, 16, EG_U16},    {DL_UINT, 32, EG_U32},  {DL_UINT, 64, EG_U64},  {DL_E8M0, 8, EG_E8M0}};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    if (types[i].code == view->code && types[i].bits == view->bits && view->lanes == 1) return types[i].type;
  }
  return EG_NO_TYPE;
}

static bool read_view(PyObject *array, const dl_tensor *view, eg_tensor *tensor, backing *store) {
  if (view->device_type == DL_CUDA || view->device_type == DL_CUDA_MANAGED) {
    tensor->device = EG_CUDA;
    tensor->device_index = view->device_index;
    store->managed = view->device_type == DL_CUDA_MANAGED;
  } else if (view->device_type != DL_CPU && view->device_type != DL_CUDA_HOST) {
    return REFUSE("it is on neither the CPU nor a CUDA device");
  }
  tensor->type = type_from_dlpack(view);
  if (view->code == DL_E2M1) return REFUSE("it holds e2m1, which is passed as epigemm.e2m1(packed) of pairs in bytes");
  if (!tensor->type) return refuse_dtype(array);
  if (!set_rank(tensor, view->rank)) return false;
  uint64_t packed = 1;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    store->shape[axis] = view->shape[axis];
    store->strides[axis] = view->strides ? view->strides[axis] : (int64_t)packed;
    packed *= (uint64_t)view->shape[axis];
  }
  if (!view->data) return packed == 0 || REFUSE("it has no memory behind it");
  tensor->data = (char *)view->data + view->byte_offset;
  return true;
}

// The capsule is not consumed, so its own destructor releases the tensor.
static bool read_capsule(PyObject *array, PyObject *capsule, eg_tensor *tensor, backing *store) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    return read_view(array, PyCapsule_GetPointer(capsule, "dltensor"), tensor, store);
  }
  const dl_versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (!managed) return false;
  if (managed->major != DL_MAJOR_VERSION) return REFUSE("it uses version %u of DLPack", managed->major);
  store->writable = store->writable && !(managed->flags & (DL_READ_ONLY | DL_COPIED));
  return read_view(array, &managed->tensor, tensor, store);
}

static bool read_device_memory(PyObject *array, PyObject *fields, eg_tensor *tensor, backing *store) {
  PyObject *address, *dtype, *shape, *strides;
  if (!PyArg_ParseTuple(fields, "OOiO!O!", &address, &dtype, &tensor->device_index, &PyTuple_Type, &shape,
                        &PyTuple_Type, &strides)) {
    return false;
  }
  if (!set_numpy_type(array, dtype, tensor) || !set_rank(tensor, PyTuple_Size(shape))) return false;
  tensor->device = EG_CUDA;
  tensor->data = PyLong_AsVoidPtr(address);
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t size = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    if (!set_axis(tensor, store, axis, size, PyLong_AsLongLong(PyTuple_GetItem(strides, axis)))) return false;
  }
  return !PyErr_Occurred();
}

static bool read_described(PyObject *array, void *stream, eg_tensor *tensor, backing *store) {
  store->owner = PyObject_CallMethod(store->framework, "describe", "(ON)", array, PyLong_FromVoidPtr(stream));
  if (!store->owner) return false;
  if (PyTuple_Check(store->owner)) return read_device_memory(array, store->owner, tensor, store);
  return read_capsule(array, store->owner, tensor, store);
}

// Past i64 an integer travels as a u64, or else as a double that holds it exactly.
static bool read_large_integer(PyObject *number, eg_tensor *tensor, backing *store) {
  PyObject *integer = PyNumber_Index(number);
  if (!integer) return false;
  tensor->type = EG_U64;
  store->scalar.integer = (int64_t)PyLong_AsUnsignedLongLong(integer);
  bool exact = !PyErr_Occurred();
  if (!exact) {
    PyErr_Clear();
    tensor->type = EG_F64;
    store->scalar.real = PyLong_AsDouble(integer);
    PyObject *real = PyErr_Occurred() ? NULL : PyFloat_FromDouble(store->scalar.real);
    exact = real && PyObject_RichCompareBool(real, integer, Py_EQ) > 0;
    Py_XDECREF(real);
    PyErr_Clear();
  }
  Py_DECREF(integer);
  return exact || REFUSE("it is an integer of more than 64 bits; pass float() of it to have it rounded");
}

static bool read_number(PyObject *number, reader way, eg_tensor *tensor, backing *store) {
  tensor->data = &store->scalar;
  tensor->type = way == TRUTH ? EG_BOOL : way == INTEGER ? EG_I64 : EG_F64;
  store->writable = false;
  if (way == TRUTH) {
    store->scalar.truth = PyObject_IsTrue(number) > 0;
  } else if (way == INTEGER) {
    int overflow;
    store->scalar.integer = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow) return read_large_integer(number, tensor, store);
  } else {
    store->scalar.real = PyFloat_AsDouble(number);
  }
  return !PyErr_Occurred();
}

// 1, 0, or -1 for NULL. Takes the reference.
static int truth_of(PyObject *value) {
  if (!value) return -1;
  int truth = PyObject_IsTrue(value);
  Py_DECREF(value);
  return truth;
}

static bool is_meta(PyObject *array) { return truth_of(PyObject_GetAttr(array, is_meta_name)) > 0; }

static bool read_torch(PyObject *array, eg_tensor *tensor, backing *store) {
  dl_tensor view;
  if (store->kind->exchange->borrow(array, &view) == 0) return read_view(array, &view, tensor, store);
  PyObject *type, *cause, *traceback;
  PyErr_Fetch(&type, &cause, &traceback);
  const bool has_no_memory = is_meta(array);
  PyErr_Restore(type, cause, traceback);
  if (has_no_memory) raise_needs_operator("a meta tensor", "has no memory");
  return false;
}

static bool read_whole_elements(PyObject *array, void *stream, eg_tensor *tensor, backing *store) {
  switch (store->kind->reader) {
    case NUMPY: return read_numpy(array, tensor, store);
    case TORCH: return read_torch(array, tensor, store);
    case DESCRIBED: return read_described(array, stream, tensor, store);
    default: return read_number(array, store->kind->reader, tensor, store);
  }
}

static void swap_last_axes(int64_t *values, int rank) {
  int64_t last = values[rank - 1];
  values[rank - 1] = values[rank - 2];
  values[rank - 2] = last;
}

// Turns a view of bytes [..., N, ceil(K / 2)] into one of nibbles [..., N, K].
static bool split_bytes(eg_tensor *tensor, backing *store, int64_t k) {
  int last = tensor->rank - 1;
  if ((tensor->type != EG_U8 && tensor->type != EG_I8) || last < 1 || store->shape[last] != (k + 1) / 2) {
    return REFUSE("packed weights must be uint8 of shape [..., N, ceil(K / 2)]");
  }
  if (store->shape[last] > 1 && store->strides[last] != 1) {
    return REFUSE("the bytes of each row of packed weights must be adjacent; pack a contiguous copy");
  }
  for (int axis = 0; axis < last; axis++) store->strides[axis] = (int64_t)((uint64_t)store->strides[axis] * 2);
  store->shape[last] = k;
  store->strides[last] = 1;
  return true;
}

static bool set_kind(PyObject *array, backing *store) {
  store->kind = kind_of(array);
  if (!store->kind) return false;
  store->framework = store->kind->framework;
  store->exchange = store->kind->exchange;
  store->synchronous = store->kind->synchronous;
  return true;
}

static bool read_nibbles(PyObject *wrapper, void *stream, eg_tensor *tensor, backing *store) {
  PyObject *packed, *parts = PyObject_GetAttr(wrapper, parts_name);
  const char *type;
  int transposed;
  long long k;
  bool ok = parts && PyArg_ParseTuple(parts, "OsLp", &packed, &type, &k, &transposed) && set_kind(packed, store) &&
            read_whole_elements(packed, stream, tensor, store) && check_plain(packed, "it", store) &&
            split_bytes(tensor, store, k);
  if (ok) tensor->type = eg_type_from_name(type);
  ok = ok && (eg_type_bits(tensor->type) == 4 || REFUSE("%s is not a 4-bit type", type));
  Py_XDECREF(parts);
  if (!ok) return false;
  if (transposed) {
    swap_last_axes(store->shape, tensor->rank);
    swap_last_axes(store->strides, tensor->rank);
  }
  store->kind = kind_of(wrapper);
  store->writable = false;
  return true;
}

bool read_array(PyObject *array, const char *name, void *stream, eg_tensor *tensor, backing *store) {
  *tensor = (eg_tensor){.size = sizeof *tensor, .shape = store->shape, .strides = store->strides};
  store->owner = NULL;
  store->writable = true;
  store->managed = false;
  bool ok =
      set_kind(array, store) && (store->kind->reader == NIBBLES ? read_nibbles(array, stream, tensor, store)
                                                                : read_whole_elements(array, stream, tensor, store));
  if (!ok) blame_argument(name);
  return ok;
}

static bool is_observed(const kind *known) { return known->reader == TORCH && (is_autocast_on() || is_watched()); }

bool needs_operator(PyObject *a) {
  const kind *known = kind_of(a);
  if (known) return is_observed(known) || known->overrides || (known->reader == TORCH && is_meta(a));
  const bool has_no_memory = is_operator_needed();
  PyErr_Clear();  // reading it fails again, and says why
  return has_no_memory;
}

bool check_unobserved(PyObject *a) {
  const kind *known = kind_of(a);
  if (!known) blame_argument("a");
  if (known && !is_observed(known)) return true;
  if (known) raise_needs_operator("PyTorch", "is watching the call");
  return false;
}

bool check_plain(PyObject *array, const char *name, const backing *store) {
  if (store->kind->reader != TORCH) return true;
  if (store->kind->overrides) {
    raise_needs_operator(name, "overrides PyTorch's functions");
    return false;
  }
  int negated = truth_of(PyObject_CallMethodObjArgs(array, is_neg_name, NULL));
  if (negated) return negated > 0 && REFUSE("%s is a lazily negated view; pass its resolve_neg()", name);
  int tracked = truth_of(PyObject_GetAttr(array, requires_grad_name));
  if (tracked > 0) tracked = truth_of(PyObject_CallMethodObjArgs(store->framework, grad_enabled_name, NULL));
  if (tracked > 0) raise_needs_operator(name, "requires a gradient");
  return tracked == 0;
}

bool current_stream(const eg_tensor *tensor, const backing *store, void **stream) {
  if (store->exchange) return store->exchange->current_stream(DL_CUDA, tensor->device_index, stream) == 0;
  PyObject *handle = PyObject_CallMethod(store->framework, "current_stream", "i", tensor->device_index);
  if (!handle) return false;
  *stream = PyLong_AsVoidPtr(handle);
  Py_DECREF(handle);
  return !PyErr_Occurred();
}
