// The product of a few packed rows of a with columns of codes, which are decoded in registers and never stored. The
// lanes of a vector are neighbours along K, so each holds one of multiply_interleaved's chains, and the sums have its
// bits. The including file defines load_bytes, load_run_of_bytes and decode_nibbles.

enum { MOST_COLS_AT_ONCE = 4 };

// Which steps of (stored - zero) * scale are taken. One that changes nothing may be taken or not.
typedef enum code_steps { NO_STEPS, SCALE_ONLY, BOTH_STEPS } code_steps;

typedef struct code_shape {
  eg_type type;
  code_steps steps;
  int rows;
} code_shape;

// Enough for four sums or more, where the registers have room for them.
EG_INLINE int cols_at_once(int rows) { return rows == 1 || LANES == 16 ? MOST_COLS_AT_ONCE : 2; }

// The steps on 16 bits take a whole shortest run, and the compiler shares them between its vectors.
EG_INLINE floats load_fp8(eg_type type, const uint8_t *run, int64_t vector) {
  run_of_halves codes;
  load_run_of_bytes(run, &codes);
  codes = type == EG_E5M2 ? codes * 256 : E4M3_AS_F16(codes * 128);
  uint16_t f16[EG_CPU_SHORTEST_RUN];
  memcpy(f16, &codes, sizeof f16);
  return load_f16(f16 + vector * LANES) * fp8_factor(type);
}

// One of the vectors of codes that follow `first`.
EG_INLINE floats decode(eg_type type, const uint8_t *first, int64_t vector, floats zero, floats scale) {
  if (is_fp8(type)) return load_fp8(type, first, vector) * scale;
  const uint8_t *from = first + vector * LANES * bits_of(type) / 8;
  if (bits_of(type) == 4) return decode_nibbles(type, from, zero, scale);
  return (__builtin_convertvector(load_bytes(is_signed_code(type), from), floats) - zero) * scale;
}

// Where a microtile starts in its columns and in their tables.
typedef struct code_start {
  int64_t byte;
  run_cursor run;
} code_start;

// Leaves the chains of row i and column j in chains[i][j % LANES].
EG_INLINE void sum_chains(const eg_cpu_microtile *tile, const eg_cpu_columns *b, code_start start, code_shape shape,
                          int64_t col, words (*chains)[LANES]) {
  const int cols = cols_at_once(shape.rows), vector_bytes = LANES * bits_of(shape.type) / 8;
  const int unrolled = shape.rows == 1 || is_fp8(shape.type) ? EG_CPU_SHORTEST_RUN / LANES : 1;
  floats sums[EG_CPU_FUSED_ROWS][MOST_COLS_AT_ONCE] = {{{0}}};
  const uint8_t *lines[MOST_COLS_AT_ONCE];
  EG_UNROLL
  for (int j = 0; j < cols; j++) {
    lines[j] = b->lines[col + j] + start.byte;
    EG_UNROLL
    for (int byte = 0; byte < EG_CPU_DEPTH / LANES * vector_bytes; byte += EG_CACHE_LINE)
      eg_cpu_prefetch((intptr_t)lines[j] + byte + b->ahead);
  }
  const eg_word *a = tile->a, *end = a + tile->depth;
  for (int64_t byte = 0, run = start.run.left, entry = start.run.entry + col; a < end;
       run = b->run, entry += KERNEL_COLS) {
    floats scale[MOST_COLS_AT_ONCE], zero[MOST_COLS_AT_ONCE];
    EG_UNROLL
    for (int j = 0; j < cols; j++) {
      scale[j] = (floats)broadcast(shape.steps == NO_STEPS ? eg_bits_of_f32(1) : b->scales[entry + j]);
      zero[j] = (floats)broadcast(shape.steps == BOTH_STEPS ? b->zeros[entry + j] : 0);
    }
    const eg_word *run_end = a + eg_least(run, end - a);
    do {
      EG_UNROLL
      for (int n = 0; n < unrolled; n++, a += LANES) {
        floats values[MOST_COLS_AT_ONCE];
        EG_UNROLL
        for (int j = 0; j < cols; j++) values[j] = decode(shape.type, lines[j] + byte, n, zero[j], scale[j]);
        EG_UNROLL
        for (int64_t i = 0; i < shape.rows; i++) {
          const floats factors = (floats)load(a + i * EG_CPU_A_STRIDE);
          EG_UNROLL
          for (int j = 0; j < cols; j++) sums[i][j] = add_float_products(factors, values[j], sums[i][j]);
        }
      }
      byte += (int64_t)unrolled * vector_bytes;
    } while (a < run_end);
  }
  EG_UNROLL
  for (int i = 0; i < shape.rows; i++) {
    EG_UNROLL
    for (int j = 0; j < cols; j++) chains[i][(col & (LANES - 1)) + j] = (words)sums[i][j];
  }
}

