// The host's version of src/cuda/kernels/ptx/gang.cuh.
#pragma once

struct __align__(16) post {
  u64 first, second;
};

INLINE void send_post(post *to, post words) { *to = words; }
INLINE post read_post(const post *from) { return *from; }
INLINE void let_others_run() { standin_yield(); }
