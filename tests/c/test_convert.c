// Conversions of the types that only weights and scales have.
#include <assert.h>
#include <math.h>

#include "runtime/convert.h"

static void test_every_code_survives(eg_type type) {
  for (int code = 0; code < 1 << eg_type_bits(type); code++) {
    const uint8_t before = (uint8_t)code;
    uint8_t after = 0;
    eg_element_set(type, &after, 0, eg_element_get(type, &before, 0));
    assert(after == before);
  }
}

static void test_rounding(void) {
  static const struct {
    eg_type type;
    double from, to;
  } cases[] = {
      {EG_E2M1, 0.25, 0}, {EG_E2M1, 0.26, 0.5}, {EG_E2M1, 0.75, 1},       {EG_E2M1, -2.5, -2},
      {EG_E2M1, 3.5, 4},  {EG_E2M1, 5, 4},      {EG_E2M1, -INFINITY, -6}, {EG_E2M1, NAN, 0},
      {EG_NF4, 0.03, 0},  {EG_NF4, -0.9, -1},   {EG_NF4, 7, 1},           {EG_NF4, NAN, 0},
      {EG_E8M0, 1.49, 1}, {EG_E8M0, 3, 4},      {EG_E8M0, 0, 0x1p-127},   {EG_E8M0, INFINITY, 0x1p127},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    assert(eg_round_to_type(cases[i].type, cases[i].from) == cases[i].to);
  assert(isnan(eg_round_to_type(EG_E8M0, -1)));
}

int main(void) {
  test_every_code_survives(EG_E2M1);
  test_every_code_survives(EG_NF4);
  test_every_code_survives(EG_E8M0);
  test_rounding();
  return 0;
}