EG_INLINE void add_chains(const words *chains, bool accumulate, eg_word *to) {
  words square[LANES];
  EG_UNROLL
  for (int j = 0; j < LANES; j++) square[j] = chains[j];
  transpose_square(square);
  floats total = accumulate ? (floats)load(to) + (floats)square[0] : (floats)square[0];
  EG_UNROLL
  for (int chain = 1; chain < LANES; chain++) total += (floats)square[chain];
  store(to, (words)total);
}

EG_INLINE void multiply_code_shape(const eg_cpu_microtile *tile, const eg_cpu_columns *b, int first, code_shape shape) {
  const code_start start = {(int64_t)first * bits_of(shape.type) / 8, run_at(b, first)};
  for (int col = 0; col < tile->cols; col += LANES) {
    words chains[EG_CPU_FUSED_ROWS][LANES];
    for (int j = col; j < col + LANES; j += cols_at_once(shape.rows)) sum_chains(tile, b, start, shape, j, chains);
    for (int64_t i = 0; i < shape.rows; i++)
      add_chains(chains[i], tile->accumulate, tile->c + i * tile->c_stride + col);
  }
}

EG_INLINE void multiply_code_type(const eg_cpu_microtile *tile, const eg_cpu_columns *b, int first, eg_type type,
                                  code_steps steps) {
  _Static_assert(EG_CPU_FUSED_ROWS == 4, "every row count needs a case");
  switch (tile->rows) {
    case 1: multiply_code_shape(tile, b, first, (code_shape){type, steps, 1}); break;
    case 2: multiply_code_shape(tile, b, first, (code_shape){type, steps, 2}); break;
    case 3: multiply_code_shape(tile, b, first, (code_shape){type, steps, 3}); break;
    default: multiply_code_shape(tile, b, first, (code_shape){type, steps, 4});
  }
}

// Signed codes seldom have zero points, and floating ones never. Those of 8 bits often have no scales that vary along
// K.
static void multiply_codes(const eg_cpu_microtile *tile, const eg_cpu_columns *b, int first) {
  if (b->type == EG_U4)
    multiply_code_type(tile, b, first, EG_U4, BOTH_STEPS);
  else if (b->type == EG_U8)
    multiply_code_type(tile, b, first, EG_U8, BOTH_STEPS);
  else if (b->type == EG_I4 && b->has_zeros)
    multiply_code_type(tile, b, first, EG_I4, BOTH_STEPS);
  else if (b->type == EG_I4)
    multiply_code_type(tile, b, first, EG_I4, SCALE_ONLY);
  else if (b->type == EG_E2M1)
    multiply_code_type(tile, b, first, EG_E2M1, SCALE_ONLY);
  else if (b->type == EG_NF4)
    multiply_code_type(tile, b, first, EG_NF4, SCALE_ONLY);
  else if (b->type == EG_E5M2)
    multiply_code_type(tile, b, first, EG_E5M2, SCALE_ONLY);
  else if (b->type == EG_E4M3 && b->has_scales)
    multiply_code_type(tile, b, first, EG_E4M3, SCALE_ONLY);
  else if (b->type == EG_E4M3)
    multiply_code_type(tile, b, first, EG_E4M3, NO_STEPS);
  else if (b->has_zeros)
    multiply_code_type(tile, b, first, EG_I8, BOTH_STEPS);
  else if (b->has_scales)
    multiply_code_type(tile, b, first, EG_I8, SCALE_ONLY);
  else
    multiply_code_type(tile, b, first, EG_I8, NO_STEPS);
}
