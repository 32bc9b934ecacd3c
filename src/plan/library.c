// The public functions that need no plan.
#include "cpu/backend.h"
#include "cuda/gpu.h"
#include "runtime/convert.h"
#include "runtime/sized.h"

const char *eg_version(void) { return EG_VERSION; }

eg_status eg_device_get_info(eg_device device, int index, eg_device_info *info) {
  eg_device_info answer = {sizeof answer};
  if (device == EG_CPU) {
    eg_cpu_get_info(&answer);
  } else if (device == EG_CUDA) {
    EG_TRY(eg_gpu_describe(index, &answer));
  } else {
    return eg_fail(EG_INVALID, "there is no device %d", (int)device);
  }
  return eg_sized_write("eg_device_info", info, &answer, sizeof answer);
}

eg_status eg_convert(eg_type to_type, void *to, eg_type from_type, const void *from, int64_t count) {
  if (!eg_type_name(to_type) || !eg_type_name(from_type)) {
    return eg_fail(EG_INVALID, "%d is no element type", (int)(eg_type_name(to_type) ? from_type : to_type));
  }
  if (count < 0 || (count > 0 && (!to || !from))) {
    return eg_fail(EG_INVALID, "cannot convert %lld elements from %p to %p", (long long)count, from, to);
  }
  if (to_type == from_type && eg_type_bits(to_type) >= 8 && count > 0) {
    memcpy(to, from, (size_t)count * (size_t)(eg_type_bits(to_type) / 8));
    return EG_OK;
  }
  for (int64_t i = 0; i < count; i++) eg_element_convert(to_type, to, from_type, from, i);
  return EG_OK;
}
