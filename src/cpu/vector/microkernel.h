// The microkernel: KERNEL_ROWS x KERNEL_VECTORS sums stay in registers while words of a are broadcast against rows of
// b. The including file defines those two sizes, and add_float_products and add_integer_products for one step.

enum {
  KERNEL_COLS = KERNEL_VECTORS * LANES,
  PREFETCH_WORDS = 256,  // b streams from L2, and the hardware prefetches neither this far nor across pages
};

// Only one member is used. A single one that changed type at each step would cost GCC twice the registers.
typedef struct partial_sum {
  floats real;
  words integer;
} partial_sum;

EG_INLINE void add_products(eg_cpu_packing packing, words a, words b, partial_sum *total) {
  if (packing == EG_PACK_FLOATS)
    total->real = add_float_products((floats)a, (floats)b, total->real);
  else
    total->integer = add_integer_products(packing, a, b, total->integer);
}

EG_INLINE void write_sum(eg_cpu_packing packing, const partial_sum *total, bool accumulate, eg_word *to) {
  if (packing == EG_PACK_FLOATS)
    *(unaligned_floats *)to = accumulate ? (floats)load(to) + total->real : total->real;
  else
    store(to, accumulate ? load(to) + total->integer : total->integer);
}

typedef struct kernel_shape {
  eg_cpu_packing packing;
  int chains, rows, vectors;
} kernel_shape;

// An interleaved chain prefetches the rows of the next, and the last those of the next panel's first.
EG_INLINE int64_t words_ahead(const eg_cpu_microtile *tile, int chains, int chain) {
  if (chains == 1) return PREFETCH_WORDS;
  return chain + 1 < chains ? KERNEL_COLS : (int64_t)(tile->depth - chain) * KERNEL_COLS + EG_CPU_PADDING;
}

EG_INLINE void multiply_chain(const eg_cpu_microtile *tile, kernel_shape shape, int chain) {
  const eg_cpu_packing packing = shape.packing;
  const int rows = shape.rows, vectors = shape.vectors;
  const eg_word *a = tile->a + chain, *b = tile->b + (int64_t)chain * KERNEL_COLS;
  const int64_t ahead = words_ahead(tile, shape.chains, chain);
  partial_sum sums[KERNEL_ROWS][KERNEL_VECTORS];
  EG_UNROLL
  for (int64_t i = 0; i < rows; i++) {
    EG_UNROLL
    for (int64_t j = 0; j < vectors; j++) {
      sums[i][j].real = (floats){0};
      sums[i][j].integer = broadcast(packing >= EG_PACK_UNSIGNED_QUADS ? a[i * EG_CPU_A_STRIDE + EG_CPU_DEPTH] : 0);
      if (shape.chains == 1 && tile->accumulate) __builtin_prefetch(tile->c + i * tile->c_stride + j * LANES, 1);
    }
  }
  for (const eg_word *end = tile->a + tile->depth; a < end;
       a += shape.chains, b += (int64_t)shape.chains * KERNEL_COLS) {
    words row[KERNEL_VECTORS];
    EG_UNROLL
    for (int j = 0; j < vectors * LANES; j += EG_CPU_MOST_LANES) __builtin_prefetch(b + ahead + j);
    EG_UNROLL
    for (int64_t j = 0; j < vectors; j++) row[j] = load(b + j * LANES);
    EG_UNROLL
    for (int64_t i = 0; i < rows; i++) {
      words factor = broadcast(a[i * EG_CPU_A_STRIDE]);
      EG_UNROLL
      for (int j = 0; j < vectors; j++) add_products(packing, factor, row[j], &sums[i][j]);
    }
  }
  eg_word *c = tile->c;
  int64_t c_stride = tile->c_stride;
  bool accumulate = tile->accumulate || chain > 0;
  EG_UNROLL
  for (int i = 0; i < rows; i++, c += c_stride) {
    EG_UNROLL
    for (int64_t j = 0; j < vectors; j++) write_sum(packing, &sums[i][j], accumulate, c + j * LANES);
  }
}

EG_INLINE void multiply_shape(const eg_cpu_microtile *tile, kernel_shape shape) {
  for (int chain = 0; chain < shape.chains; chain++) multiply_chain(tile, shape, chain);
}

EG_INLINE void multiply_height(const eg_cpu_microtile *tile, eg_cpu_packing packing, int chains, int rows) {
  if (tile->cols <= LANES)
    multiply_shape(tile, (kernel_shape){packing, chains, rows, 1});
  else
    multiply_shape(tile, (kernel_shape){packing, chains, rows, KERNEL_VECTORS});
}

// Each row count has a loop of its own, and so has a narrow panel, so that thin products cost few instructions.
EG_INLINE void multiply(const eg_cpu_microtile *tile, eg_cpu_packing packing, int chains) {
  _Static_assert(KERNEL_ROWS == 6 || KERNEL_ROWS == 12, "every row count needs a case");
  switch (tile->rows) {
    case 1: multiply_height(tile, packing, chains, 1); break;
    case 2: multiply_height(tile, packing, chains, 2); break;
    case 3: multiply_height(tile, packing, chains, 3); break;
    case 4: multiply_height(tile, packing, chains, 4); break;
    case 5: multiply_height(tile, packing, chains, 5); break;
#if KERNEL_ROWS == 12
    case 6: multiply_height(tile, packing, chains, 6); break;
    case 7: multiply_height(tile, packing, chains, 7); break;
    case 8: multiply_height(tile, packing, chains, 8); break;
    case 9: multiply_height(tile, packing, chains, 9); break;
    case 10: multiply_height(tile, packing, chains, 10); break;
    case 11: multiply_height(tile, packing, chains, 11); break;
#endif
    default: multiply_height(tile, packing, chains, KERNEL_ROWS);
  }
}

static void multiply_floats(const eg_cpu_microtile *tile) { multiply(tile, EG_PACK_FLOATS, 1); }
static void multiply_interleaved(const eg_cpu_microtile *tile) { multiply(tile, EG_PACK_FLOATS, LANES); }
static void multiply_pairs(const eg_cpu_microtile *tile) { multiply(tile, EG_PACK_PAIRS, 1); }
