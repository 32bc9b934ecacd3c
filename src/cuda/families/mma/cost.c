// Estimates a schedule's time, from the rates of the units it uses. Most constants are derived, not measured.
#include <math.h>

#include "cuda/families/mma/mma.h"
#include "cuda/families/repack.h"
#include "cuda/fitted.h"
#include "runtime/types.h"

static const double clocks_per_microsecond = 1650, memory_latency = 900, mma_latency = 35;
static const double blocks_per_microsecond = 820;  // that an H200 was measured to start

// For one instruction on one of a multiprocessor's four tensor cores. Hopper runs FP8 as two f16 instructions.
static double mma_clocks(const eg_gemm_problem *problem, const eg_mma_settings *s) {
  const int capability = problem->target->capability;
  const double one = capability == 80 ? 8 : capability == 90 || capability == 100 ? 6.4 : 16;
  const bool twice = s->widened || (eg_type_is_fp8(s->x.operand.type) && capability == 90);
  return one * (s->compensated ? 3 : twice ? 2 : 1);
}

// One warp's instructions in one step, apart from the tensor cores'. Integer ones count double.
static double other_instructions(const eg_gemm_problem *problem, const eg_mma_settings *s) {
  const eg_product *product = problem->stage->product;
  const int atoms = eg_mma_atoms(s), eights = eg_mma_eights(s), words = atoms * 4 + eights * 2;
  const bool four_bits = eg_type_bits(s->y.operand.type) == 4;
  const double per_word = s->widened ? 16 : s->x.operand.type == EG_F32 ? 4.5 : four_bits ? 2.5 : 0.5;
  const double decoding = eg_is_dequantized(product) ? 16 + eg_extra_decoding(product, 0) : 0;
  const double per_product = !s->promoted ? 1 + decoding / atoms : s->scales.cols == 1 ? 24 : 5;
  const int chunks = eg_mma_chunks(s, &s->x) + eg_mma_chunks(s, &s->y);
  const int element_loads = eg_mma_element_loads(s, &s->x) + eg_mma_element_loads(s, &s->y);
  return eg_mma_slices(s) * (words * per_word + atoms * eights * per_product) + chunks * 6 + element_loads * 7 + 20;
}

// Clocks that the loads of one step keep the first-level cache busy. It takes one line from each access in a clock.
static double cache_clocks(const eg_mma_settings *s, const eg_mma_source *source) {
  const double warps = eg_mma_threads(s) / 32.0;
  if (!source->vector_bytes) return warps * eg_mma_element_loads(s, source) * 5;
  const int line_bytes = source->k_major ? s->step_k * eg_type_bits(source->operand.type) / 8 : 128;
  return warps * eg_mma_chunks(s, source) * (source->vector_bytes < 16 ? 4 : line_bytes < 128 ? 6 : 4);
}

// Clocks of a whole multiprocessor for one step of one block, while `busy` of them are at work.
static double step_clocks(const eg_gemm_problem *problem, const eg_mma_settings *s, double busy) {
  const double warps = eg_mma_threads(s) / 32.0, slices = eg_mma_slices(s);
  const double tensor = warps / 4 * slices * eg_mma_atoms(s) * eg_mma_eights(s) * mma_clocks(problem, s);
  const double issue = warps / 4 * other_instructions(problem, s);
  const double y_reads = eg_mma_eights(s) * (eg_type_bits(s->y.operand.type) == 4 ? 1 : 2);
  const double shared =
      warps * slices * (eg_mma_atoms(s) * 4 + y_reads) + cache_clocks(s, &s->x) + cache_clocks(s, &s->y);
  const double feed = eg_mma_slot_bytes(s) / fmin(55, 30.0 * problem->processors / busy);
  const double longest = fmax(fmax(tensor, issue), fmax(shared, feed));
  return longest + 0.12 * (tensor + issue + shared + feed - longest);
}

// The least that a step can take, however idle the multiprocessor is.
static double step_latency(const eg_gemm_problem *problem, const eg_mma_settings *s) {
  const bool elementwise = !s->x.vector_bytes || !s->y.vector_bytes;
  const double slice = fmax(mma_latency, eg_mma_atoms(s) * eg_mma_eights(s) * mma_clocks(problem, s));
  const double own =
      eg_mma_slices(s) * (slice + (s->fragment_sets == 1 ? 40 : 0)) + 0.7 * other_instructions(problem, s) + 60;
  const bool streams = problem->k > (int64_t)s->split * (s->slots - 1) * s->step_k;
  return fmax(own, elementwise ? memory_latency : streams ? memory_latency / (s->slots - 1.5) : 0);
}

static double operand_bytes(const eg_gemm_problem *problem, const eg_mma_source *source, int64_t extent) {
  return eg_operand_bytes(problem, &source->operand, (double)extent * (source->paired ? 2 : 1));
}

double eg_mma_microseconds(const eg_gemm_problem *problem, const void *settings) {
  const eg_mma_settings *s = settings;
  const double blocks = fmax(1, round((double)eg_mma_tiles(problem, s) * s->split / problem->share));
  const double each = ceil(blocks / problem->processors), waves = ceil(each / eg_mma_resident_blocks(problem, s));
  const double steps = ceil(ceil((double)problem->k / s->step_k) / s->split);
  const double main_loop =
      steps * fmax(each * step_clocks(problem, s, blocks / each), waves * step_latency(problem, s));
  const double epilogue = s->fit.clocks * (eg_mma_threads(s) > 128 ? 1.6 : 1);
  double clocks = main_loop + waves * epilogue + (waves - 1) * memory_latency;  // the first wait counts as launching
  if (s->registers > EG_MMA_MOST_REGISTERS) clocks *= 1 + (s->registers - EG_MMA_MOST_REGISTERS) / 32.0;
  if (s->slots == 2 && !eg_mma_has_one_step(problem, s)) clocks *= 1.15;
  if (s->split > 1) {
    const double partial_bytes = eg_mma_atoms(s) * eg_mma_eights(s) * 16.0 * eg_mma_threads(s);
    clocks += (each + s->split) * partial_bytes / 40;
  }

  const double x_bytes = operand_bytes(problem, &s->x, problem->rows);
  const double y_bytes = operand_bytes(problem, &s->y, problem->cols) / problem->share;
  const double points = (double)problem->batches * (double)problem->rows * eg_launch_cols(problem);
  const double memory =
      1.1 * (x_bytes + y_bytes + points * problem->epilogues[0]->bytes) / problem->memory_bytes_per_microsecond;
  const double compute = fmax(clocks / clocks_per_microsecond, blocks / blocks_per_microsecond);
  const double meeting = s->split > 1 ? 2.5 : 0;
  // Memory takes a while to reach its full rate. It is the same for all schedules, and weighs them against Hopper's.
  const double slow_start = eg_fitted->mma_ramp * memory;
  const double ramp = slow_start / (1 + slow_start / eg_fitted->mma_ramp_microseconds);
  return (s->resident > 1 ? 1.0 : 2.0) + meeting + ramp + fmax(compute, memory) + 0.1 * fmin(compute, memory) +
         eg_repack_microseconds(problem, s->x.repacked, x_bytes) +
         eg_repack_microseconds(problem, s->y.repacked, y_bytes);
}
