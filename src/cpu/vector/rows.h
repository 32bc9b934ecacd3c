// The product of a few packed rows of a with rows of b that are read where they lie. A few of those at a time are swept
// from end to end, and the sums wait in memory between sweeps. Each sum takes the microkernel's steps in the
// microkernel's order, and so has its bits.

// With one row of a the lines need not stay in registers.
enum { LINES_FOR_ONE_ROW = 8, LINES_FOR_MANY = 6, SPARE_LINES = EG_CPU_DEPTH % LINES_FOR_MANY };

EG_INLINE floats load_as_f32(eg_type type, const uint8_t *from) {
  if (type == EG_F32) return (floats)load((const eg_word *)from);
  return type == EG_F16 ? load_f16((const uint16_t *)from) : (floats)(load_u16((const uint16_t *)from) << 16);
}

// The first `count` of LANES elements, and then zeros.
EG_INLINE floats load_first_as_f32(eg_type type, const uint8_t *from, int count) {
  if (type == EG_F32) return (floats)load_first((const eg_word *)from, count);
  uint16_t copy[LANES] = {0};
  memcpy(copy, from, (size_t)count * sizeof *copy);
  return load_as_f32(type, (const uint8_t *)copy);
}

// Some lines of b against all rows of a.
typedef struct sweep_shape {
  eg_type type;
  int rows, lines;
} sweep_shape;

EG_INLINE void add_lines(sweep_shape shape, const eg_word *a, floats (*lines)[KERNEL_VECTORS], eg_word *waiting) {
  for (int64_t i = 0; i < shape.rows; i++, waiting += KERNEL_COLS) {
    floats sums[KERNEL_VECTORS];
    EG_UNROLL
    for (int64_t j = 0; j < KERNEL_VECTORS; j++) sums[j] = (floats)load(waiting + j * LANES);
    EG_UNROLL
    for (int n = 0; n < shape.lines; n++) {
      const floats factor = (floats)broadcast(a[i * EG_CPU_A_STRIDE + n]);
      EG_UNROLL
      for (int j = 0; j < KERNEL_VECTORS; j++) sums[j] = add_float_products(factor, lines[n][j], sums[j]);
    }
    EG_UNROLL
    for (int64_t j = 0; j < KERNEL_VECTORS; j++) store(waiting + j * LANES, (words)sums[j]);
  }
}

EG_INLINE void sweep(const eg_cpu_microtile *tile, const eg_cpu_rows *b, sweep_shape shape, int64_t k) {
  const bool is_one_row = shape.lines == LINES_FOR_ONE_ROW;
  const int64_t pitch = b->pitch, bytes = bits_of(shape.type) / 8, ahead = shape.lines * pitch;
  eg_word factors[LINES_FOR_ONE_ROW];  // a copy, which no store can change, may stay in registers
  if (is_one_row) memcpy(factors, tile->a + k, sizeof factors);
  const eg_word *a = is_one_row ? factors : tile->a + k;
  const uint8_t *from = (const uint8_t *)tile->b + k * pitch;
  eg_word *waiting = b->waiting;
  floats lines[LINES_FOR_ONE_ROW][KERNEL_VECTORS];
  int left = tile->cols;
  for (; left >= KERNEL_COLS; left -= KERNEL_COLS, from += KERNEL_COLS * bytes) {
    EG_UNROLL
    for (int n = 0; n < shape.lines; n++) {
      EG_UNROLL
      for (int64_t j = 0; j < KERNEL_VECTORS; j++)
        lines[n][j] = load_as_f32(shape.type, from + n * pitch + j * LANES * bytes);
      if (is_one_row) continue;  // the processor prefetches better by itself when loads follow each other closely
      EG_UNROLL
      for (int j = 0; j < KERNEL_COLS * bytes; j += EG_CACHE_LINE)
        eg_cpu_prefetch((intptr_t)from + n * pitch + j + ahead);
    }
    add_lines(shape, a, lines, waiting);
    waiting += (int64_t)shape.rows * KERNEL_COLS;
  }
  if (left == 0) return;
  EG_UNROLL
  for (int j = 0; j < KERNEL_VECTORS; j++) {
    const int count = (int)eg_least(left, LANES);
    EG_UNROLL
    for (int n = 0; n < shape.lines; n++) lines[n][j] = load_first_as_f32(shape.type, from + n * pitch, count);
    from += count * bytes;
    left -= count;
  }
  add_lines(shape, a, lines, waiting);
}

EG_INLINE void sweep_all(const eg_cpu_microtile *tile, const eg_cpu_rows *b, eg_type type) {
  int k = 0;
  const int rows = tile->rows, depth = tile->depth;
  for (; rows == 1 && k + LINES_FOR_ONE_ROW <= depth; k += LINES_FOR_ONE_ROW)
    sweep(tile, b, (sweep_shape){type, 1, LINES_FOR_ONE_ROW}, k);
  for (; k + LINES_FOR_MANY <= depth; k += LINES_FOR_MANY) sweep(tile, b, (sweep_shape){type, rows, LINES_FOR_MANY}, k);
  for (; k + SPARE_LINES <= depth; k += SPARE_LINES) sweep(tile, b, (sweep_shape){type, rows, SPARE_LINES}, k);
  for (; k < depth; k++) sweep(tile, b, (sweep_shape){type, rows, 1}, k);
}

static void multiply_rows(const eg_cpu_microtile *tile, const eg_cpu_rows *b) {
  memset(b->waiting, 0, (size_t)(tile->rows * eg_blocks(tile->cols, KERNEL_COLS) * KERNEL_COLS) * sizeof(eg_word));
  switch (b->type) {
    case EG_F16: sweep_all(tile, b, EG_F16); break;
    case EG_BF16: sweep_all(tile, b, EG_BF16); break;
    default: sweep_all(tile, b, EG_F32);
  }
  const eg_cpu_microtile t = *tile;
  const eg_word *waiting = b->waiting;
  for (int col = 0; col < t.cols; col += KERNEL_COLS)
    for (int i = 0; i < t.rows; i++)
      for (int j = 0; j < KERNEL_COLS; j += LANES, waiting += LANES)
        write_sum(EG_PACK_FLOATS, &(partial_sum){(floats)load(waiting)}, t.accumulate, t.c + i * t.c_stride + col + j);
}
