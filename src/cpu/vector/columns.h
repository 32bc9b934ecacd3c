// Reads columns of b where they lie, contiguous along K, and transposes them in registers. The values either fill a
// panel or meet a few packed rows of a at once. The including file defines load_transposed, half_as_f16 and
// look_up.

enum { SHORT_STEP = 4, LONGEST_STEP = 32 };  // in words, and in elements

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

EG_INLINE floats byte_as_fp8(eg_type type, words word, int byte) {
  const halves codes = (halves)((byte % 2 ? word : word << 8) & 0xff00ff00);
  return half_as_f16((words)(type == EG_E5M2 ? codes : E4M3_AS_F16(codes >> 1)), byte / 2) * fp8_factor(type);
}

// The code is f32's exponent. At both ends the next bit is set too, which makes 2^-127 and NaN.
EG_INLINE floats e8m0_as_f32(words codes) {
  return (floats)(codes << 23 | ((words)((codes == 0) | (codes == 0xff)) & 1 << 22));
}

// Element k of a step, as an f32.
EG_INLINE floats element_of(eg_type type, const words *step, int k) {
  const int bits = bits_of(type), below = k * bits % 32;
  const words word = step[k * bits / 32];
  if (type == EG_F32) return (floats)word;
  if (type == EG_F16) return half_as_f16(word, k % 2);
  if (type == EG_BF16) return (floats)(below ? word & 0xffff0000 : word << 16);
  if (is_fp8(type)) return byte_as_fp8(type, word, k % 4);
  if (type == EG_E8M0) return e8m0_as_f32(word >> below & 0xff);
  if (is_looked_up(type)) return look_up(type, word >> below);
  if (is_signed_code(type))
    return __builtin_convertvector((integers)(word << (32 - bits - below)) >> (32 - bits), floats);
  return __builtin_convertvector((integers)(word >> below & ((1u << bits) - 1)), floats);
}

// Less than a step is left, and what follows it in memory may not be read.
EG_INLINE void read_rest(eg_type type, const uint8_t *const *lines, int64_t byte, int count, floats *elements) {
  const int bytes = (count * bits_of(type) + 7) / 8, whole = bytes / (int)sizeof(eg_word);
  words copies[LANES], stored[LANES];
  const uint8_t *copied[LANES];
  EG_UNROLL
  for (int j = 0; j < LANES; j++) {
    copies[j] = load_first((const eg_word *)(lines[j] + byte), whole);
    copied[j] = (const uint8_t *)&copies[j];
  }
  for (int i = whole * (int)sizeof(eg_word); type != EG_F32 && i < bytes; i++)
    for (int j = 0; j < LANES; j++) ((uint8_t *)&copies[j])[i] = lines[j][byte + i];
  read_step(type, copied, 0, stored);
  EG_UNROLL
  for (int k = 0; k < step_length(type); k++) elements[k] = element_of(type, stored, k);
}

// ---- Packing ----

typedef struct scaling {
  floats scale, zero;
} scaling;

// A place in the columns' tables, and how much of that run of K is left.
typedef struct run_cursor {
  int64_t entry, left;
} run_cursor;

EG_INLINE run_cursor run_at(const eg_cpu_columns *b, int first) {
  const int k = first + b->into_run;
  return (run_cursor){(int64_t)(k / b->run) * KERNEL_COLS, b->run - k % b->run};
}

// That of the next EG_CPU_SHORTEST_RUN elements.
EG_INLINE scaling next_scaling(const eg_cpu_columns *b, eg_type type, run_cursor *run) {
  if (!holds_codes(type)) return (scaling){{0}, {0}};
  const scaling s = {(floats)load(b->scales + run->entry), (floats)load(b->zeros + run->entry)};
  run->left -= EG_CPU_SHORTEST_RUN;
  if (run->left == 0) *run = (run_cursor){run->entry + KERNEL_COLS, b->run};
  return s;
}

EG_INLINE words value_of(eg_type type, floats element, scaling s) {
  return (words)(holds_codes(type) ? (element - s.zero) * s.scale : element);
}

EG_INLINE void pack_step(const eg_cpu_columns *b, eg_type type, const words *stored, run_cursor *run, eg_word *to) {
  scaling s;
  EG_UNROLL
  for (int k = 0; k < step_length(type); k++, to += KERNEL_COLS) {
    if (k % EG_CPU_SHORTEST_RUN == 0) s = next_scaling(b, type, run);
    store(to, value_of(type, element_of(type, stored, k), s));
  }
}

EG_INLINE void pack_rest(const eg_cpu_columns *b, eg_type type, const floats *elements, int count, run_cursor *run,
                         eg_word *to) {
  for (int64_t k = 0; k < count;) {
    const scaling s = next_scaling(b, type, run);
    for (const int64_t end = eg_least(count, k + EG_CPU_SHORTEST_RUN); k < end; k++)
      store(to + k * KERNEL_COLS, value_of(type, elements[k], s));
  }
}

