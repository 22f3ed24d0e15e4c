// A tool that NVTX loads from NVTX_INJECTION64_PATH. It prints each range, with its depth and its colour.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace {

thread_local int depth = 0;

int push(const nvtxEventAttributes_t* event) {
  std::printf("%d %08X %s\n", depth, event->colorType == NVTX_COLOR_ARGB ? event->color : 0,
              event->message.ascii);
  return depth++;
}

int pop() { return --depth; }

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  NvtxFunctionTable slots = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &slots, &size);
  *slots[NVTX_CBID_CORE_RangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *slots[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
