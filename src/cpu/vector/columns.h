// Reads columns of b where they lie, contiguous along K, and transposes them in registers. The values either fill a
// panel or meet a few packed rows of a at once. The including file defines load_transposed and half_as_f16.

enum { SHORT_STEP = 4, LONGEST_STEP = 32 };  // in words, and in elements

EG_INLINE bool holds_codes(eg_type type) { return type != EG_F32 && type != EG_F16 && type != EG_BF16; }
EG_INLINE bool is_signed_code(eg_type type) { return type == EG_I4 || type == EG_I8; }

EG_INLINE int bits_of(eg_type type) {
  if (holds_codes(type)) return type == EG_I4 || type == EG_U4 ? 4 : 8;
  return type == EG_F32 ? 32 : 16;
}

// What is read of each column at once. Sixteen columns may not fit one set of L1, so they give whole cache lines if the
// reading is most of the work.
EG_INLINE int step_words(eg_type type) { return LANES == 16 && !holds_codes(type) ? LANES : SHORT_STEP; }
EG_INLINE int step_bytes(eg_type type) { return step_words(type) * (int)sizeof(eg_word); }
EG_INLINE int step_length(eg_type type) { return step_bytes(type) * 8 / bits_of(type); }

EG_INLINE void read_step(eg_type type, const uint8_t *const *lines, int64_t byte, words *stored) {
  if (step_words(type) == SHORT_STEP) {
    load_transposed(lines, byte, stored);
    return;
  }
  EG_UNROLL
  for (int j = 0; j < LANES; j++) stored[j] = load((const eg_word *)(lines[j] + byte));
  transpose_square(stored);
}

// Element k of a step, as an f32.
EG_INLINE floats element_of(eg_type type, const words *step, int k) {
  const int bits = bits_of(type), below = k * bits % 32;
  const words word = step[k * bits / 32];
  if (type == EG_F32) return (floats)word;
  if (type == EG_F16) return half_as_f16(word, k % 2);
  if (type == EG_BF16) return (floats)(below ? word & 0xffff0000 : word << 16);
  if (is_signed_code(type))
    return __builtin_convertvector((integers)(word << (32 - bits - below)) >> (32 - bits), floats);
  return __builtin_convertvector((integers)(word >> below & ((1u << bits) - 1)), floats);
}

// ---- Packing ----

// `entry` is that of the first column's scale and zero point.
EG_INLINE void pack_step(const eg_cpu_columns *b, eg_type type, const uint8_t *const *lines, int64_t byte,
                         int64_t entry, eg_word *to, int64_t stride) {
  words stored[LANES];
  read_step(type, lines, byte, stored);
  const floats scale = holds_codes(type) ? (floats)load(b->scales + entry) : (floats){0};
  const floats zero = holds_codes(type) ? (floats)load(b->zeros + entry) : (floats){0};
  EG_UNROLL
  for (int k = 0; k < step_length(type); k++) {
    const floats element = element_of(type, stored, k);
    store(to + k * stride, (words)(holds_codes(type) ? (element - zero) * scale : element));
  }
}

// Less than a step is left, and what follows it in memory may not be read.
EG_INLINE void pack_rest(const eg_cpu_columns *b, eg_type type, const uint8_t *const *lines, int64_t byte,
                         int64_t entry, int count, eg_word *to) {
  const int bytes = (count * bits_of(type) + 7) / 8, whole = bytes / (int)sizeof(eg_word);
  words copies[LANES], values[LONGEST_STEP];
  const uint8_t *copied[LANES];
  EG_UNROLL
  for (int j = 0; j < LANES; j++) {
    copies[j] = load_first((const eg_word *)(lines[j] + byte), whole);
    copied[j] = (const uint8_t *)&copies[j];
  }
  for (int i = whole * (int)sizeof(eg_word); type != EG_F32 && i < bytes; i++)
    for (int j = 0; j < LANES; j++) ((uint8_t *)&copies[j])[i] = lines[j][byte + i];
  pack_step(b, type, copied, 0, entry, (eg_word *)values, LANES);
  for (int64_t k = 0; k < count; k++) store(to + k * KERNEL_COLS, values[k]);
}

// One vector of columns at a time, since more would push each other out of L1 if they lie a power of two apart.
EG_INLINE void pack_type(const eg_cpu_columns *b, eg_type type, int first, int depth, eg_word *panel) {
  const int step = step_length(type), start = first + b->into_run, run = holds_codes(type) ? b->run : 1;
  for (int col = 0; col < b->count; col += LANES) {
    const uint8_t *lines[LANES];
    EG_UNROLL
    for (int j = 0; j < LANES; j++) lines[j] = b->lines[col + j];
    int64_t byte = (int64_t)first * bits_of(type) / 8, entry = (int64_t)(start / run) * KERNEL_COLS + col, k = 0;
    for (int64_t run_end = run - start % run; k + step <= depth; byte += step_bytes(type)) {
      if (byte % EG_CACHE_LINE == 0) {
        EG_UNROLL
        for (int j = 0; j < LANES; j++) eg_cpu_prefetch((intptr_t)lines[j] + byte + b->ahead);
      }
      pack_step(b, type, lines, byte, entry, panel + k * KERNEL_COLS + col, KERNEL_COLS);
      k += step;
      if (!holds_codes(type) || k < run_end) continue;
      entry += KERNEL_COLS;
      run_end += run;
    }
    if (k < depth) pack_rest(b, type, lines, byte, entry, depth - (int)k, panel + k * KERNEL_COLS + col);
  }
}

