// Shares in proportion to the work would often leave a stage one cluster short, and cost it a whole wave. So this
// searches for the earliest deadline that the clusters suffice for.
#include "cuda/families/division.h"

enum { HALVINGS = 7 };  // exact for a few waves; for many, within a thousandth of the time

// Gives each stage as few clusters as meet the deadline, and returns their sum.
static eg_sym meet_deadline(eg_syms *syms, eg_sym deadline, eg_portion *portions, int count) {
  eg_sym sum = EG_SYM_ZERO;
  for (eg_portion *each = portions; each < portions + count; each++) {
    each->lean = eg_sym_ceil_div(syms, each->tiles, eg_sym_div(syms, deadline, each->weight));
    sum = eg_sym_add(syms, sum, each->lean);
  }
  return sum;
}

void eg_divide_clusters(eg_syms *syms, eg_sym resident, eg_portion *portions, int count) {
  const eg_sym heaviest = eg_sym_constant(syms, EG_HEAVIEST_TILE);
  eg_sym work = EG_SYM_ZERO;
  for (int i = 0; i < count; i++)
    work = eg_sym_add(syms, work, eg_sym_mul(syms, portions[i].tiles, portions[i].weight));

  // Rounding costs each stage less than one cluster and one tile's time, so the late deadline is always met.
  const eg_sym certain = eg_sym_max(syms, eg_sym_sub(syms, resident, eg_sym_constant(syms, count - 1)), EG_SYM_ONE);
  const eg_sym early = eg_sym_max(syms, eg_sym_div(syms, work, resident), heaviest);
  eg_sym deadline = eg_sym_add(syms, eg_sym_ceil_div(syms, work, certain), heaviest);
  eg_sym stride = eg_sym_add(syms, eg_sym_sub(syms, deadline, early), EG_SYM_ONE);
  for (int i = 0; i < HALVINGS; i++) {
    stride = eg_sym_blocks(syms, stride, 2);
    const eg_sym sooner = eg_sym_max(syms, eg_sym_sub(syms, deadline, stride), early);
    const eg_sym too_many = eg_sym_less(syms, resident, meet_deadline(syms, sooner, portions, count));
    deadline = eg_sym_select(syms, too_many, deadline, sooner);
  }
  const eg_sym taken = meet_deadline(syms, deadline, portions, count), all = eg_sym_max(syms, resident, taken);
  for (eg_portion *each = portions; each < portions + count; each++) {
    each->full = eg_sym_min(syms, each->tiles, eg_sym_div(syms, eg_sym_mul(syms, each->lean, all), taken));
  }
}
