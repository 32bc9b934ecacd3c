// The overlap rule agrees with marking every half byte, and is quick on large views.
#include "runtime/overlap.h"
#include "tensors.h"

enum { MEMORY_BYTES = 4096 };
static _Alignas(8) char memory[MEMORY_BYTES];

// The operands are empty, so that only the input x and the output D can meet.
static eg_status check(eg_tensor x, eg_tensor output, uint64_t may_replace, int64_t workspace_bytes) {
  static const eg_parameter parameters[] = {{"a"}, {"b"}, {"x"}, {"D"}};
  static const eg_signature signature = {parameters, 3, 1, .metadata = PLAIN_OPERANDS};
  static eg_binding binding;
  x.name = "x";
  eg_tensor inputs[] = {TENSOR("a", memory, EG_F32, 0, 4), TENSOR("b", memory, EG_F32, 4, 0), x}, outputs[] = {output};
  SUCCEEDS(eg_bind(&signature, CALL(inputs, outputs), &binding));
  return eg_check_overlaps(&signature, &binding, &may_replace, (intptr_t)memory, workspace_bytes);
}

static eg_tensor random_tensor(int64_t *shape, int64_t *strides, bool is_output) {
  const eg_type types[] = {EG_I8, EG_F16, EG_F32, EG_F64, EG_U4};
  const eg_type type = types[random_between(0, is_output ? 3 : 4)];
  const int rank = (int)random_between(1, 4);
  for (int axis = 0; axis < rank; axis++) {
    shape[axis] = random_between(0, 40) ? random_between(1, 4) : 0;
    strides[axis] = random_between(-16, 16);
  }
  char *data = memory + MEMORY_BYTES / 2 + random_between(-8, 8) * ((eg_type_bits(type) + 7) / 8);
  return (eg_tensor){sizeof(eg_tensor), NULL, data, type, EG_CPU, 0, rank, shape, strides};
}

// Returns whether any of the tensor's half bytes was marked already.
static bool mark(const eg_tensor *tensor, int axis, int64_t offset, bool *marks, bool set) {
  const int width = eg_type_bits(tensor->type) / 4;
  bool met = false;
  if (axis < tensor->rank) {
    for (int i = 0; i < tensor->shape[axis]; i++) {
      met |= mark(tensor, axis + 1, offset + i * tensor->strides[axis], marks, set);
    }
    return met;
  }
  for (int i = 0; i < width; i++) {
    bool *half_byte = &marks[2 * ((char *)tensor->data - memory) + offset * width + i];
    met |= *half_byte;
    *half_byte |= set;
  }
  return met;
}

static void test_against_brute_force(void) {
  int seen[3] = {0};
  for (int trial = 0; trial < 40000; trial++) {
    int64_t sizes[4][4];
    bool marks[2 * MEMORY_BYTES] = {false};
    const eg_tensor x = random_tensor(sizes[0], sizes[1], false), output = random_tensor(sizes[2], sizes[3], true);
    const int outcome = mark(&output, 0, 0, marks, true) ? 2 : mark(&x, 0, 0, marks, false);
    FAILS(check(x, output, 0, 0), outcome ? EG_INVALID : EG_OK,
          ((const char *[]){"", "overlaps 'x'", "itself"})[outcome]);
    seen[outcome]++;
  }
  assert(seen[0] > 4000 && seen[1] > 4000 && seen[2] > 4000);
}

static eg_tensor strided(eg_tensor tensor, const int64_t *strides) {
  tensor.strides = strides;
  return tensor;
}

// None of these is dereferenced, so they may reach far past the buffer.
static void test_large_slices(void) {
  const int64_t rows = INT64_C(1) << 30;
  const eg_tensor even = strided(TENSOR(NULL, memory, EG_F16, rows, 500), SIZES(1000, 2));
  SUCCEEDS(check(even, strided(TENSOR(NULL, memory + 2, EG_F16, rows, 500), SIZES(1000, 2)), 0, 0));
  const eg_tensor left = strided(TENSOR(NULL, memory, EG_F16, rows, 500), SIZES(1000, 1));
  SUCCEEDS(check(left, strided(TENSOR(NULL, memory + 1000, EG_F16, 500, rows), SIZES(1, 1000)), 0, 0));
  FAILS(check(left, strided(TENSOR(NULL, memory + 998, EG_F16, rows, 500), SIZES(1000, 1)), 0, 0), EG_INVALID, "'x'");
}

static void test_in_place(void) {
  const eg_tensor square = TENSOR(NULL, memory, EG_F32, 4, 4);
  SUCCEEDS(check(square, square, 1, 0));
  SUCCEEDS(check(square, strided(TENSOR(NULL, memory, EG_F32, 4, 1, 4), SIZES(4, 99, 1)), 1, 0));
  FAILS(check(square, square, 0, 0), EG_INVALID, "very same view");
  FAILS(check(square, strided(square, SIZES(1, 4)), 1, 0), EG_INVALID, "very same view");
  FAILS(check(square, TENSOR(NULL, memory + 16, EG_F32, 4, 4), 1, 0), EG_INVALID, "very same view");
  FAILS(check(square, TENSOR(NULL, memory, EG_F16, 4, 4), 1, 0), EG_INVALID, "very same view");
}

static void test_workspace(void) {
  const eg_tensor x = TENSOR(NULL, memory + 256, EG_F32, 4), output = TENSOR(NULL, memory + 512, EG_F32, 4);
  SUCCEEDS(check(x, output, 0, 256));
  FAILS(check(x, output, 0, 257), EG_INVALID, "the workspace overlaps 'x'");
}

int main(void) {
  test_against_brute_force();
  test_large_slices();
  test_in_place();
  test_workspace();
  return 0;
}
