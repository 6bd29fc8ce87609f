// llama_vectors MODEL TEXT...: prints llama.cpp's pooled vector for each text, or a reranker's logit, one to a line.
// `llama-embedding` prints through a logger that it does not wait for, so its output is sometimes cut short.
#include <llama.h>
#include <stdio.h>
#include <string.h>

enum { MOST_TOKENS = 256 };

int main(int argc, char **argv) {
    llama_backend_init();

    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    struct llama_model *model = llama_model_load_from_file(argv[1], loading);
    if (!model) return 1;

    struct llama_context_params running = llama_context_default_params();
    running.embeddings = true;
    running.n_ctx = running.n_batch = running.n_ubatch = MOST_TOKENS;
    running.n_threads = running.n_threads_batch = 1;
    running.type_k = running.type_v = GGML_TYPE_F32;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, running);
    if (!context) return 1;
    const int width = llama_pooling_type(context) == LLAMA_POOLING_TYPE_RANK ? 1 : llama_model_n_embd(model);

    for (int text = 2; text < argc; text++) {
        llama_token ids[MOST_TOKENS];
        const int count =
            llama_tokenize(llama_model_get_vocab(model), argv[text], strlen(argv[text]), ids, MOST_TOKENS, true, true);
        llama_memory_clear(llama_get_memory(context), true);
        if (count < 1 || llama_decode(context, llama_batch_get_one(ids, count))) return 1;
        const float *vector = llama_get_embeddings_seq(context, 0);
        if (!vector) return 1;
        for (int i = 0; i < width; i++) printf("%.9g%c", vector[i], i + 1 < width ? ' ' : '\n');
    }
    return 0;
}