// One vector of columns at a time, since more would push each other out of L1 if they lie a power of two apart.
EG_INLINE void pack_type(const eg_cpu_columns *b, eg_type type, int first, int depth, eg_word *panel) {
  const int step = step_length(type);
  const run_cursor start = holds_codes(type) ? run_at(b, first) : (run_cursor){0};
  for (int col = 0; col < b->count; col += LANES) {
    const uint8_t *lines[LANES];
    EG_UNROLL
    for (int j = 0; j < LANES; j++) lines[j] = b->lines[col + j];
    run_cursor run = {start.entry + col, start.left};
    int64_t byte = (int64_t)first * bits_of(type) / 8, k = 0;
    for (; k + step <= depth; k += step, byte += step_bytes(type)) {
      if (byte % EG_CACHE_LINE == 0) {
        EG_UNROLL
        for (int j = 0; j < LANES; j++) eg_cpu_prefetch((intptr_t)lines[j] + byte + b->ahead);
      }
      words stored[LANES];
      read_step(type, lines, byte, stored);
      pack_step(b, type, stored, &run, panel + k * KERNEL_COLS + col);
    }
    if (k == depth) continue;
    floats elements[LONGEST_STEP];
    read_rest(type, lines, byte, depth - (int)k, elements);
    pack_rest(b, type, elements, depth - (int)k, &run, panel + k * KERNEL_COLS + col);
  }
}

static void pack_columns(const eg_cpu_columns *b, int first, int depth, eg_word *panel) {
  switch (b->type) {
    case EG_F32: pack_type(b, EG_F32, first, depth, panel); break;
    case EG_F16: pack_type(b, EG_F16, first, depth, panel); break;
    case EG_BF16: pack_type(b, EG_BF16, first, depth, panel); break;
    case EG_I8: pack_type(b, EG_I8, first, depth, panel); break;
    case EG_U8: pack_type(b, EG_U8, first, depth, panel); break;
    case EG_E4M3: pack_type(b, EG_E4M3, first, depth, panel); break;
    case EG_E5M2: pack_type(b, EG_E5M2, first, depth, panel); break;
    case EG_E8M0: pack_type(b, EG_E8M0, first, depth, panel); break;
    case EG_E2M1: pack_type(b, EG_E2M1, first, depth, panel); break;
    case EG_NF4: pack_type(b, EG_NF4, first, depth, panel); break;
    case EG_I4: pack_type(b, EG_I4, first, depth, panel); break;
    default: pack_type(b, EG_U4, first, depth, panel);
  }
}

// ---- Multiplying ----

EG_INLINE void list_lines(const void *first, int64_t pitch, const uint8_t **lines) {
  EG_UNROLL
  for (int j = 0; j < LANES; j++) lines[j] = (const uint8_t *)first + j * pitch;
}

EG_INLINE void add_element(const eg_word *a, floats element, int rows, floats *sums) {
  EG_UNROLL
  for (int64_t i = 0; i < rows; i++)
    sums[i] = add_float_products((floats)broadcast(a[i * EG_CPU_A_STRIDE]), element, sums[i]);
}

// Each sum takes the microkernel's steps in the microkernel's order, and so has its bits. Those depend on one another,
// so two microtiles take turns.
EG_INLINE void multiply_pair(const eg_cpu_microtile *pair, eg_type type, int64_t pitch, int rows) {
  floats sums[2][EG_CPU_FUSED_ROWS] = {{{0}}};
  const uint8_t *from[2] = {(const uint8_t *)pair[0].b, (const uint8_t *)pair[1].b};
  const int rest = pair->depth % step_length(type), whole = pair->depth - rest;
  for (int64_t k = 0; k < whole; k += step_length(type)) {
    EG_UNROLL
    for (int t = 0; t < 2; t++) {
      const uint8_t *lines[LANES];
      words stored[LANES];
      list_lines(from[t], pitch, lines);
      read_step(type, lines, 0, stored);
      from[t] += step_bytes(type);
      EG_UNROLL
      for (int n = 0; n < step_length(type); n++)
        add_element(pair[t].a + k + n, element_of(type, stored, n), rows, sums[t]);
    }
  }
  EG_UNROLL
  for (int t = 0; t < 2; t++) {
    if (rest == 0) continue;
    const uint8_t *ends[LANES];
    floats elements[LONGEST_STEP];
    list_lines(from[t], pitch, ends);
    read_rest(type, ends, 0, rest, elements);
    for (int n = 0; n < rest; n++) add_element(pair[t].a + whole + n, elements[n], rows, sums[t]);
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
  list_lines(a, a_stride * (int64_t)sizeof *a, a_blocks);
  list_lines(b, EG_CPU_DEPTH * bits_of(type) / 8, b_blocks);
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
