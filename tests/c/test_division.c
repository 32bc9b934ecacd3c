// The division of a joint launch's clusters, against a search of every deadline.
#include <assert.h>
#include <stdint.h>

#include "cuda/families/division.h"

enum { MOST_STAGES = 8, TRIALS = 2000, FEW_WAVES = 4 };

static int64_t draw(int64_t below) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(state >> 33) % below;
}

static int64_t divided_up(int64_t x, int64_t y) { return (x + y - 1) / y; }

static int64_t earliest_deadline(int64_t resident, const int64_t *tiles, const int64_t *weights, int count) {
  for (int64_t deadline = EG_HEAVIEST_TILE;; deadline++) {
    int64_t needed = 0;
    for (int i = 0; i < count; i++) needed += divided_up(tiles[i], deadline / weights[i]);
    if (needed <= resident) return deadline;
  }
}

static void try_one(eg_scope *scope, void *context) {
  (void)context;
  eg_syms *syms = eg_syms_new(scope, (eg_call){0}, false);
  const int count = 2 + (int)draw(MOST_STAGES - 1);
  const int64_t resident = draw(2) ? 66 << draw(2) : 1 + draw(8), most_tiles = 2 << draw(10);
  int64_t tiles[MOST_STAGES], weights[MOST_STAGES], busy = 0;
  eg_portion portions[MOST_STAGES];
  for (int i = 0; i < count; i++) {
    tiles[i] = draw(most_tiles);
    weights[i] = EG_HEAVIEST_TILE - draw(draw(2) ? EG_HEAVIEST_TILE : 2);
    portions[i] = (eg_portion){eg_sym_constant(syms, tiles[i]), eg_sym_constant(syms, weights[i])};
    busy += tiles[i] > 0;
  }
  eg_divide_clusters(syms, eg_sym_constant(syms, resident), portions, count);

  int64_t launched = 0, finish = 0;
  for (int i = 0; i < count; i++) {
    const int64_t lean = eg_sym_example(syms, portions[i].lean), full = eg_sym_example(syms, portions[i].full);
    assert((lean > 0) == (tiles[i] > 0) && lean <= full && full <= tiles[i]);
    launched += full;
    if (lean && divided_up(tiles[i], lean) * weights[i] > finish) finish = divided_up(tiles[i], lean) * weights[i];
  }
  assert(launched <= (busy > resident ? busy : resident));
  if (busy > resident) return;
  const int64_t best = earliest_deadline(resident, tiles, weights, count);
  if (resident > MOST_STAGES) assert(finish <= best + (best <= (int64_t)FEW_WAVES * EG_HEAVIEST_TILE ? 0 : best / 100));
}

int main(void) {
  for (int trial = 0; trial < TRIALS; trial++) {
    eg_scope scope = {0};
    assert(eg_scope_try(&scope, try_one, NULL) == EG_OK);
    eg_scope_free(&scope);
  }
  return 0;
}
