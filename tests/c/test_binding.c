// Arguments are found by name and validated, whichever release's header the caller was built with.
#include <stddef.h>

#include "runtime/binding.h"
#include "tensors.h"

static const eg_parameter parameters[] = {{"a"}, {"b"}, {"s"}, {"D"}, {"E"}};
static const eg_signature signature = {parameters, 3, 2, (const char *const[]){"spare"}, 1, PLAIN_OPERANDS};
static _Alignas(8) float memory[64];
static eg_binding binding;

static eg_status bind_with(eg_tensor s) {
  eg_tensor inputs[] = {TENSOR("a", memory, EG_F32, 2, 3), TENSOR("b", memory, EG_F32, 3, 4), s};
  return eg_bind(&signature, QUERY(inputs), &binding);
}

static void test_names(void) {
  eg_tensor inputs[] = {SCALAR("s", memory, EG_F32), TENSOR("b", memory, EG_F32, 3, 4), SCALAR("spare", NULL, EG_F32),
                        TENSOR("a", memory + 1, EG_F32, 2, 3)};
  eg_tensor by_name[] = {TENSOR("E", memory, EG_I8, 5)};
  SUCCEEDS(eg_bind(&signature, CALL(inputs, by_name), &binding));
  assert(binding.views[0].address == (intptr_t)(memory + 1) && binding.views[0].strides[0] == 3);
  assert(binding.passed[2].host_scalar && binding.passed[3].type == EG_NO_TYPE && binding.passed[4].type == EG_I8);
  FAILS(eg_bind_memory(&signature, &binding), EG_INVALID, "the output 'D' is missing");

  eg_tensor by_position[] = {SCALAR(NULL, NULL, EG_NO_TYPE), SCALAR(NULL, memory, EG_I32)};
  SUCCEEDS(eg_bind(&signature, CALL(inputs, by_position), &binding));
  assert(binding.passed[3].type == EG_NO_TYPE && binding.passed[4].type == EG_I32 && !binding.passed[4].host_scalar);

  by_name[0].name = "F";
  FAILS(eg_bind(&signature, CALL(inputs, by_name), &binding), EG_INVALID, "no output named 'F'; it has 'D', 'E'");
  FAILS(eg_bind(&signature, CALL(inputs, inputs), &binding), EG_INVALID, "4 outputs are passed");
  FAILS(bind_with(SCALAR("t", memory, EG_F32)), EG_INVALID, "no input named 't'; it has 's'");
  FAILS(bind_with(SCALAR("spare", memory, EG_F32)), EG_INVALID, "'s' is missing");
  FAILS(bind_with(SCALAR("a", memory, EG_F32)), EG_INVALID, "'a' is passed twice");
  FAILS(bind_with(SCALAR(NULL, memory, EG_F32)), EG_INVALID, "input 2 has no name");
}

static void test_bad_tensors(void) {
  const int64_t huge = INT64_C(1) << 40;
  FAILS(bind_with(TENSOR("s", memory, (eg_type)99, 2)), EG_INVALID, "'s' has type 99");
  FAILS(bind_with(TENSOR("s", memory, EG_F32, 2, -1)), EG_INVALID, "negative size: [2, -1]");
  FAILS(bind_with(TENSOR("s", memory, EG_F32, huge, 0, huge)), EG_INVALID, "too large");
  FAILS(bind_with(TENSOR("s", memory, EG_F32, 1, 1, 1, 1, 1, 1, 1, 1, 1)), EG_UNSUPPORTED, "9 axes");
  FAILS(bind_with(TENSOR("s", memory + 1, EG_I64, 2)), EG_INVALID, "aligned to its i64 elements");
  eg_tensor s = TENSOR("s", memory, EG_F32, 3, 1);
  s.strides = SIZES(INT64_MIN, 1);
  FAILS(bind_with(s), EG_INVALID, "spans more memory");
  s.strides = SIZES(-2, INT64_MAX);
  SUCCEEDS(bind_with(s));
  assert(binding.passed[2].first_byte == (intptr_t)memory - 16 && binding.passed[2].end_byte == (intptr_t)memory + 4);
  s.device = EG_CUDA;
  FAILS(bind_with(s), EG_INVALID, "'s' is on GPU 0 but 'a' is on the CPU");
  s.shape = NULL;
  FAILS(bind_with(s), EG_INVALID, "no shape");
  FAILS(eg_bind(&signature, NULL, &binding), EG_INVALID, "NULL");
  FAILS(eg_bind(&signature, &(eg_arguments){0}, &binding), EG_INVALID, "set it to sizeof(eg_arguments)");
  FAILS(eg_bind(&signature, &(eg_arguments){sizeof(eg_arguments), NULL, 2}, &binding), EG_INVALID, "array is NULL");
}

