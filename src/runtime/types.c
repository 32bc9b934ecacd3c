#include "runtime/types.h"

#include <float.h>
#include <string.h>

typedef struct type_facts {
  const char *name;
  int bits;
  bool is_float;
  double largest;
} type_facts;

static const type_facts types[] = {
    [EG_F32] = {"f32", 32, true, FLT_MAX},
    [EG_F16] = {"f16", 16, true, 65504},
    [EG_BF16] = {"bf16", 16, true, 0x1.fep127},
    [EG_E4M3] = {"e4m3", 8, true, 448},
    [EG_E5M2] = {"e5m2", 8, true, 57344},
    [EG_I8] = {"i8", 8, false, INT8_MAX},
    [EG_U8] = {"u8", 8, false, UINT8_MAX},
    [EG_I4] = {"i4", 4, false, 7},
    [EG_U4] = {"u4", 4, false, 15},
    [EG_I32] = {"i32", 32, false, INT32_MAX},
    [EG_I64] = {"i64", 64, false, (double)INT64_MAX},
    [EG_F64] = {"f64", 64, true, DBL_MAX},
    [EG_BOOL] = {"bool", 8, false, 1},
    [EG_I16] = {"i16", 16, false, INT16_MAX},
    [EG_U16] = {"u16", 16, false, UINT16_MAX},
    [EG_U32] = {"u32", 32, false, UINT32_MAX},
    [EG_U64] = {"u64", 64, false, (double)UINT64_MAX},
    [EG_E2M1] = {"e2m1", 4, true, 6},
    [EG_NF4] = {"nf4", 4, true, 1},
    [EG_E8M0] = {"e8m0", 8, true, 0x1p127},
};
enum { TYPE_COUNT = sizeof types / sizeof *types };

static const type_facts *facts(eg_type type) { return &types[(unsigned)type < TYPE_COUNT ? type : EG_NO_TYPE]; }

const char *eg_type_name(eg_type type) { return facts(type)->name; }
int eg_type_bits(eg_type type) { return facts(type)->bits; }
bool eg_type_is_float(eg_type type) { return facts(type)->is_float; }
bool eg_type_is_fp8(eg_type type) { return type == EG_E4M3 || type == EG_E5M2; }
bool eg_type_is_for_operands(eg_type type) { return eg_type_bits(type) < 8 || type == EG_E8M0; }
double eg_type_largest(eg_type type) { return facts(type)->largest; }

eg_type eg_wide_type(eg_type type) { return type == EG_U32 ? EG_I64 : eg_type_bits(type) == 64 ? type : EG_NO_TYPE; }

eg_type eg_value_type(eg_type type) {
  if (eg_wide_type(type)) return eg_wide_type(type);
  return eg_type_is_float(type) ? EG_F32 : EG_I32;
}

eg_type eg_number_type(eg_type type) { return eg_type_is_float(type) ? EG_F64 : type == EG_U64 ? EG_U64 : EG_I64; }

eg_type eg_type_from_name(const char *name) {
  for (int type = EG_NO_TYPE + 1; name && type < TYPE_COUNT; type++) {
    if (strcmp(name, types[type].name) == 0) return (eg_type)type;
  }
  return EG_NO_TYPE;
}
