// llama_logits MODEL OUT TOKEN...: writes llama.cpp's logits at every position to OUT, as f32.
// None of llama.cpp's own programs saves them all unrounded.
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    const int count = argc - 3;
    llama_backend_init();

    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    struct llama_model *model = llama_model_load_from_file(argv[1], loading);
    if (!model) return 1;

    // The cache and attention stay in f32, so that what is left of a difference is a mistake.
    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = 512;
    running.n_threads = running.n_threads_batch = 1;
    running.type_k = running.type_v = GGML_TYPE_F32;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, running);
    if (!context) return 1;

    struct llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = atoi(argv[3 + i]);
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    if (llama_decode(context, batch)) return 1;

    const size_t values = (size_t)count * llama_vocab_n_tokens(llama_model_get_vocab(model));
    FILE *out = fopen(argv[2], "wb");
    return !out || fwrite(llama_get_logits(context), sizeof(float), values, out) != values || fclose(out);
}