static void pack_columns(const eg_cpu_columns *b, int first, int depth, eg_word *panel) {
  switch (b->type) {
    case EG_F32: pack_type(b, EG_F32, first, depth, panel); break;
    case EG_F16: pack_type(b, EG_F16, first, depth, panel); break;
    case EG_BF16: pack_type(b, EG_BF16, first, depth, panel); break;
    case EG_I8: pack_type(b, EG_I8, first, depth, panel); break;
    case EG_U8: pack_type(b, EG_U8, first, depth, panel); break;
    case EG_I4: pack_type(b, EG_I4, first, depth, panel); break;
    default: pack_type(b, EG_U4, first, depth, panel);
  }
}

// ---- Multiplying ----

// Each sum takes the microkernel's steps in the microkernel's order, and so has its bits. Those depend on one another,
// so two microtiles take turns.
EG_INLINE void multiply_pair(const eg_cpu_microtile *pair, eg_type type, int64_t pitch, int rows) {
  floats sums[2][EG_CPU_FUSED_ROWS] = {{{0}}};
  const uint8_t *from[2] = {(const uint8_t *)pair[0].b, (const uint8_t *)pair[1].b};
  for (int64_t k = 0; k < pair->depth; k += step_length(type)) {
    EG_UNROLL
    for (int t = 0; t < 2; t++) {
      const uint8_t *lines[LANES];
      EG_UNROLL
      for (int j = 0; j < LANES; j++) lines[j] = from[t] + j * pitch;
      words stored[LANES];
      read_step(type, lines, 0, stored);
      from[t] += step_bytes(type);
      EG_UNROLL
      for (int n = 0; n < step_length(type); n++) {
        const floats element = element_of(type, stored, n);
        EG_UNROLL
        for (int64_t i = 0; i < rows; i++)
          sums[t][i] =
              add_float_products((floats)broadcast(pair[t].a[i * EG_CPU_A_STRIDE + k + n]), element, sums[t][i]);
      }
    }
  }
  EG_UNROLL
  for (int t = 0; t < 2; t++) {
    EG_UNROLL
    for (int64_t i = 0; i < rows; i++)
      write_sum(EG_PACK_FLOATS, &(partial_sum){sums[t][i]}, pair[t].accumulate, pair[t].c + i * pair[t].c_stride);
  }
}

EG_INLINE void multiply_pair_of(const eg_cpu_microtile *pair, eg_type type, int64_t pitch) {
  _Static_assert(EG_CPU_FUSED_ROWS == 4, "every row count needs a case");
  switch (pair->rows) {
    case 1: multiply_pair(pair, type, pitch, 1); break;
    case 2: multiply_pair(pair, type, pitch, 2); break;
    case 3: multiply_pair(pair, type, pitch, 3); break;
    default: multiply_pair(pair, type, pitch, 4);
  }
}

static void multiply_columns(const eg_cpu_microtile *pair, eg_type type, int64_t pitch) {
  switch (type) {
    case EG_F16: multiply_pair_of(pair, EG_F16, pitch); break;
    case EG_BF16: multiply_pair_of(pair, EG_BF16, pitch); break;
    default: multiply_pair_of(pair, EG_F32, pitch);
  }
}

// With too few columns to fill a vector, its lanes take neighbouring blocks of K instead.
EG_INLINE floats sum_blocks(const eg_word *a, int64_t a_stride, eg_type type, const uint8_t *b) {
  const uint8_t *a_blocks[LANES], *b_blocks[LANES];
  EG_UNROLL
  for (int64_t i = 0; i < LANES; i++) {
    a_blocks[i] = (const uint8_t *)(a + i * a_stride);
    b_blocks[i] = b + i * EG_CPU_DEPTH * bits_of(type) / 8;
  }
  floats sums = {0};
  for (int64_t k = 0; k < EG_CPU_DEPTH; k += step_length(type)) {
    words stored[LANES], factors[LANES];
    read_step(type, b_blocks, k * bits_of(type) / 8, stored);
    EG_UNROLL
    for (int n = 0; n < step_length(type); n++) {
      const int word = n % step_words(EG_F32);
      if (word == 0) read_step(EG_F32, a_blocks, (k + n) * (int64_t)sizeof *a, factors);
      sums = add_float_products((floats)factors[word], element_of(type, stored, n), sums);
    }
  }
  return sums;
}

static void multiply_lines(const eg_word *a, int64_t a_stride, eg_type type, const void *b, eg_word *sums) {
  switch (type) {
    case EG_F16: store(sums, (words)sum_blocks(a, a_stride, EG_F16, b)); break;
    case EG_BF16: store(sums, (words)sum_blocks(a, a_stride, EG_BF16, b)); break;
    default: store(sums, (words)sum_blocks(a, a_stride, EG_F32, b));
  }
}
