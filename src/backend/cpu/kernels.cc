#include "backend/cpu/kernels.h"

#define RONDEL_QUOTE(name) #name
#define RONDEL_NAME_OF(macro) RONDEL_QUOTE(macro)

namespace rondel::cpu::RONDEL_ISA {

constinit const Backend<float> kBackend{.name = RONDEL_NAME_OF(RONDEL_ISA),
                                        .packed_size = packed_size,
                                        .pack = pack_layer,
                                        .forward_scratch = forward_scratch,
                                        .forward = forward,
                                        .backward_scratch = backward_scratch,
                                        .backward = backward,
                                        .draw = draw,
                                        .gather = gather_on_host,
                                        .add = add_on_host<float>,
                                        .narrow = narrow,
                                        .widen = widen,
                                        .cast_native = cast_native};

}  // namespace rondel::cpu::RONDEL_ISA
