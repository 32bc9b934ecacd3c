// Which types of a multiply which types of b.
#include "base/text.h"
#include "lang/type/typer.h"

#define TYPE(name) (1U << EG_##name)

enum {
  WIDE = TYPE(F32) | TYPE(F16) | TYPE(BF16),
  FP8 = TYPE(E4M3) | TYPE(E5M2),
  BYTES = TYPE(I8) | TYPE(U8),
  NIBBLES = TYPE(I4) | TYPE(U4),
};

// A block along K is whole instructions of the tensor cores, which are 32 bytes of a deep.
static const eg_pair pairs[] = {
    {TYPE(F32), TYPE(F32)},
    {TYPE(F16), TYPE(F16)},
    {TYPE(BF16), TYPE(BF16)},
    {WIDE, FP8 | TYPE(E2M1) | TYPE(NF4), .k_block_multiple = 16},
    {WIDE, BYTES | NIBBLES, .k_block_multiple = 16, .takes_zero_points = true},
    {FP8, FP8 | TYPE(E2M1) | NIBBLES, .k_block_multiple = 32},
    {BYTES, BYTES, .k_block_multiple = 32, .takes_zero_points = true},
    {TYPE(I8), NIBBLES, .k_block_multiple = 32, .takes_zero_points = true},
};

static bool has_type(unsigned types, eg_type type) { return types >> type & 1; }

// As in "f16, bf16 or f32".
static const char *list_types(eg_scope *scope, unsigned types) {
  eg_text list = {scope};
  for (eg_type type = EG_F32; eg_type_name(type); type++) {
    if (!has_type(types, type)) continue;
    const char *separator = list.length == 0 ? "" : types >> type == 1 ? " or " : ", ";
    eg_text_add(&list, "%s%s", separator, eg_type_name(type));
  }
  return eg_text_string(&list);
}

static _Noreturn void refuse(eg_scope *scope, eg_type a, eg_type b) {
  if (a == EG_F64 || b == EG_F64) {
    const char *name = a == EG_F64 ? "a" : "b";
    eg_raise(scope, EG_INVALID,
             "%s is f64, which is not an operand type. Convert it to f32, f16 or bf16: %s.astype('float32') in NumPy, "
             "%s.float() in PyTorch, %s=FILE.npy:f32 on the command line",
             name, name, name, name);
  }
  unsigned of_a = 0, partners = 0;
  for (const eg_pair *pair = pairs; pair < pairs + EG_COUNT(pairs); pair++) {
    of_a |= pair->a;
    if (has_type(pair->a, a)) partners |= pair->b;
  }
  eg_raise(scope, EG_INVALID, "a is %s and b is %s, but %s must be %s", eg_type_name(a), eg_type_name(b),
           partners ? "with that a, b" : "a", list_types(scope, partners ? partners : of_a));
}

const eg_pair *eg_find_pair(eg_scope *scope, eg_type a, eg_type b) {
  for (const eg_pair *pair = pairs; pair < pairs + EG_COUNT(pairs); pair++) {
    if (has_type(pair->a, a) && has_type(pair->b, b)) return pair;
  }
  refuse(scope, a, b);
}
