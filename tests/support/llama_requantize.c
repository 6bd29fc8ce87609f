// llama_requantize MODEL OUT FILE_TYPE: stores every matrix in one type, as `llama-quantize --pure` does.
// The build from source has the library and none of the programs.
#include <llama.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model_quantize_params params = llama_model_quantize_default_params();
    params.nthread = 1;
    params.ftype = atoi(argv[3]);
    params.pure = params.allow_requantize = true;
    return llama_model_quantize(argv[1], argv[2], &params);
}
