// Runs an AOTInductor package that calls epigemm, without Python: `aoti model.pt2 ROWS COLUMNS [cuda]`.
// The model takes one f32 matrix, which is filled with ones here. Every element of its outputs is printed.
#include <ATen/ops/ones.h>
#include <epigemm.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>
#include <string>

int main(int count, char **words) {
  if (count < 4) {
    std::fprintf(stderr, "usage: %s PACKAGE ROWS COLUMNS [DEVICE]\n", words[0]);
    return 2;
  }
  if (eg_torch_register(nullptr, nullptr) != EG_OK) {
    std::fprintf(stderr, "%s\n", eg_last_error());
    return 1;
  }
  torch::inductor::AOTIModelPackageLoader model(words[1]);
  const at::Device device(count > 4 ? words[4] : "cpu");
  for (const at::Tensor &output : model.run({at::ones({std::stol(words[2]), std::stol(words[3])}, device)})) {
    const at::Tensor values = output.to(at::kCPU, at::kDouble).contiguous();
    const double *data = static_cast<const double *>(values.const_data_ptr());
    for (int64_t i = 0; i < values.numel(); i++) std::printf("%.9g ", data[i]);
    std::printf("\n");
  }
}
