// Words in global memory that one running block writes and others poll.
#pragma once
#include "base.cuh"

// Each word is atomic by itself.
struct __align__(16) post {
  u64 first, second;
};

INLINE void send_post(post *to, post words) {
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(words.first), "l"(words.second)
               : "memory");
}

INLINE post read_post(const post *from) {
  post words;
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(words.first), "=l"(words.second)
               : "l"(from)
               : "memory");
  return words;
}

INLINE void let_others_run() { asm volatile("nanosleep.u32 40;"); }