// Lays the tensors out as a caller would whose eg_tensor has `size` bytes, any extra ones being `extra`.
static eg_status bind_resized(size_t size, int extra) {
  const eg_tensor inputs[] = {TENSOR("a", memory, EG_F32, 2, 3), TENSOR("b", memory, EG_F32, 3, 4),
                              TENSOR("s", memory, EG_F32, 4)};
  char *resized = malloc(3 * size);
  assert(resized);
  memset(resized, extra, 3 * size);
  for (size_t i = 0; i < 3; i++) {
    memcpy(resized + i * size, &inputs[i], size < sizeof(eg_tensor) ? size : sizeof(eg_tensor));
    memcpy(resized + i * size, &size, sizeof size);
  }
  const eg_arguments without_outputs = {offsetof(eg_arguments, outputs), (eg_tensor *)resized, 3, NULL, 77};
  const eg_status status = eg_bind(&signature, &without_outputs, &binding);
  free(resized);
  return status;
}

static void test_other_releases(void) {
  SUCCEEDS(bind_resized(offsetof(eg_tensor, strides), 0));
  assert(binding.views[1].strides[0] == 4 && binding.views[2].shape[0] == 4);
  SUCCEEDS(bind_resized(sizeof(eg_tensor) + 16, 0));
  assert(binding.views[2].shape[0] == 4);
  FAILS(bind_resized(sizeof(eg_tensor) + 16, 1), EG_UNSUPPORTED, "a newer release");
}

static int64_t bits_of(eg_type type, void *value) {
  SUCCEEDS(bind_with(SCALAR("s", value, type)));
  SUCCEEDS(eg_bind_memory(&(eg_signature){parameters, 3}, &binding));
  return binding.views[2].scalar_bits;
}

static void test_host_scalars(void) {
  const int64_t minus_three = eg_bits_of_f64(-3);
  assert(bits_of(EG_F64, &(double){-3}) == minus_three && bits_of(EG_F32, &(float){-3}) == minus_three);
  assert(bits_of(EG_F16, &(uint16_t){0xc200}) == minus_three && bits_of(EG_BF16, &(uint16_t){0xc040}) == minus_three);
  assert(bits_of(EG_E4M3, &(uint8_t){0xc4}) == minus_three && bits_of(EG_E5M2, &(uint8_t){0xc2}) == minus_three);
  assert(bits_of(EG_I8, &(int8_t){-3}) == -3 && bits_of(EG_U8, &(uint8_t){253}) == 253);
  assert(bits_of(EG_I64, &(int64_t){INT64_C(1) << 40}) == INT64_C(1) << 40 && bits_of(EG_BOOL, &(uint8_t){2}) == 1);
  assert(bits_of(EG_I16, &(int16_t){-3}) == -3 && bits_of(EG_I32, &(int32_t){-3}) == -3);
  assert(bits_of(EG_U16, &(uint16_t){65533}) == 65533 && bits_of(EG_U32, &(uint32_t){UINT32_MAX}) == UINT32_MAX);
  SUCCEEDS(bind_with(SCALAR("s", NULL, EG_F32)));
  FAILS(eg_bind_memory(&signature, &binding), EG_INVALID, "the data of 's' is NULL");
}

int main(void) {
  test_names();
  test_bad_tensors();
  test_other_releases();
  test_host_scalars();
  return 0;
}
