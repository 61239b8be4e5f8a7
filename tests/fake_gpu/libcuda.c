/* A stand-in for the NVIDIA driver. Its answers come from the environment. */
#include <stdlib.h>

static int answer(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
int cuInit(unsigned flags) { return flags ? 1 : answer("FAKE_CUDA_INIT"); }
int cuCtxSynchronize(void) { return answer("FAKE_CUDA_FAULT"); }
